//! The job that embeds texts, against `sentence-transformers`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tealight::jobs::{EmbedTraining, Embedder};
use tealight::prelude::*;
use tempfile::{TempDir, tempdir};

const WORDS: &str =
    "comet bell clock trees kite hives shop loaves bridge goats race mill theatre coins inn ferry";

fn fixtures() -> PathBuf {
    std::env::current_dir().unwrap().join("tests/fixtures")
}

/// What `scripts/embedding_reference.py` wrote.
fn reference() -> Value {
    serde_json::from_slice(&fs::read(fixtures().join("embeddings.json")).unwrap()).unwrap()
}

fn parsed<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn model_of(case: &Value) -> TempDir {
    let folder = tempdir().unwrap();
    for file in fs::read_dir(fixtures().join(case["base"].as_str().unwrap())).unwrap().flatten() {
        if file.path().is_file() {
            fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        }
    }
    for (name, settings) in case["files"].as_object().unwrap() {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, settings.to_string()).unwrap();
    }
    folder
}

#[track_caller]
fn assert_close(name: &str, found: &[f32], expected: &[f32]) {
    let is_close = found.iter().zip(expected).all(|(one, other)| (one - other).abs() < 1e-4);
    assert!(is_close && found.len() == expected.len(), "{name}: {found:?} for {expected:?}");
}

/// Rows of several lengths, in which each text comes again after 16 rows.
fn rows(count: usize, texts: usize) -> Files {
    let words = Vec::from_iter(WORDS.split(' '));
    let text = |at: usize| format!("{}{}", "the ".repeat(at % 4), words[at % 16]);
    let row = |at: usize| [text(at), text(at + 5), text(at * 3 + 2)][..texts].join("\t") + "\n";
    Files::from_text(&String::from_iter((0..count).map(row)))
}

#[test]
fn vectors_and_losses_are_those_of_sentence_transformers_also_once_saved() -> Result<()> {
    let reference = reference();
    let [texts, matches]: [Vec<String>; 2] =
        ["texts", "matches"].map(|key| parsed(&reference[key]));
    let pairs = texts.iter().zip(&matches).map(|(query, own)| format!("{query}\t{own}\n"));
    let pairs = Files::from_text(&String::from_iter(pairs));
    for (name, case) in reference["cases"].as_object().unwrap() {
        let (model, run) = (model_of(case), tempdir()?);
        let builder = EmbedTraining::builder().checkpoints(run.path()).validation(pairs.clone());
        let training = builder.open(model.path(), pairs.clone())?;
        let history = training.fit_steps(&mut training.trainer().progress(false), 0)?;
        assert_close(
            name,
            &[history.validation().unwrap().loss() as f32],
            &[parsed(&case["loss"])],
        );

        let expected = |key: &str| parsed::<Vec<Vec<f32>>>(&case[key]).concat();
        for (folder, batch_size) in [(&model, 3), (&run, 1)] {
            let embedder = Embedder::open(folder.path())?.batch_size(batch_size);
            assert_close(name, &embedder.embed(&texts)?.concat(), &expected("default"));
            assert_close(name, &embedder.embed_queries(&texts)?.concat(), &expected("queries"));
        }
    }
    Ok(())
}

#[test]
fn a_split_or_several_workers_give_the_losses_of_whole_batches() -> Result<()> {
    for (case, texts) in [("short", 2), ("without the prompt", 3)] {
        let model = model_of(&reference()["cases"][case]);
        let losses = |devices: &[Device], micro_batch: usize| -> Result<Vec<f32>> {
            let builder = EmbedTraining::builder().validation(rows(9, texts));
            let training = builder.open(model.path(), rows(20, texts))?;
            let trainer = training.trainer().progress(false).precision(Precision::F32);
            let trainer = trainer.devices(devices).learning_rate(1e-3).batch_size(20);
            let history = training.fit_steps(&mut trainer.micro_batch(micro_batch), 2)?;
            let validation = history.validation().unwrap().iter().map(|(_, value)| value as f32);
            Ok(history.losses().iter().copied().chain(validation).collect())
        };
        let whole = losses(&[Device::cpu()], 20)?;
        assert_close(case, &losses(&[Device::cpu()], 3)?, &whole);
        if let [Ok(first), Ok(second)] = [0, 1].map(Device::cuda) {
            assert_close(case, &losses(&[first, second], 7)?, &whole);
        }
    }
    Ok(())
}

