//! Adapters: what they train, merging them, and PEFT's files.

use std::fs;

use serde_json::json;
use tealight::Adapters;
use tealight::models::{Bert, BertForQuestionAnswering, BertForSequenceClassification};
use tealight::prelude::*;
use tealight_nn::TensorFile;

use crate::support::{
    answerer, assert_close, assert_refused, copy_of, distance, examples, first_batch, fixture,
    logits, open, read_json, span_trainer,
};

fn tiny() -> Result<(BertForQuestionAnswering, Dataset)> {
    let pretrained = open(fixture("distilbert"))?;
    Ok((answerer(&pretrained)?, examples(&pretrained)?))
}

fn trained() -> Result<(BertForQuestionAnswering, Dataset)> {
    let (model, data) = tiny()?;
    model.lora(2).alpha(5.0).dropout(0.1).apply(&model)?;
    span_trainer(&model, 1e-2).fit_steps(&data, 4)?;
    Ok((model, data))
}

fn parameter(model: &impl Module, name: &str) -> Parameter {
    model.named_parameters().into_iter().find(|(own, _)| own == name).unwrap().1
}

#[test]
fn an_adapter_adds_its_scaled_product_before_the_activation() -> Result<()> {
    let dense = Dense::new(2, 2).activation(Activation::Relu);
    dense.weight().set(&Tensor::new([1.0, 0.0, 0.0, 1.0], [2, 2])?)?;
    Lora::new(1).alpha(2.0).apply(&dense)?;
    parameter(&dense, "lora_A.weight").set(&Tensor::new([1.0, 1.0], [1, 2])?)?;
    parameter(&dense, "lora_B.weight").set(&Tensor::new([10.0, -1.0], [2, 1])?)?;

    let input = Tensor::new([1.0, 2.0], [1, 2])?;
    assert_eq!(dense.forward(&input)?.to_vec()?, [61.0, 0.0]);
    Adapters::of(&dense).merge()?;
    assert_eq!(dense.weight().tensor().to_vec()?, [21.0, 20.0, -2.0, -1.0]);
    Ok(())
}

#[test]
fn a_model_starts_as_it_was_and_only_adapters_and_the_head_learn() -> Result<()> {
    let (model, data) = tiny()?;
    let (batch, base) = (first_batch(&data)?, model.parameters().len());
    let before = logits(&model, &batch)?;
    model.lora(2).apply(&model)?;
    assert_close(&logits(&model, &batch)?, &before, 1e-6);
    assert_eq!(model.parameters().len(), base + 2 * 6 * 2);

    let mut trainer =
        Trainer::with_task(&model, Sgd::new(0.5), SpanExtraction::new()).progress(false);
    let values =
        || model.parameters().iter().map(|own| own.tensor().to_vec()).collect::<Result<Vec<_>>>();
    let before = values()?;
    trainer.fit_steps(&data, 3)?;
    for (((name, _), before), after) in model.named_parameters().iter().zip(before).zip(values()?) {
        // A shift of all logits changes no softmax, so the head's bias has no gradient.
        if name != "qa_outputs.bias" {
            assert_eq!(
                before != after,
                name.contains("lora_") || name.contains("qa_outputs"),
                "{name}"
            );
        }
    }
    Ok(())
}

#[test]
fn merging_keeps_the_logits_and_restores_the_plain_model() -> Result<()> {
    let ((model, data), (plain, _)) = (trained()?, tiny()?);
    let batch = first_batch(&data)?;
    let adapted = logits(&model, &batch)?;
    assert!(distance(&adapted, &logits(&plain, &batch)?) > 0.01);

    Adapters::of(&model).merge()?;
    assert_close(&logits(&model, &batch)?, &adapted, 1e-5);
    assert_eq!(model.summary(), plain.summary());
    Ok(())
}

