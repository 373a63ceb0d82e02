//! The options of `config.json` that are more than one number, and those that are refused.

use serde_json::{Value, json};
use tealight_core::Activation;

use super::DecoderFamily::{self, Gemma3, Llama, Mistral, Qwen2, Qwen3};
use super::positions::{FULL, SLIDING};
use crate::MAX_SIZE;
use crate::pretrained::settings::Settings;

/// The keys that are refused unless they are `null` or `false`, each with what it asks for.
const UNSUPPORTED: [(&str, &str); 8] = [
    (
        "quantization_config",
        "weights that were saved quantised. Give the model that they were made from, and \
         `--base-bits 4` if memory is short",
    ),
    ("attn_logit_softcapping", "soft-capped attention scores"),
    ("final_logit_softcapping", "soft-capped logits"),
    ("use_bidirectional_attention", "attention to later tokens"),
    ("num_experts", "a mixture of experts"),
    ("num_local_experts", "a mixture of experts"),
    ("per_layer_config", "layers of different sizes"),
    ("vision_config", "a vision tower"),
];

pub(super) fn refuse_unsupported(settings: &Settings) -> Result<(), String> {
    let is_set = |key| settings.get(key).is_some_and(|value| *value != false);
    if let Some((key, meaning)) = UNSUPPORTED.into_iter().find(|(key, _)| is_set(key)) {
        return Err(format!("it has `{key}`, and tealight does not compute {meaning}"));
    }
    let classes = settings.object("auto_map")?;
    if classes.is_some_and(|own| own.keys().any(|class| class.starts_with("AutoModel"))) {
        return Err(
            "its `auto_map` names Python code of its own, which may compute something else. \
                    If the model is just what its `model_type` says, remove that key"
                .into(),
        );
    }
    settings.choice("is_causal", [(json!(true), ())])?;
    settings.choice("partial_rotary_factor", [(json!(1.0), ()), (json!(1), ())]).map(drop)
}

pub(super) fn activation(family: DecoderFamily, settings: &Settings) -> Result<Activation, String> {
    let key = if family == Gemma3 { "hidden_activation" } else { "hidden_act" };
    let known = [
        ("silu", Activation::Silu),
        ("swish", Activation::Silu),
        ("gelu", Activation::Gelu),
        ("gelu_pytorch_tanh", Activation::GeluTanh),
        ("gelu_new", Activation::GeluTanh),
        ("relu", Activation::Relu),
    ];
    let chosen = settings.choice(key, known.map(|(name, own)| (json!(name), own)))?;
    chosen.ok_or(format!("`{key}` is null, not a name such as \"silu\""))
}

/// Each layer's window.
pub(super) fn windows(
    family: DecoderFamily,
    settings: &Settings,
    layers: usize,
) -> Result<Vec<Option<usize>>, String> {
    let has_window = match family {
        Llama => false,
        Qwen2 | Qwen3 => settings.flag("use_sliding_window")? == Some(true),
        Mistral | Gemma3 => true,
    };
    let mut tokens = 0;
    if has_window {
        settings.size("sliding_window", &mut tokens, u32::MAX as usize)?;
    }
    let window = (tokens > 0).then_some(tokens);

    let is_sliding = match (settings.get("layer_types"), family) {
        (Some(Value::Array(kinds)), _) if kinds.len() == layers => {
            if let Some(kind) = kinds.iter().find(|&kind| kind != FULL && kind != SLIDING) {
                return Err(format!(
                    "`layer_types` has {kind}, and tealight computes only \"{FULL}\" or \
                     \"{SLIDING}\""
                ));
            }
            Vec::from_iter(kinds.iter().map(|kind| kind == SLIDING))
        }
        (Some(_), _) => {
            return Err(format!("`layer_types` is no list of {layers} names, one for each layer"));
        }
        (None, Gemma3) => {
            let mut period = 1;
            settings.size("sliding_window_pattern", &mut period, MAX_SIZE)?;
            Vec::from_iter((1..=layers).map(|number| number % period != 0))
        }
        (None, Qwen2 | Qwen3) if window.is_some() => {
            let first = settings.get("max_window_layers").and_then(Value::as_u64);
            let first = first.ok_or("`max_window_layers` needs a whole number from 0 on")?;
            Vec::from_iter((0..layers as u64).map(|layer| layer >= first))
        }
        (None, _) => vec![window.is_some(); layers],
    };
    if window.is_none() && is_sliding.contains(&true) {
        return Err(format!(
            "some of its `layer_types` are \"{SLIDING}\", but no `sliding_window` is in force"
        ));
    }
    Ok(is_sliding.into_iter().map(|is_sliding| window.filter(|_| is_sliding)).collect())
}
