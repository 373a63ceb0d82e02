//! No tensor of a folder is passed over or made up, and what is saved opens again.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use serde_json::json;
use tealight::candle_core as candle;
use tealight::models::{Decoder, DecoderConfig};
use tealight::prelude::*;

use super::{change_config, changed, fixture, next_logits, open};
use crate::library_support::{assert_close, assert_refused, random};

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

type Tensors = HashMap<String, candle::Tensor>;

fn change_tensors(
    folder: &Path,
    change: impl FnOnce(&mut Tensors) -> candle::Result<()>,
) -> Result<()> {
    let path = folder.join("model.safetensors");
    let mut tensors = candle::safetensors::load(&path, &candle::Device::Cpu)?;
    change(&mut tensors)?;
    fs::remove_file(&path)?;
    Ok(candle::safetensors::save(&tensors, path)?)
}

#[test]
fn tensors_that_do_not_fit_the_configuration_are_named() -> Result<()> {
    let cases = [
        ("llama-biased", json!({ "mlp_bias": false }), "mlp.down_proj.bias` has no place"),
        ("llama", json!({ "attention_bias": true }), "q_proj.bias` is missing"),
        (
            "llama",
            json!({ "num_hidden_layers": 1 }),
            "layers.1.input_layernorm.weight` has no place",
        ),
        ("llama", json!({ "vocab_size": 1 << 28 }), "is [320, 32], not [268435456, 32]"),
        ("llama", json!({ "tie_word_embeddings": true }), "`lm_head.weight` differs"),
        ("qwen2", json!({ "tie_word_embeddings": false }), "`lm_head.weight` is missing"),
        ("qwen3", json!({ "model_type": "llama" }), "k_norm.weight` has no place"),
    ];
    for (family, changes, problem) in cases {
        assert_refused(open(changed(family, &changes)?), &[problem]);
    }
    let folder = changed("qwen2", &json!({}))?;
    change_tensors(folder.path(), |all| {
        let table = all.get_mut(EMBEDDING).unwrap();
        table.zeros_like()?.to_dtype(candle::DType::U8).map(|bytes| *table = bytes)
    })?;
    assert_refused(open(folder), &[EMBEDDING, "U8"]);
    Ok(())
}

#[test]
fn a_missing_or_misplaced_shard_is_named() -> Result<()> {
    let [first, second] = [1, 2].map(|number| format!("model-0000{number}-of-00003.safetensors"));
    let folder = changed("llama", &json!({}))?;
    let index = folder.path().join("model.safetensors.index.json");
    let listed = fs::read_to_string(&index)?;

    fs::write(&index, listed.replacen(&second, &first, 1))?;
    assert_refused(open(&folder), &[&first, "which lacks it"]);
    fs::write(&index, listed.replace(&second, &format!("../{second}")))?;
    assert_refused(open(&folder), &["no plain file name"]);
    fs::write(&index, listed)?;
    fs::remove_file(folder.path().join(&second))?;
    assert_refused(open(&folder), &["has no", &second]);
    fs::copy(folder.path().join(&first), folder.path().join(&second))?;
    assert_refused(open(&folder), &[&second, "in another shard"]);
    Ok(())
}

#[test]
fn a_tied_table_may_be_stored_under_either_name_or_both() -> Result<()> {
    let folder = changed("qwen3", &json!({}))?;
    let expected = next_logits(&open(&folder)?.model()?)?;
    change_tensors(folder.path(), |all| {
        all.insert(HEAD.into(), all[EMBEDDING].clone());
        Ok(())
    })?;
    assert_eq!(next_logits(&open(&folder)?.model()?)?, expected);
    change_tensors(folder.path(), |all| {
        all.remove(EMBEDDING);
        Ok(())
    })?;
    assert_eq!(next_logits(&open(&folder)?.model()?)?, expected);
    change_config(folder.path(), &json!({ "tie_word_embeddings": false }))?;
    assert_refused(open(&folder), &[EMBEDDING, "is missing"]);
    Ok(())
}

#[test]
fn a_saved_model_has_its_trained_weights_and_only_its_own_settings() -> Result<()> {
    let source = changed("gemma3", &json!({}))?;
    fs::remove_file(source.path().join("chat_template.jinja"))?;
    let (pretrained, folder) = (open(&source)?, changed("llama", &json!({}))?);
    let model = pretrained.model()?;
    model.lora(2).also_train(["embed_tokens"]).apply(&model)?;
    for (seed, own) in (0..).zip(model.parameters()).filter(|(_, own)| !own.is_frozen()) {
        own.set(&random(own.shape(), seed).scale(0.2)?)?;
    }
    pretrained.save(&model, &folder)?;

    let saved = open(&folder)?;
    assert_close("logits", &next_logits(&saved.model()?)?, &next_logits(&model)?, 1e-5);
    assert!(saved.config().is_tied() && !folder.path().join("chat_template.jinja").exists());
    assert!(
        fs::read_to_string(folder.path().join("config.json"))?
            .contains("\"torch_dtype\": \"float32\"")
    );
    Ok(())
}

#[test]
fn a_pretrained_shape_does_not_run_on_random_weights_by_accident() -> Result<()> {
    let config = open(fixture("llama"))?.config().clone();
    assert_refused(next_logits(&Decoder::new(&config)), &["still random"]);
    next_logits(&Decoder::new(&config.with_random_weights()))?;
    assert_eq!(Decoder::new(&DecoderConfig::smollm2_135m()).parameter_count(), 134_515_008);
    Ok(())
}

#[test]
fn rows_that_are_next_to_zero_or_near_copies_count_as_untrained() -> Result<()> {
    let (folder, all_ids) = (changed("mistral", &json!({}))?, Vec::from_iter(0..320));
    assert!(open(&folder)?.untrained_tokens(&all_ids)?.is_empty());
    change_tensors(folder.path(), |all| {
        let mut rows = all[EMBEDDING].to_dtype(candle::DType::F32)?.to_vec2::<f32>()?;
        rows[1].iter_mut().for_each(|value| *value *= 1e-20);
        rows[2] = rows[315].iter().map(|value| value * 1.01).collect();
        // Small, but a row of its own.
        rows[3].iter_mut().for_each(|value| *value *= 0.02);
        all.insert(EMBEDDING.into(), candle::Tensor::new(rows, &candle::Device::Cpu)?);
        Ok(())
    })?;
    assert_eq!(open(&folder)?.untrained_tokens(&all_ids)?, [1, 2, 315]);
    assert_refused(open(&folder)?.untrained_tokens(&[320]), &["320", "embedding"]);
    Ok(())
}