#[test]
fn saving_gives_an_adapter_and_a_merged_model_that_agree() -> Result<()> {
    let ((model, data), folder) = (trained()?, tempfile::tempdir()?);
    let batch = first_batch(&data)?;
    let expected = logits(&model, &batch)?;
    open(fixture("distilbert"))?.save(&model, folder.path())?;

    assert_close(&logits(&answerer(&open(folder.path())?)?, &batch)?, &expected, 1e-5);
    let (base, _) = tiny()?;
    Adapters::load(&base, folder.path().join("adapter"))?;
    assert_eq!(logits(&base, &batch)?, expected);

    let config = read_json(folder.path().join("adapter/adapter_config.json"));
    assert_eq!((&config["r"], &config["modules_to_save"]), (&json!(2), &json!(["qa_outputs"])));
    Ok(())
}

#[test]
fn saving_in_the_middle_of_a_run_changes_nothing_in_it() -> Result<()> {
    let (pretrained, folder) = (open(fixture("distilbert"))?, tempfile::tempdir()?);
    let run = |saves: bool| {
        let (model, data) = tiny()?;
        model.lora(2).apply(&model)?;
        let mut trainer = span_trainer(&model, 1e-2);
        for _ in 0..2 {
            trainer.fit_steps(&data, 2)?;
            saves.then(|| pretrained.save(&model, folder.path())).transpose()?;
        }
        Ok::<_, Error>((model.summary(), logits(&model, &first_batch(&data)?)?))
    };
    assert_eq!(run(true)?, run(false)?);
    assert!(folder.path().join("adapter/adapter_model.safetensors").is_file());
    Ok(())
}

#[test]
fn weights_that_are_merged_in_pieces_are_those_of_a_merge() -> Result<()> {
    let folder = tempfile::tempdir()?;
    // A piece of 2²⁰ weights ends within a row.
    let [dense, saved] = [(); 2].map(|()| Dense::new(1500, 701));
    Lora::new(2).alpha(3.0).apply(&dense)?;
    let up = Vec::from_iter((0..1402).map(|place| (place as f32).sin()));
    parameter(&dense, "lora_B.weight").set(&Tensor::new(up, [701, 2])?)?;
    let path = folder.path().join("model.safetensors");
    Adapters::of(&dense).save_merged(&path, &|name| name.into())?;
    saved.load(&path)?;

    Adapters::of(&dense).merge()?;
    assert_close(&saved.weight().tensor().to_vec()?, &dense.weight().tensor().to_vec()?, 1e-6);
    Ok(())
}

#[test]
fn adapters_that_saving_did_not_write_are_kept() -> Result<()> {
    let (pretrained, folder) = (open(fixture("distilbert"))?, tempfile::tempdir()?);
    let (inner, adapted) = (folder.path().join("adapter"), trained()?.0);
    let files = ["adapter_config.json", "adapter_model.safetensors"];
    Adapters::of(&adapted).save(&inner, None, None)?;
    pretrained.save(&tiny()?.0, folder.path())?;
    assert!(files.iter().all(|file| inner.join(file).is_file()));

    for file in files {
        fs::copy(fixture("distilbert/peft").join(file), inner.join(file))?;
    }
    pretrained.save(&tiny()?.0, folder.path())?;
    assert_refused(pretrained.save(&adapted, folder.path()), &["adapter", "did not write"]);
    for file in files {
        assert!(fs::read(inner.join(file))? == fs::read(fixture("distilbert/peft").join(file))?);
    }
    Ok(())
}

#[test]
fn a_tasks_head_is_stored_whole_whether_it_was_adapted_or_frozen() -> Result<()> {
    let (pretrained, folder) = (open(fixture("distilbert"))?, tempfile::tempdir()?);
    let config = || read_json(folder.path().join("adapter_config.json"));
    for lora in [Lora::new(2), Lora::new(2).targets(["q_lin"])] {
        let ((model, data), (base, _)) = (tiny()?, tiny()?);
        lora.apply(&model)?;
        parameter(&model, "qa_outputs.weight").set_frozen(true);
        parameter(&model, "qa_outputs.bias").set_frozen(true);
        span_trainer(&model, 1e-2).fit_steps(&data, 2)?;
        Adapters::of(&model).save(&folder, None, Some("QUESTION_ANS"))?;

        assert_eq!(config()["modules_to_save"], json!(["qa_outputs"]));
        assert!(!config()["target_modules"].to_string().contains("qa_outputs"));
        Adapters::load(&base, &folder)?;
        let batch = first_batch(&data)?;
        assert_close(&logits(&base, &batch)?, &logits(&model, &batch)?, 1e-5);
    }
    let model = BertForSequenceClassification::new(Bert::new(pretrained.config()));
    Lora::new(2).also_train(["classifier"]).apply(&model)?;
    Adapters::of(&model).save(&folder, None, Some("SEQ_CLS"))?;
    assert_eq!(config()["modules_to_save"], json!(["classifier", "pre_classifier"]));
    Ok(())
}

