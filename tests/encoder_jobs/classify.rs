//! The classify job as a library call. The command's tests, in `crates/cli`, cover the rest of it.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tealight::jobs::{Classifier, ClassifyTraining};
use tealight::models::{Bert, BertForSequenceClassification, Pretrained};
use tealight::prelude::*;

const BASE: &str = "tests/fixtures/encoders/roberta";
const TEXTS: [&str; 6] =
    ["the ferry", "a ferry came", "the choir", "a choir came", "cheese", "the cheese is there"];
const CLASSES: [&str; 6] = ["sea", "sea", "art", "art", "food", "food"];

fn rows(labels: &[impl Into<Value> + Clone]) -> Files {
    let row =
        |(text, label): (&&str, Value)| format!("{}\n", json!({"text": text, "label": label}));
    Files::from_text(&String::from_iter(
        TEXTS.iter().zip(labels.iter().cloned().map(Into::into)).map(row),
    ))
}

/// Learns the rows by heart.
fn learn(rows: Files, folder: &Path) -> Result<Classifier> {
    let (checkpoints, device) = (Checkpoints::new(folder).handle_signals(false), Device::auto()?);
    let builder = ClassifyTraining::builder().checkpoints(checkpoints).hold_out(0.0).dropout(0.0);
    let training = builder.open(BASE, rows)?;
    // Each epoch writes a checkpoint.
    let trainer = training.trainer().device(device).learning_rate(0.03).progress(false);
    training.fit(&mut trainer.steps_per_epoch(100), 1)?;
    Ok(Classifier::open(folder)?.device(device))
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    let is_close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < tolerance);
    assert!(is_close && found.len() == expected.len(), "{found:?} for {expected:?}");
}

#[test]
fn a_program_learns_classes_and_scores_them_as_a_plain_count_does() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let predictions = learn(rows(&CLASSES), folder.path())?.batch_size(4).classify(TEXTS)?;
    assert_eq!(Vec::from_iter(predictions.iter().filter_map(|own| own.label())), CLASSES);

    // F1 is 4/5 for sea, 0 for art, and 4/5 for food.
    let other = rows(&["sea", "sea", "sea", "food", "food", "food"]);
    let scoring = ClassifyTraining::builder().only_scores(true).validation(other.clone());
    let scoring = scoring.open(folder.path(), other)?;
    let history = scoring.fit_steps(&mut scoring.trainer().micro_batch(2).progress(false), 0)?;
    let scores =
        ["accuracy", "f1"].map(|name| history.validation().unwrap().get(name).unwrap() as f32);
    assert_close(&scores, &[4.0 / 6.0, 100.0 * (0.8 + 0.0 + 0.8) / 3.0], 1e-3);
    Ok(())
}

#[test]
fn it_learns_several_labels_and_a_number() -> Result<()> {
    let (folder, lists) = (
        tempfile::tempdir()?,
        [vec!["a"], vec!["a"], vec!["a", "b"], vec!["a", "b"], vec![], vec![]],
    );
    let several = learn(rows(&lists), &folder.path().join("several"))?;
    for (prediction, expected) in several.classify(TEXTS)?.iter().zip(&lists) {
        let found = BTreeSet::from_iter(prediction.labels().into_iter().map(|(label, _)| label));
        assert!(found.iter().eq(expected), "{prediction:?}");
    }
    // One `b` is answered wrongly, so its F1 is 2/3.
    let other = rows(&[vec!["a"], vec!["a"], vec!["a"], vec!["a", "b"], vec![], vec![]]);
    let scoring = ClassifyTraining::builder().validation(other.clone());
    let scoring = scoring.open(folder.path().join("several"), other)?;
    let history = scoring.fit_steps(&mut scoring.trainer().micro_batch(4).progress(false), 0)?;
    let scores =
        ["accuracy", "f1"].map(|name| history.validation().unwrap().get(name).unwrap() as f32);
    assert_close(&scores, &[5.0 / 6.0, 100.0 * (1.0 + 2.0 / 3.0) / 2.0], 1e-3);

    let numbers = [-0.5, -0.5, 0.0, 0.0, 0.5, 0.5];
    let predictions = learn(rows(&numbers), &folder.path().join("number"))?.classify(TEXTS)?;
    assert_close(&Vec::from_iter(predictions.iter().filter_map(|own| own.number())), &numbers, 0.2);
    Ok(())
}

