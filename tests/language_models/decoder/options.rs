//! Each option of `config.json` is computed as `transformers` does, or refused by name.

use std::fs;

use serde_json::{Value, json};
use tealight::models::DecoderConfig;
use tealight::prelude::*;

use super::{Results, change_config, changed, fixture, next_logits, open};
use crate::library_support::{assert_close, assert_refused};

/// The changes to configurations that the results in `variants.safetensors` are for.
fn cases(kind: &str) -> Result<Vec<Value>> {
    let file = fs::read(fixture("results/variants.safetensors"))?;
    let header_bytes = u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
    let header: Value = serde_json::from_slice(&file[8..8 + header_bytes]).unwrap();
    let all: Value =
        serde_json::from_str(header["__metadata__"]["cases"].as_str().unwrap()).unwrap();
    Ok(all[kind].as_array().unwrap().clone())
}

#[test]
fn options_and_absent_keys_mean_what_they_do_in_transformers_and_survive_saving() -> Result<()> {
    let results = Results::of("variants")?;
    for (index, case) in cases("variants")?.iter().enumerate() {
        let folder = changed(case[0].as_str().unwrap(), &case[1])?;
        let (pretrained, expected) = (open(&folder)?, results.floats(&format!("variant.{index}")));
        assert_close(&case.to_string(), &next_logits(&pretrained.model()?)?, &expected, 1e-4);

        let old_only = json!({ "rope_parameters": "absent" });
        let new_only = json!({ "rope_theta": "absent", "rope_scaling": "absent", "rope_local_base_freq": "absent" });
        for spelling in [old_only, new_only] {
            pretrained.save_settings(&folder, DType::BF16)?;
            change_config(folder.path(), &spelling)?;
            let logits = next_logits(&open(&folder)?.model()?)?;
            assert_close(&format!("{case} with {spelling}"), &logits, &expected, 1e-4);
        }
    }
    Ok(())
}

#[test]
fn far_positions_have_the_angles_of_transformers() -> Result<()> {
    let results = Results::of("variants")?;
    for (index, mut case) in cases("published")?.into_iter().enumerate() {
        case["model_type"] = "llama".into();
        let config = DecoderConfig::from_json(&case.to_string())?;
        let found = config.positions(0).frequencies(config.head_width());
        let expected = results.floats(&format!("frequencies.{index}"));
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.iter().zip(expected) {
            // The last bit is PyTorch's `pow`'s, which differs between processors.
            let [found, expected] = [found, &expected].map(|own| own * 20_000.0);
            assert!((found - expected).abs() <= 3e-7 * expected, "{case}: {found} for {expected}");
        }
    }
    Ok(())
}

#[test]
fn what_is_not_computed_is_refused_by_name() {
    let cases = [
        (json!({ "model_type": "qwen3_moe" }), "qwen3_moe"),
        (json!({ "model_type": "gemma3", "text_config": {} }), "wraps a decoder"),
        (json!({ "quantization_config": { "quant_method": "gptq" } }), "quantization_config"),
        (json!({ "final_logit_softcapping": 30.0 }), "final_logit_softcapping"),
        (json!({ "attn_logit_softcapping": 50.0 }), "attn_logit_softcapping"),
        (json!({ "use_bidirectional_attention": true }), "use_bidirectional_attention"),
        (json!({ "is_causal": false }), "is_causal"),
        (json!({ "num_local_experts": 8 }), "mixture of experts"),
        (json!({ "auto_map": { "AutoModelForCausalLM": "own.Model" } }), "auto_map"),
        (json!({ "hidden_act": "relu2" }), "relu2"),
        (json!({ "partial_rotary_factor": 0.5 }), "partial_rotary_factor"),
        (json!({ "rope_parameters": { "partial_rotary_factor": 0.5 } }), "partial_rotary_factor"),
        (json!({ "rope_scaling": { "type": "longrope" } }), "longrope"),
        (json!({ "rope_scaling": { "type": "linear" } }), "lacks its `factor`"),
        (json!({ "rope_scaling": { "mrope_section": [1] } }), "mrope_section"),
        (
            json!({ "rope_scaling": { "type": "yarn" }, "rope_parameters": { "rope_theta": 1e6 } }),
            "hides",
        ),
        (json!({ "rope_parameters": { "full_attention": {} } }), "full_attention"),
        (
            json!({ "model_type": "gemma3_text", "rope_parameters": { "rope_theta": 5 } }),
            "rope_theta",
        ),
        (json!({ "rope_theta": "large" }), "rope_theta"),
        (json!({ "layer_types": ["linear_attention"] }), "linear_attention"),
        (json!({ "layer_types": ["sliding_attention"] }), "no `sliding_window`"),
        (json!({ "layer_types": [] }), "one for each layer"),
        (json!({ "tie_word_embeddings": "yes" }), "tie_word_embeddings"),
        (json!({ "attention_dropout": 1.5 }), "attention_dropout"),
        (json!({ "rms_norm_eps": -1 }), "rms_norm_eps"),
        (json!({ "num_key_value_heads": 5 }), "does not divide"),
        (json!({ "head_dim": 7 }), "must be even"),
        (json!({ "head_dim": 1u64 << 27 }), "head_dim"),
        (json!({ "hidden_size": 8 }), "head_dim"),
        (json!({ "num_hidden_layers": 1u64 << 40 }), "num_hidden_layers"),
        (json!({ "vocab_size": null }), "vocab_size"),
    ];
    for (changes, name) in cases {
        let mut config = json!({ "model_type": "llama", "num_hidden_layers": 1 });
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        assert_refused(DecoderConfig::from_json(&config.to_string()), &["config.json", name]);
    }
}