#[test]
fn a_model_without_adapters_leaves_none_of_the_one_that_it_replaces() -> Result<()> {
    let (pretrained, folder) = (open(fixture("distilbert"))?, tempfile::tempdir()?);
    pretrained.save(&trained()?.0, folder.path())?;
    assert!(folder.path().join("adapter").exists());
    pretrained.save(&tiny()?.0, folder.path())?;
    assert!(!folder.path().join("adapter").exists());
    Ok(())
}

#[test]
fn no_adapter_is_saved_for_weights_that_the_merged_ones_replace() -> Result<()> {
    let folder = copy_of("distilbert");
    open(folder.path())?.save(&trained()?.0, folder.path())?;
    assert!(!folder.path().join("adapter").exists());
    Ok(())
}

#[test]
fn an_adapter_from_peft_gives_the_logits_of_peft() -> Result<()> {
    let (model, data) = tiny()?;
    Adapters::load(&model, fixture("distilbert/peft"))?;

    let file = TensorFile::open(&fixture("distilbert/peft/logits.safetensors"))?;
    assert_close(&logits(&model, &first_batch(&data)?)?, &file.read_floats("logits")?, 1e-5);
    Ok(())
}

#[test]
fn an_adapter_that_does_not_fit_changes_nothing() -> Result<()> {
    let (model, folder) = (tiny()?.0, tempfile::tempdir()?);
    let (summary, peft) = (model.summary(), fixture("distilbert/peft"));
    fs::copy(
        peft.join("adapter_model.safetensors"),
        folder.path().join("adapter_model.safetensors"),
    )?;
    let cases = [
        ("r", json!(3), "[2, 8] there"),
        ("use_dora", json!(true), "plain LoRA"),
        ("init_lora_weights", json!("pissa_niter_4"), "`init_lora_weights` is \"pissa_niter_4\""),
        ("init_lora_weights", json!("olora"), "merge_and_unload"),
        ("target_parameters", json!(["weight"]), "`target_parameters`"),
        ("a_later_option", json!({"r": 1}), "`a_later_option`"),
    ];
    for (key, value, phrase) in cases {
        let mut config = read_json(peft.join("adapter_config.json"));
        config[key] = value;
        fs::write(folder.path().join("adapter_config.json"), config.to_string())?;
        assert_refused(Adapters::load(&model, folder.path()), &[phrase]);
        assert_eq!(model.summary(), summary);
    }
    Ok(())
}

#[test]
fn weights_with_an_unmerged_adapter_are_not_read_as_the_base_model() -> Result<()> {
    let folder = copy_of("distilbert");
    trained()?.0.save(folder.path().join("model.safetensors"))?;
    assert_refused(answerer(&open(folder.path())?), &["lora_A", "never merged", "--resume"]);
    Ok(())
}

#[test]
fn options_that_cannot_work_are_refused() -> Result<()> {
    let (model, _) = tiny()?;
    assert_refused(Lora::new(0).apply(&model), &["rank is 0"]);
    assert_refused(Lora::new(13).apply(&model), &["at most 12"]);
    assert_refused(Lora::new(2).targets(["query"]).apply(&model), &["query", "attention.q_lin"]);
    assert_refused(Lora::new(2).also_train(["head"]).apply(&model), &["a layer to train is head"]);
    assert_refused(Lora::new(2).apply(&Embedding::new(3, 3)), &["none to adapt"]);
    assert!(model.parameters().iter().all(|parameter| !parameter.is_frozen()));

    Lora::new(2).targets(["v_lin"]).apply(&model)?;
    assert_refused(Lora::new(2).apply(&model), &["adapters already"]);
    Ok(())
}