#[test]
fn two_workers_train_and_validate_as_one() -> Result<()> {
    let scores = |workers: usize| -> Result<Vec<f32>> {
        let training =
            ClassifyTraining::builder().validation(rows(&CLASSES)).open(BASE, rows(&CLASSES))?;
        let mut trainer = training.trainer().devices(vec![Device::cpu(); workers]).progress(false);
        let history = training.fit_steps(&mut trainer, 2)?;
        let validation = history.validation().unwrap().iter().map(|(_, score)| score as f32);
        Ok(history.losses().iter().copied().chain(validation).collect())
    };
    assert_close(&scores(2)?, &scores(1)?, 1e-4);
    Ok(())
}

#[test]
fn an_encoder_for_first_tokens_trains_as_a_whole_one_even_with_dropout() -> Result<()> {
    let (pretrained, device) = (Pretrained::open(BASE)?, Device::auto()?);
    let training = ClassifyTraining::builder().hold_out(0.0).open(BASE, rows(&CLASSES))?;
    let config = pretrained.config().clone().with_labels(["a", "b", "c"]).with_dropout(0.3);
    let losses = |bert: Bert| -> Result<Vec<f32>> {
        let model = BertForSequenceClassification::new(bert);
        let _ = pretrained.load_with_new_head(&model)?;
        let mut trainer =
            Trainer::new(&model, Sgd::new(1.0)).device(device).micro_batch(4).progress(false);
        Ok(trainer.fit_steps(training.examples(), 4)?.losses().into())
    };
    let whole = losses(Bert::new(&config))?;
    assert_close(&losses(Bert::for_first_tokens(&config))?, &whole, 1e-5);
    assert_close(&losses(Bert::for_first_tokens(&config).recomputed_blocks())?, &whole, 1e-5);
    Ok(())
}

#[test]
#[ignore = "needs Python with transformers"]
fn transformers_gives_a_saved_classifier_the_same_scores() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let lists = CLASSES.map(|label| vec![label]);
    let (mut arguments, mut ours) = (Vec::new(), Vec::new());
    for (name, rows) in
        [("class", rows(&CLASSES)), ("several", rows(&lists)), ("number", rows(&[0.5, 1.0]))]
    {
        arguments.push(folder.path().join(name));
        let predictions = learn(rows, &folder.path().join(name))?.classify(TEXTS)?;
        ours.extend(predictions.iter().flat_map(|own| own.scores().to_vec()));
    }
    let mut python = Command::new("scripts/with-python");
    python.args(["python", "scripts/classifier_scores.py", &json!(TEXTS).to_string()]);
    let output = python.args(arguments).output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_close(&ours, &serde_json::from_slice::<Vec<f32>>(&output.stdout).unwrap(), 1e-4);
    Ok(())
}

#[test]
fn numbered_classes_keep_their_head_and_a_text_its_white_space() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let named = rows(&[0, 0, 1, 1, 2, 2].map(|id| format!("LABEL_{id}")));
    let model = learn(named.clone(), folder.path())?;
    let predictions = model.classify(["cheese", " cheese"])?;
    assert_ne!(predictions[0].scores(), predictions[1].scores());

    let loss = |rows: Files, only_scores: bool| -> Result<f32> {
        let scoring = ClassifyTraining::builder().only_scores(only_scores);
        let scoring = scoring.validation(rows.clone()).open(folder.path(), rows)?;
        let history = scoring.fit_steps(&mut scoring.trainer().progress(false), 0)?;
        Ok(history.validation().unwrap().loss() as f32)
    };
    let numbered = rows(&[0, 0, 1, 1, 2, 2]);
    let found = [loss(numbered.clone(), true)?, loss(numbered, false)?];
    assert_close(&found, &[loss(named, true)?; 2], 1e-5);
    Ok(())
}
