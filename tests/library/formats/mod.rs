//! Files that a release has stored open in every later release.
//!
//! The files in `tests/fixtures/formats` never change. For a new format version, write a new folder
//! with `tools/write_format_fixtures.rs`, and add its name to [`RELEASES`].

mod samples;

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use tealight::{Adapters, Lora, Module, Result};

use self::samples::{
    SAVED_STEP, fingerprints, fixtures, losses_of_run, model_on_a_base, outputs, run_on_a_base,
    run_that_keeps_its_best, run_with_a_custom_rule,
};
use crate::support::{assert_close, weights};

const RELEASES: [&str; 1] = ["0.1"];

fn expected(release: &str) -> (PathBuf, Value) {
    let folder = fixtures().join("formats").join(release);
    let expected = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap());
    (folder, expected.unwrap())
}

fn numbers(list: &Value) -> Vec<f32> {
    serde_json::from_value(list.clone()).unwrap()
}

#[test]
fn every_releases_checkpoint_resumes_as_it_would_have() -> Result<()> {
    for (folder, expected) in RELEASES.map(expected) {
        let (run, name) = (tempfile::tempdir()?, format!("step-{SAVED_STEP:010}.safetensors"));
        fs::create_dir(run.path().join("checkpoints"))?;
        fs::copy(folder.join("checkpoint.safetensors"), run.path().join("checkpoints").join(name))?;
        assert_eq!(losses_of_run(run.path(), 0)?.len(), SAVED_STEP, "it has not resumed");
        let losses = losses_of_run(run.path(), 2 * SAVED_STEP)?;
        assert_close("losses", &losses, &numbers(&expected["losses"]), 1e-4);
        assert_eq!(fingerprints()?, expected["fingerprints"]);
    }
    Ok(())
}

#[test]
fn every_releases_models_and_vocabularies_mean_the_same() -> Result<()> {
    for (folder, expected) in RELEASES.map(expected) {
        for (what, found) in outputs(&folder)?.as_object().unwrap() {
            assert_close(what, &numbers(found), &numbers(&expected[what]), 1e-5);
        }
    }
    Ok(())
}

#[test]
fn a_stored_run_folder_resumes_with_its_best_epoch() -> Result<()> {
    let (stored, run) = (fixtures().join("formats/0.2/run"), tempfile::tempdir()?);
    fs::create_dir(run.path().join("checkpoints"))?;
    for name in [".tealight.json", "model.safetensors", "checkpoints/step-0000000020.safetensors"] {
        fs::copy(stored.join(name), run.path().join(name))?;
    }
    let (resumed, kept) = run_that_keeps_its_best(run.path(), 22)?;
    let (unbroken, expected) = run_that_keeps_its_best(tempfile::tempdir()?.path(), 22)?;
    assert!(resumed.best_epoch().is_some_and(|epoch| epoch < 20));
    assert_close("losses", resumed.losses(), unbroken.losses(), 1e-4);
    assert_close("weights", &kept, &expected, 1e-4);
    let [saved, stored] = [run.path(), &stored].map(|own| fs::read(own.join("model.safetensors")));
    assert!(saved? == stored?);
    Ok(())
}

#[test]
fn a_stored_run_resumes_with_its_custom_rule_its_groups_and_its_average() -> Result<()> {
    let (name, run) =
        (format!("checkpoints/step-{SAVED_STEP:010}.safetensors"), tempfile::tempdir()?);
    fs::create_dir(run.path().join("checkpoints"))?;
    fs::copy(fixtures().join("formats/0.2/custom-run").join(&name), run.path().join(&name))?;
    assert_eq!(run_with_a_custom_rule(run.path(), 0)?.0.steps(), SAVED_STEP, "it has not resumed");
    let (resumed, average) = run_with_a_custom_rule(run.path(), 2 * SAVED_STEP)?;
    let (unbroken, expected) = run_with_a_custom_rule(tempfile::tempdir()?.path(), 2 * SAVED_STEP)?;
    assert_close("losses", resumed.losses(), unbroken.losses(), 1e-4);
    assert_close("the average", &average, &expected, 1e-4);
    Ok(())
}

#[test]
fn a_stored_run_on_a_base_still_recognises_it_and_resumes() -> Result<()> {
    let [stored, base] =
        ["0.2/base-run", "0.1/model.safetensors"].map(|own| fixtures().join("formats").join(own));
    let (name, run) =
        (format!("checkpoints/step-{SAVED_STEP:010}.safetensors"), tempfile::tempdir()?);
    fs::create_dir(run.path().join("checkpoints"))?;
    fs::copy(stored.join(&name), run.path().join(&name))?;
    let (history, restored) = run_on_a_base(run.path(), &base, 0)?;
    assert_eq!(history.steps(), SAVED_STEP, "it has not resumed");
    let (saved, adapted) = (model_on_a_base(&base)?, model_on_a_base(&base)?);
    Lora::new(2).targets(["4"]).apply(&saved)?;
    saved.load(stored.join("model.safetensors"))?;
    Adapters::load(&adapted, stored.join("adapter"))?;
    assert!(weights(&saved) == weights(&restored) && weights(&adapted) == weights(&restored));

    let (resumed, _) = run_on_a_base(run.path(), &base, 2 * SAVED_STEP)?;
    let (unbroken, _) = run_on_a_base(tempfile::tempdir()?.path(), &base, 2 * SAVED_STEP)?;
    assert_close("losses", resumed.losses(), unbroken.losses(), 1e-4);
    Ok(())
}
