//! The page as Chromium renders it.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};
use tealight::Parts;
use tealight::prelude::*;

use super::watched;
use crate::support::{language_model, lines};

const HOSTILE: &str = "</title></text></th>\"'><img src=x onerror=alert(1)><script>&amp;";

struct Named(Sequential);

impl Module for Named {
    fn visit(&self, parts: &mut Parts) {
        parts.add(HOSTILE, &self.0);
    }
}

impl Layer for Named {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.0.forward(input)
    }
}

/// What `inspect.html` finds in the report beside it, at a desktop's width and at a phone's.
fn inspect(folder: &Path, is_dark: bool) -> Result<Vec<Value>> {
    const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
        --disable-background-networking --disable-component-update --allow-file-access-from-files";
    let is_root = Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n");
    let (inspector, profile) = (folder.join("inspect.html"), tempfile::tempdir()?);
    fs::write(&inspector, include_str!("inspect.html"))?;
    let output = Command::new(env::var_os("CHROMIUM").unwrap_or("chromium".into()))
        .args(FLAGS.split_whitespace().chain(is_root.then_some("--no-sandbox")))
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!is_dark)))
        .arg("--dump-dom")
        .arg(inspector)
        .output()
        .expect("chromium is on PATH, or named in CHROMIUM");
    let [dom, said] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    let findings = dom.split_once("<xmp>").and_then(|(_, rest)| rest.split_once("</xmp>"));
    Ok(serde_json::from_str(findings.expect(&said).0).expect(&said))
}

#[test]
#[ignore = "needs chromium, on PATH or named in CHROMIUM"]
fn the_page_reads_well_in_light_and_dark_and_names_stay_text() -> Result<()> {
    let (model, data) = (Named(language_model(0.1)), lines(&[5; 12]));
    let folder = tempfile::Builder::new().prefix("<i>&lt;").tempdir()?;
    let epochs = std::cell::Cell::new(0);
    let trainer = watched(&model, folder.path()).validation(&data);
    let mut trainer = trainer.further_metrics(move |_, _| match epochs.replace(epochs.get() + 1) {
        ..3 => Ok(Metrics::from_means(1, [(HOSTILE, epochs.get().into())])),
        _ => Err(Error::other(HOSTILE)),
    });
    assert!(trainer.fit(&data, 5).is_err());

    for is_dark in [false, true] {
        let findings = inspect(folder.path(), is_dark)?;
        assert_eq!(findings.len(), 2);
        for found in findings {
            let has =
                |list: &str, text: &str| found[list].as_array().unwrap().contains(&json!(text));
            assert_eq!(found["title"], *folder.path().file_name().unwrap().to_string_lossy());
            assert!(has("headings", HOSTILE) && has("rows", &format!("{HOSTILE}.1")), "{found}");
            assert_eq!(found["failure"], HOSTILE);
            assert_eq!(found["is_dark"], is_dark);
            // Loss, accuracy, the further metric, and two of memory.
            assert_eq!(found["drawn_charts"], 5, "{found}");
            assert_eq!(found["faults"], json!([]));
        }
    }
    Ok(())
}
