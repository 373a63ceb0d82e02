//! The run that a release stored.

#[expect(dead_code, reason = "only the tool writes runs")]
mod sample;

use std::fs;
use std::iter::zip;
use std::path::Path;

use serde_json::Value;
use tealight::prelude::*;

#[test]
fn the_stored_run_predicts_as_it_did_and_resumes_with_its_flags() -> Result<()> {
    let (stored, run) = (Path::new("tests/fixtures/formats/0.2/images-run"), tempfile::tempdir()?);
    let expected: Value = serde_json::from_slice(&fs::read(stored.join("expected.json"))?).unwrap();
    sample::copy(&[&sample::MODEL[..], &sample::CHECKPOINT].concat(), stored, run.path())?;

    let losses = sample::train(run.path(), run.path(), "--resume")?;
    for (name, now) in [("losses", losses), ("predictions", sample::predictions(stored)?)] {
        let then: Vec<f32> = serde_json::from_value(expected[name].clone()).unwrap();
        let is_close = zip(&now, &then).all(|(one, other)| (one - other).abs() < 1e-3);
        assert!(is_close && now.len() == then.len(), "{name}: {now:?} for {then:?}");
    }
    Ok(())
}