#[test]
fn accuracy_is_over_all_matches_and_counts_equal_ones_as_right() -> Result<()> {
    let (model, words) = (fixtures().join("transformers/bert"), Vec::from_iter(WORDS.split(' ')));
    // More than one block of vectors. Most queries are their own match, and each comes twice.
    let text = |at: usize| format!("{} {}", words[at % 16], words[at / 16 % 9]);
    let own_match = |at: usize| text(if at.is_multiple_of(3) { at * 7 + 1 } else { at });
    let [queries, matches] =
        [Vec::from_iter((0..288).map(text)), (0..288).map(own_match).collect()];
    let pairs = queries.iter().zip(&matches).map(|(query, own)| format!("{query}\t{own}\n"));
    let pairs = Files::from_text(&String::from_iter(pairs));
    let training = EmbedTraining::builder().validation(pairs.clone()).open(&model, pairs)?;
    let history = training.fit_steps(&mut training.trainer().progress(false), 0)?;

    let embedder = Embedder::open(&model)?;
    let (left, right) = (embedder.embed(&queries)?, embedder.embed(&matches)?);
    let dot = |one: &[f32], other: &[f32]| one.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
    let is_right = |at: &usize| {
        let cosines = right.iter().map(|own| dot(&left[*at], own) / dot(own, own).sqrt());
        matches[cosines.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0] == matches[*at]
    };
    let expected = (0..288).filter(is_right).count() as f32 / 288.0;
    assert!(expected > 0.6 && expected < 0.9, "{expected}");
    assert_close(
        "accuracy",
        &[history.validation().unwrap().accuracy().unwrap() as f32],
        &[expected],
    );
    Ok(())
}

#[test]
fn a_text_that_differs_only_in_its_prompt_or_its_case_is_no_negative() -> Result<()> {
    let pairs = Files::from_text("bell\tmill\nMill\tBELL\nbell\tmill\n");
    let builder = EmbedTraining::builder().query_prompt("who: ").hold_out(0.0);
    let training = builder.open(fixtures().join("transformers/bert"), pairs)?;
    assert_eq!(training.fit_steps(&mut training.trainer().progress(false), 1)?.losses(), [0.0]);
    Ok(())
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let module = |class: &str, path: &str| json!({"type": class, "path": path});
    let encoder = module("sentence_transformers.models.Transformer", "");
    let pooling =
        |path| module("sentence_transformers.sentence_transformer.modules.pooling.Pooling", path);
    let dense = module("sentence_transformers.models.Dense", "2_Dense");
    for (file, settings, named) in [
        ("modules.json", json!([encoder, pooling("pool"), dense]), "models.Dense"),
        ("modules.json", json!([encoder, module("own.Pooling", "pool")]), "own.Pooling"),
        ("modules.json", json!([encoder, pooling("../pool")]), "../pool"),
        ("modules.json", json!([encoder, pooling("lost")]), "lost/config.json"),
        ("modules.json", json!([encoder]), "no Pooling"),
        ("pool/config.json", json!({"pooling_mode": "median"}), "median"),
        ("sentence_bert_config.json", json!({"query_length": 8}), "query_length"),
        ("config_sentence_transformers.json", json!({"truncate_dim": 4}), "truncate_dim"),
        ("config_sentence_transformers.json", json!({"default_prompt_name": "x"}), "no prompt"),
    ] {
        let mut case = reference()["cases"]["short"].clone();
        case["files"][file] = settings;
        let message = Embedder::open(model_of(&case).path()).unwrap_err().to_string();
        assert!(message.contains(named) && message.contains(file), "{message}");
    }
}

#[test]
#[ignore = "needs Python and sentence-transformers"]
fn a_saved_folder_gives_the_same_vectors_in_sentence_transformers() -> Result<()> {
    let (model, run) = (model_of(&reference()["cases"]["without the prompt"]), tempdir()?);
    let builder = EmbedTraining::builder().query_prompt("where is ").max_length(9);
    let training = builder.checkpoints(run.path()).open(model.path(), rows(20, 2))?;
    training.fit(&mut training.trainer().progress(false).learning_rate(1e-2), 2)?;

    let texts = ["the bell", "who drew the map of the town by the mill?"];
    let mut python = Command::new(Path::new("scripts/with-python"));
    let output = python
        .args(["python", "scripts/embedding_reference.py"])
        .arg(run.path())
        .args(texts)
        .output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let expected: Vec<Vec<f32>> = serde_json::from_slice(&output.stdout).unwrap();
    assert_close(
        "vectors",
        &Embedder::open(run.path())?.embed_queries(&texts)?.concat(),
        &expected.concat(),
    );
    Ok(())
}
