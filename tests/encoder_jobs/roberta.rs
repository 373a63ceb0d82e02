//! RoBERTa and XLM-RoBERTa with every head, against `transformers`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tealight::models::{
    Bert, BertConfig, BertForQuestionAnswering, BertForSequenceClassification,
    BertForTokenClassification, Pretrained, PretrainedModel,
};
use tealight::prelude::*;
use tealight_nn::TensorFile;

const FAMILIES: [&str; 2] = ["roberta", "xlm-roberta"];

/// A tiny model that `scripts/encoder_reference.py` made.
fn fixture(family: &str) -> PathBuf {
    std::env::current_dir().unwrap().join("tests/fixtures/encoders").join(family)
}

fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn encoder(pretrained: &Pretrained) -> Bert {
    Bert::new(&pretrained.config().clone().with_labels(["one", "two", "three"]))
}

fn outputs(model: &impl Model, batch: &Batch) -> Result<Vec<f32>> {
    Pass::inference().run(|| model.run(&batch.input_tensors()?)?.to_vec())
}

/// The reference's texts, whose ids must be those of `transformers`.
fn batch(pretrained: &Pretrained, reference: &Path) -> Result<Batch> {
    let (inputs, tokenizer) = (read_json(reference.join("inputs.json")), pretrained.tokenizer());
    let limit = pretrained.config().max_length();
    assert_eq!(inputs["limit"], limit);
    let mut examples = Vec::new();
    for (index, texts) in inputs["texts"].as_array().unwrap().iter().enumerate() {
        let first = texts[0].as_str().unwrap();
        let fields = match texts[1].as_str() {
            Some(second) => tokenizer.encode_pair(first, second, limit)?,
            None => tokenizer.encode(first, limit)?,
        };
        assert_eq!(json!(fields[0].as_ids()), inputs["ids"][index]);
        examples.push(Example::from_fields(fields, []));
    }
    assert_eq!(examples[2].tokens(), limit);
    Ok(Batch::from_examples(examples)?)
}

/// The largest error of each head, against the files that the script's `reference` wrote.
pub fn errors(pretrained: &Pretrained, reference: &Path) -> Result<[f32; 4]> {
    let batch = batch(pretrained, reference)?;
    let file = TensorFile::open(&reference.join("logits.safetensors"))?;
    let (bert, against) = (|| encoder(pretrained), (pretrained, &batch, &file));
    let errors = [
        error_of("bare", &bert(), against)?,
        error_of("class", &BertForSequenceClassification::new(bert()), against)?,
        error_of("token", &BertForTokenClassification::new(bert()), against)?,
        error_of("span", &BertForQuestionAnswering::new(bert()), against)?,
    ];

    let inputs = read_json(reference.join("inputs.json"));
    let [question, context] = [0, 1].map(|text| inputs["texts"][1][text].as_str().unwrap());
    let window = &pretrained.windows(38, 4)?.cut(question, context)?[0];
    let piece = |place| (place, &context[window.bytes(place, place).unwrap()]);
    assert_eq!(json!(Vec::from_iter(window.context().map(piece))), inputs["context"]);
    assert_eq!(json!(window.example().inputs()[0].as_ids()), inputs["ids"][1]);
    Ok(errors)
}

fn error_of(
    head: &str,
    model: &impl Model,
    (pretrained, batch, file): (&Pretrained, &Batch, &TensorFile),
) -> Result<f32> {
    let report = pretrained.load(model)?;
    for (name, parameter) in model.named_parameters() {
        if report.newly_initialised().contains(&name) {
            file.read_into(&format!("{head}.{name}"), &parameter)?;
        }
    }
    let (found, expected) = (outputs(model, batch)?, file.read_floats(head)?);
    assert_eq!(found.len(), expected.len());
    let errors = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs());
    Ok(errors.max_by(f32::total_cmp).unwrap())
}

