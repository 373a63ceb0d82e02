//! The finished runs that a release stored.

#[expect(dead_code, reason = "only the tool writes runs")]
mod sample;

use std::fs;
use std::path::Path;

use serde_json::Value;
use tealight::prelude::*;

#[test]
fn each_stored_run_opens_and_predicts_as_it_did() -> Result<()> {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats/0.2");
    let numbers = |own: &Value| serde_json::from_value::<Vec<f32>>(own["numbers"].clone()).unwrap();
    for job in sample::JOBS {
        let folder = stored.join(format!("{job}-run"));
        let then: Value = serde_json::from_slice(&fs::read(folder.join("expected.json"))?).unwrap();
        let now = sample::predictions(job, &folder)?;
        assert_eq!(now["texts"], then["texts"], "{job}");
        let (now, then) = (numbers(&now), numbers(&then));
        let is_close = now.iter().zip(&then).all(|(one, other)| (one - other).abs() < 1e-4);
        assert!(is_close && now.len() == then.len(), "{job}: {now:?} for {then:?}");
    }
    Ok(())
}
