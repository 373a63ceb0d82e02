//! Folders in the layout of `transformers`: what loads, what is reported and what is refused.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tealight::models::{Bert, BertConfig, BertForQuestionAnswering, BertForSequenceClassification};
use tealight::prelude::*;
use tealight_core::internal::ParameterExt;
use tealight_nn::save_without_base;
use tempfile::TempDir;

use crate::support::{
    FAMILIES, answerer, assert_refused, copy_of, examples, first_batch, fixture, logits, open,
    read_json,
};

const WEIGHTS: &str = "model.safetensors";

fn with_setting(family: &str, key: &str, value: Value) -> TempDir {
    let folder = copy_of(family);
    let mut config = read_json(folder.path().join("config.json"));
    config[key] = value;
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

/// A tiny BERT whose file has each tensor under another name, or not at all.
fn renamed(rename: impl Fn(&str) -> Option<String>) -> Result<TempDir> {
    let (folder, model) = (copy_of("bert"), answerer(&open(fixture("bert"))?)?);
    let parameters = model.named_parameters().into_iter();
    let parameters = parameters.filter_map(|(name, own)| Some((rename(&name)?, own)));
    save_without_base(&Vec::from_iter(parameters), &folder.path().join(WEIGHTS)).map(|()| folder)
}

fn logits_of(folder: &impl AsRef<Path>) -> Result<Vec<f32>> {
    let pretrained = open(folder)?;
    logits(&answerer(&pretrained)?, &first_batch(&examples(&pretrained)?)?)
}

#[test]
fn the_base_models_have_the_published_sizes() {
    let count = |config| Bert::new(&config).parameter_count();
    assert_eq!(count(BertConfig::distilbert_base()), 66_362_880);
    assert_eq!(count(BertConfig::bert_base()), 108_891_648);
}

#[test]
fn the_report_names_new_unused_and_missing_tensors() -> Result<()> {
    let pretrained = open(fixture("distilbert"))?;
    let report = pretrained.load(&BertForQuestionAnswering::new(Bert::new(pretrained.config())))?;
    assert_eq!((report.loaded(), report.missing().len(), report.unused().len()), (36, 0, 5));
    assert_eq!(report.newly_initialised(), ["qa_outputs.weight", "qa_outputs.bias"]);
    assert!(report.to_string().contains("unused: vocab_layer_norm.bias, "), "{report}");

    const LOST: &str = "bert.encoder.layer.1.output.dense.bias";
    let folder = renamed(|name| (name != LOST).then(|| name.into()))?;
    let pretrained = open(folder.path())?;
    let report = pretrained.load(&BertForQuestionAnswering::new(Bert::new(pretrained.config())))?;
    assert_eq!(report.missing(), [LOST]);
    assert_refused(logits_of(&folder), &["encoder.layer.1.output.dense.bias", "still random"]);
    assert!(report.to_string().contains("MISSING"), "{report}");
    Ok(())
}

#[test]
fn old_names_and_a_bare_encoder_load_too() -> Result<()> {
    let old =
        |name: &str| name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta");
    let expected = logits_of(&fixture("bert"))?;
    assert_eq!(logits_of(&renamed(|name| Some(old(name)))?)?, expected);
    assert_eq!(logits_of(&renamed(|name| Some(name.strip_prefix("bert.")?.into()))?)?, expected);
    Ok(())
}

#[test]
fn an_encoder_loads_under_any_name_in_a_model_of_your_own() -> Result<()> {
    #[derive(Module)]
    struct Tagger {
        reader: Bert,
        tags: Dense,
    }
    let pretrained = open(fixture("bert"))?;
    let tagger = Tagger { reader: Bert::new(pretrained.config()), tags: Dense::new(8, 5) };
    let report = pretrained.load(&tagger)?;

    assert_eq!(report.loaded(), tagger.reader.parameters().len());
    assert_eq!(report.newly_initialised(), ["tags.weight", "tags.bias"]);
    Ok(())
}

#[test]
fn a_saved_model_opens_as_it_was_even_over_its_source() -> Result<()> {
    for family in FAMILIES {
        let folder = copy_of(family);
        let (pretrained, expected) = (open(folder.path())?, logits_of(&folder)?);
        pretrained.save(&answerer(&pretrained)?, folder.path())?;

        let model = BertForQuestionAnswering::new(Bert::new(pretrained.config()));
        let report = open(folder.path())?.load(&model)?;
        assert_eq!(report.to_string(), format!("loaded {} tensors", model.parameters().len()));
        assert_eq!(logits_of(&folder)?, expected);
    }
    Ok(())
}

#[test]
fn labels_are_saved_and_a_head_of_another_size_starts_anew() -> Result<()> {
    let (pretrained, folder) = (open(fixture("distilbert"))?, tempfile::tempdir()?);
    let classifier = |labels: &[&str]| {
        let config = pretrained.config().clone().with_labels(labels.iter().copied());
        BertForSequenceClassification::new(Bert::new(&config))
    };
    pretrained.save(&classifier(&["red", "green", "blue"]), folder.path())?;

    let saved = open(folder.path())?;
    assert_eq!(saved.config().labels(), ["red", "green", "blue"]);
    let report = saved.load(&classifier(&["yes", "no"]))?;
    assert_eq!(report.newly_initialised(), ["classifier.weight", "classifier.bias"]);

    saved.save(&answerer(&saved)?, folder.path())?;
    let config = read_json(folder.path().join("config.json"));
    assert_eq!(config["architectures"], json!(["DistilBertForQuestionAnswering"]));
    assert_eq!(config["id2label"].as_object().unwrap().len(), 2);
    Ok(())
}

#[test]
fn an_unknown_architecture_is_refused() {
    let folder = with_setting("bert", "model_type", json!("deberta"));
    assert_refused(
        open(folder.path()),
        &["config.json", "\"deberta\"", "\"bert\", \"distilbert\", \"roberta\""],
    );
}

#[test]
fn a_setting_that_cannot_be_computed_is_refused() {
    let cases = [
        ("hidden_act", json!("gelu_new"), "only \"gelu\" or \"relu\""),
        ("position_embedding_type", json!("relative_key"), "only \"absolute\""),
        ("is_decoder", json!(true), "`is_decoder` is true"),
        ("num_attention_heads", json!(3), "among 3 heads"),
        ("num_attention_heads", json!(0), "from 1 to"),
        ("num_hidden_layers", json!(4_000_000_000u64), "from 1 to 1000"),
        ("hidden_dropout_prob", json!("high"), "not a number"),
        ("vocab_size", json!(100), "the tokenizer beside it has 128"),
        ("id2label", json!({"0": "a", "2": "b"}), "no name for class 1"),
    ];
    for (key, value, phrase) in cases {
        assert_refused(open(with_setting("bert", key, value).path()), &["config.json", phrase]);
    }
}

#[test]
fn weights_of_another_size_are_refused_and_change_nothing() -> Result<()> {
    let folder = with_setting("distilbert", "hidden_dim", json!(16));
    let pretrained = open(folder.path())?;
    let bert = Bert::new(pretrained.config());

    assert_refused(pretrained.load(&bert), &["ffn.lin1.weight", "[12, 8] there and [16, 8] here"]);
    assert!(bert.parameters().iter().all(|parameter| parameter.version() == 0));
    Ok(())
}

#[test]
fn a_cut_file_and_a_git_lfs_pointer_are_named_as_such() -> Result<()> {
    let folder = copy_of("distilbert");
    let (pretrained, path) = (open(folder.path())?, folder.path().join(WEIGHTS));
    let whole = fs::read(&path)?;
    for length in [0, 100, whole.len() - 1] {
        fs::write(&path, &whole[..length])?;
        assert_refused(answerer(&pretrained), &[WEIGHTS, &length.to_string(), "fetch it again"]);
    }
    fs::write(&path, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")?;
    assert_refused(answerer(&pretrained), &[WEIGHTS, "Git LFS pointer", "git lfs pull"]);
    Ok(())
}

#[test]
fn what_is_no_model_is_refused() -> Result<()> {
    let folder = copy_of("bert");
    assert_refused(open(folder.path().join("config.json")), &["is no folder", "holds config.json"]);
    assert_refused(open(folder.path().join("typo")), &["typo", "is no folder"]);
    fs::rename(folder.path().join(WEIGHTS), folder.path().join("tf_model.h5"))?;
    assert_refused(open(folder.path()), &["no model.safetensors", "save_pretrained"]);
    Ok(())
}

#[test]
fn a_length_over_the_models_limit_is_refused() -> Result<()> {
    let pretrained = open(fixture("bert"))?;
    assert_refused(pretrained.windows(31, 4), &["is 31", "at most 30", "--max-length"]);

    let long = Batch::from_examples([Example::unlabelled(Field::id_sequence([5; 31]))])?;
    assert_refused(logits(&answerer(&pretrained)?, &long), &["is 31", "from 1 to 30"]);
    Ok(())
}