#[test]
fn every_head_computes_as_in_transformers() -> Result<()> {
    for folder in FAMILIES.map(fixture) {
        let errors = errors(&Pretrained::open(&folder)?, &folder)?;
        assert!(errors.iter().all(|&error| error <= 1e-4), "{errors:?}");
    }
    Ok(())
}

#[test]
fn the_limit_is_the_rows_after_the_pad_id() -> Result<()> {
    // Both have 42 rows. Their pad ids are 3 and 1.
    for (family, limit) in [("roberta", 38), ("xlm-roberta", 40)] {
        let pretrained = Pretrained::open(fixture(family))?;
        let model = encoder(&pretrained);
        assert_eq!(pretrained.load(&model)?.missing(), [""; 0]);
        let example = Example::from_fields([Field::id_sequence(vec![7; limit + 1])], []);
        let error = outputs(&model, &Batch::from_examples([example])?).unwrap_err().to_string();
        assert!(error.contains(&format!("from 1 to {limit}")), "{error}");
        assert!(pretrained.windows(limit + 1, 4).is_err());
    }
    Ok(())
}

#[test]
fn a_pad_id_that_leaves_no_position_is_refused() -> Result<()> {
    let (folder, mut config) = (tempfile::tempdir()?, read_json(fixture("roberta/config.json")));
    for pad_id in [json!(41), json!(-1), json!(u64::MAX), json!("one")] {
        config["pad_token_id"] = pad_id;
        fs::write(folder.path().join("config.json"), config.to_string())?;
        let error = BertConfig::load(folder.path().join("config.json")).unwrap_err().to_string();
        assert!(error.contains("pad_token_id"), "{error}");
    }
    Ok(())
}

fn assert_saved<M: Model + PretrainedModel>(
    new: impl Fn(Bert) -> M,
    class: &str,
    tensor: &str,
) -> Result<()> {
    let (pretrained, folder) = (Pretrained::open(fixture("xlm-roberta"))?, tempfile::tempdir()?);
    let (model, batch) = (new(encoder(&pretrained)), batch(&pretrained, pretrained.folder())?);
    assert_eq!(pretrained.load(&model)?.missing(), [""; 0]);
    pretrained.save(&model, folder.path())?;
    let config = read_json(folder.path().join("config.json"));
    assert_eq!(config["architectures"], json!([class]));
    assert_eq!(config["model_type"], "xlm-roberta");
    assert!(TensorFile::open(&folder.path().join("model.safetensors"))?.shape(tensor).is_some());

    let saved = Pretrained::open(folder.path())?;
    let again = new(Bert::new(saved.config()));
    assert_eq!(saved.load(&again)?.loaded(), model.parameters().len());
    assert_eq!(outputs(&again, &batch)?, outputs(&model, &batch)?);
    Ok(())
}

#[test]
fn each_head_is_saved_under_the_names_of_transformers() -> Result<()> {
    assert_saved(|bert| bert, "XLMRobertaModel", "embeddings.LayerNorm.bias")?;
    let class = "XLMRobertaForSequenceClassification";
    assert_saved(BertForSequenceClassification::new, class, "classifier.out_proj.bias")?;
    let class = "XLMRobertaForTokenClassification";
    assert_saved(BertForTokenClassification::new, class, "classifier.bias")?;
    let class = "XLMRobertaForQuestionAnswering";
    assert_saved(BertForQuestionAnswering::new, class, "roberta.embeddings.LayerNorm.bias")
}

#[test]
fn adapters_name_the_whole_classifier_as_peft_does() -> Result<()> {
    let (pretrained, folder) = (Pretrained::open(fixture("roberta"))?, tempfile::tempdir()?);
    let model = BertForSequenceClassification::new(encoder(&pretrained));
    assert_eq!(pretrained.load(&model)?.newly_initialised().len(), 4);
    model.lora(2).apply(&model)?;
    pretrained.save(&model, folder.path())?;
    let config = read_json(folder.path().join("adapter/adapter_config.json"));
    assert_eq!(config["modules_to_save"], json!(["classifier"]));
    Ok(())
}
