//! The tag job, on tiny models.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tealight::data::Entity;
use tealight::jobs::{EncoderTrainingBuilder, TagOptions, TagTraining, Tagger, Tuning};
use tealight::models::EntityScores;
use tealight::prelude::*;

const BERT: &str = "transformers/bert";
const ROBERTA: &str = "encoders/roberta";

fn fixture(name: &str) -> PathBuf {
    env::current_dir().unwrap().join("tests/fixtures").join(name)
}

/// Texts of 1 to `most_phrases` phrases, whose entities are of one or two words.
fn conll(texts: usize, most_phrases: usize) -> String {
    let phrases = ["mara B-PER\nquill I-PER\n", "won O\n", "bridge B-LOC\n", "the O\n", "at O\n"];
    let text = |text: usize| {
        let own =
            (0..=text % most_phrases).map(|place| phrases[(text + place * (1 + text / 5)) % 5]);
        String::from_iter(own) + "\n"
    };
    (0..texts).map(text).collect()
}

fn open(
    builder: EncoderTrainingBuilder<TagOptions>,
    model: &Path,
    data: &str,
) -> Result<TagTraining> {
    builder.validation(Files::from_text(data)).open(model, Files::from_text(data))
}

#[test]
fn scores_are_those_of_seqeval_on_random_tags() -> Result<()> {
    let cases: Vec<Value> =
        serde_json::from_slice(&fs::read(fixture("encoders/seqeval.json"))?).unwrap();
    for case in cases {
        let side = |name| case[name].as_array().unwrap().iter();
        let entities = |tags: &Value| Entity::from_tags(tags.as_str().unwrap().split(' '));
        let mut scores = EntityScores::default();
        for (expected, found) in side("expected").zip(side("found")) {
            scores.add(&entities(expected), &entities(found));
        }
        let all = Vec::from_iter(scores.by_type().chain([("micro avg", scores.clone())]));
        assert_eq!(all.len(), case["scores"].as_object().unwrap().len());
        for (name, own) in all {
            for (index, found) in [own.precision(), own.recall(), own.f1()].iter().enumerate() {
                assert!((found - case["scores"][name][index].as_f64().unwrap()).abs() < 1e-9);
            }
        }
    }
    Ok(())
}

#[test]
fn it_learns_and_its_folder_finds_spans_in_a_text_of_many_windows() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let builder = TagTraining::builder().checkpoints(folder.path()).max_length(10).dropout(0.0);
    let training = open(builder, &fixture(BERT), &conll(24, 12))?;
    assert!(training.examples().len() > Some(24));
    let history = training.fit(&mut training.trainer().learning_rate(0.03).progress(false), 15)?;
    let scores = history.validation().unwrap();
    assert_eq!(["f1", "f1_PER", "f1_LOC"].map(|name| scores.get(name)), [Some(100.0); 3]);
    assert_eq!(scores.targets() as usize, conll(24, 12).split_whitespace().count() / 2);

    let text = " \u{a0}Mára  Quill won at the\nbridge".repeat(9);
    let tagger = Tagger::open(folder.path())?.batch_size(2);
    let found = tagger.tag([&text, "", "the bridge"])?;
    assert_eq!(Vec::from_iter(found.iter().map(Vec::len)), [18, 0, 1]);
    for (index, span) in found[0].iter().enumerate() {
        let (label, own, start) = [("PER", "Mára  Quill", 2), ("LOC", "bridge", 25)][index % 2];
        assert_eq!((&*span.label, &*span.text, &text[span.bytes.clone()]), (label, own, own));
        let start = 31 * (index / 2) + start;
        assert_eq!(span.characters, start..start + own.chars().count());
    }
    Ok(())
}

#[test]
fn a_split_and_two_workers_give_the_same_losses_and_scores() -> Result<()> {
    for model in [BERT, ROBERTA] {
        let run = |micro_batch: Option<usize>, workers: usize| -> Result<Vec<f64>> {
            let training =
                open(TagTraining::builder().max_length(12), &fixture(model), &conll(12, 9))?;
            let trainer = training.trainer().devices(vec![Device::cpu(); workers]);
            let history =
                training.fit_steps(&mut trainer.micro_batch(micro_batch).progress(false), 3)?;
            let scores = history.validation().unwrap().iter().map(|(_, score)| score);
            Ok(history.losses().iter().map(|&loss| loss.into()).chain(scores).collect())
        };
        let whole = run(None, 1)?;
        for found in [run(Some(3), 1)?, run(None, 2)?] {
            let is_close = found.iter().zip(&whole).all(|(a, b)| (a - b).abs() < 1e-4);
            assert!(is_close && found.len() == whole.len(), "{found:?} for {whole:?}");
        }
    }
    Ok(())
}

#[test]
fn a_tagger_keeps_its_head_only_for_types_that_it_has() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let first =
        open(TagTraining::builder().checkpoints(folder.path()), &fixture(BERT), &conll(5, 2))?;
    first.fit_steps(&mut first.trainer().progress(false), 1)?;
    let is_new = |data| -> Result<bool> {
        Ok(open(TagTraining::builder(), folder.path(), data)?.summary().contains("new head"))
    };
    assert_eq!([is_new("mara S-PER")?, is_new("mara B-PER\nwon B-ACT")?], [false, true]);
    let scored = open(TagTraining::builder().only_scores(true), folder.path(), "won B-ACT");
    assert!(scored.unwrap_err().to_string().contains("\"ACT\""));
    assert!(Tagger::open(fixture(BERT)).unwrap_err().to_string().contains("train tag"));
    Ok(())
}

#[test]
#[ignore = "needs transformers, PEFT and seqeval"]
fn transformers_and_peft_score_a_saved_roberta_alike() -> Result<()> {
    let (folder, data) = (tempfile::tempdir()?, conll(20, 4));
    let (run, file) = (folder.path().join("run"), folder.path().join("data.conll"));
    fs::write(&file, &data)?;
    let builder = TagTraining::builder().checkpoints(&run).tuning(Tuning::Lora(2));
    let training = open(builder, &fixture(ROBERTA), &data)?;
    let history = training.fit(&mut training.trainer().learning_rate(0.03).progress(false), 6)?;
    let scores = history.validation().unwrap();

    let mut python = Command::new(env::var_os("PYTHON").unwrap_or("python3".into()));
    let output = python.args(["scripts/tag_reference.py", "score"]).args([run, file]).output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    for [loss, f1] in serde_json::from_slice::<[[f64; 2]; 2]>(&output.stdout).unwrap() {
        assert!((loss - scores.loss()).abs() < 1e-4, "{loss} for {scores:?}");
        assert!(f1 > 0.0 && (f1 - scores.get("f1").unwrap()).abs() < 1e-9, "{f1} for {scores:?}");
    }
    Ok(())
}
