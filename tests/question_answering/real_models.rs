//! The published models, against `transformers` and PEFT run afresh. They need the network or a
//! filled cache, and these variables:
//!
//! - `PYTHON`: an interpreter that has PyTorch, `transformers` and PEFT. Default: `python3`.
//! - `SQUAD_SAMPLE`: questions in the official JSON of SQuAD 1.1. Default: the built-in ones.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tealight::data::Squad;
use tealight::models::{
    Answerer, Bert, BertForSequenceClassification, Pretrained, PretrainedModel,
};
use tealight::prelude::*;

use crate::own_heads::Reader;
use crate::reference::compare;
use crate::support::{
    answerer, assert_close, built_in_questions, examples, first_batch, fixture, in_repository,
    logits, open, span_trainer, windows,
};

const DISTILBERT: &str = "distilbert/distilbert-base-uncased";

fn script(arguments: &[&dyn AsRef<OsStr>]) -> Vec<u8> {
    let mut python = Command::new(env::var_os("PYTHON").unwrap_or("python3".into()));
    python.arg(in_repository("scripts/transformers_reference.py")).args(arguments);
    let output = python.output().expect("PYTHON should name an interpreter");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn compare_real(name: &str, head: &str) -> Result<()> {
    let questions = env::var_os("SQUAD_SAMPLE").map_or_else(built_in_questions, PathBuf::from);
    let (pretrained, folder) = (Pretrained::open(name)?, tempfile::tempdir()?);
    let reference = folder.path().join("reference.safetensors");
    script(&[&"reference", &name, &head, &questions, &reference]);
    compare(&pretrained, head, &questions, &reference)
}

fn assert_same_answers(model: &impl Model, pretrained: &Pretrained, folder: &Path) -> Result<()> {
    let output = script(&[&"answers", &folder, &built_in_questions()]);
    let expected: Vec<(f32, String)> = serde_json::from_slice(&output).map_err(Error::other)?;
    let (answerer, squad) =
        (Answerer::new(&windows(pretrained)?), Squad::open(built_in_questions())?);
    assert_eq!(expected.len(), squad.len());
    let mut expected = expected.into_iter();
    Pass::inference().run(|| {
        answerer.answer_each(model, &squad, |question, answer| {
            let (score, text) = expected.next().unwrap();
            assert_eq!(answer.text, text, "{}", question.text());
            assert!((answer.score - score).abs() < 1e-3, "{} for {score}", answer.score);
            Ok(())
        })
    })
}

#[test]
#[ignore = "downloads a model and runs transformers"]
fn distilbert_learns_as_in_transformers() -> Result<()> {
    compare_real(DISTILBERT, "span")
}

/// This model's file also has TensorFlow's names for the norms.
#[test]
#[ignore = "downloads a model and runs transformers"]
fn bert_learns_as_in_transformers() -> Result<()> {
    compare_real("google-bert/bert-base-uncased", "class")
}

#[test]
#[ignore = "downloads a model and runs transformers"]
fn a_saved_model_and_its_adapter_answer_the_same_in_transformers() -> Result<()> {
    for pretrained in [Pretrained::open(DISTILBERT)?, open(fixture("bert"))?] {
        let (model, folder) = (answerer(&pretrained)?, tempfile::tempdir()?);
        model.lora(4).alpha(8.0).apply(&model)?;
        span_trainer(&model, 1e-3).batch_size(4).fit_steps(&examples(&pretrained)?, 5)?;
        pretrained.save(&model, folder.path())?;

        assert_same_answers(&model, &pretrained, folder.path())?;
        assert_same_answers(&model, &pretrained, &folder.path().join("adapter"))?;
    }
    Ok(())
}

fn assert_same_logits(
    model: &(impl Model + PretrainedModel),
    pretrained: &Pretrained,
    head: &str,
) -> Result<()> {
    let (folder, batch) = (tempfile::tempdir()?, first_batch(&examples(pretrained)?)?);
    pretrained.save(model, &folder)?;
    let output = script(&[&"logits", &folder.path(), &head, &built_in_questions()]);
    let both: [Vec<f32>; 2] = serde_json::from_slice(&output).map_err(Error::other)?;
    for expected in both {
        assert_close(&logits(model, &batch)?, &expected, 1e-4);
    }
    Ok(())
}

/// Gives every adapter an effect, as training would.
fn perturb_adapters(model: &impl Module) -> Result<()> {
    for (_, up) in model.named_parameters().iter().filter(|(name, _)| name.contains("lora_B")) {
        let values = (0..up.element_count()).map(|place| (place as f32).sin() / 4.0);
        up.set(&Tensor::new(Vec::from_iter(values), up.shape())?)?;
    }
    Ok(())
}

#[test]
#[ignore = "runs transformers"]
fn peft_loads_an_adapter_with_a_trained_adapted_or_frozen_head() -> Result<()> {
    let (pretrained, folder) = (open(fixture("distilbert"))?, tempfile::tempdir()?);
    pretrained.save(&answerer(&pretrained)?, &folder)?;
    let with_head = open(&folder)?;
    let cases = [
        (&pretrained, Lora::new(2)),
        (&with_head, Lora::new(2).targets(["q_lin"])),
        (&with_head, Lora::new(2).targets(["qa_outputs"])),
    ];
    for (base, lora) in cases {
        let model = answerer(base)?;
        lora.apply(&model).and_then(|()| perturb_adapters(&model))?;
        assert_same_logits(&model, base, "span")?;
    }
    for pretrained in [pretrained, open(fixture("bert"))?] {
        let model = BertForSequenceClassification::new(Bert::new(pretrained.config()));
        let _ = pretrained.load(&model)?;
        Lora::new(2)
            .also_train(["classifier"])
            .apply(&model)
            .and_then(|()| perturb_adapters(&model))?;
        assert_same_logits(&model, &pretrained, "class")?;
    }
    Ok(())
}

#[test]
#[ignore = "runs transformers"]
fn a_head_of_your_own_loads_in_transformers_and_in_peft() -> Result<()> {
    let pretrained = open(fixture("bert"))?;
    let model = Reader::new(pretrained.config());
    let _ = pretrained.load(&model)?;
    Lora::new(2)
        .targets(["query", "value"])
        .apply(&model)
        .and_then(|()| perturb_adapters(&model))?;
    assert_same_logits(&model, &pretrained, "span")
}

/// This model's tokenizer is cased.
#[test]
#[ignore = "downloads a model and runs transformers"]
fn a_model_trained_on_squad_answers_the_same_after_saving() -> Result<()> {
    let pretrained = Pretrained::open("distilbert/distilbert-base-cased-distilled-squad")?;
    let (model, folder) = (answerer(&pretrained)?, tempfile::tempdir()?);
    pretrained.save(&model, folder.path())?;
    assert_same_answers(&model, &pretrained, folder.path())?;

    let answerer = Answerer::new(&windows(&pretrained)?);
    let ask = || answerer.answer(&model, "Who won?", "At the Café 😀, Zoë won the race.");
    assert_eq!(Pass::inference().run(ask)?.text, "Zoë");
    Ok(())
}

/// This model has a `vocab.txt` and no `tokenizer.json`.
#[test]
#[ignore = "downloads a model"]
fn a_sentiment_classifier_separates_positive_from_negative() -> Result<()> {
    let pretrained =
        Pretrained::open("distilbert/distilbert-base-uncased-finetuned-sst-2-english")?;
    let model = BertForSequenceClassification::new(Bert::new(pretrained.config()));
    assert_eq!(pretrained.load(&model)?.loaded(), model.parameters().len());

    for (text, label) in [("A warm and clever film.", "POSITIVE"), ("A dull mess.", "NEGATIVE")] {
        let example = Example::from_fields(pretrained.tokenizer().encode(text, 64)?, []);
        let logits = logits(&model, &Batch::from_examples([example])?)?;
        assert_eq!(pretrained.config().labels()[usize::from(logits[1] > logits[0])], label);
    }
    Ok(())
}
