//! The families of decoders, and what `transformers` assumes for each where `config.json` is silent.

use serde_json::{Value, json};

use crate::pretrained::settings::Object;

/// The kind of decoder that a `config.json` names in its `model_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DecoderFamily {
    /// `llama`, which includes SmolLM2.
    Llama,
    /// `mistral`.
    Mistral,
    /// `qwen2`, which includes Qwen2.5.
    Qwen2,
    /// `qwen3`, without experts.
    Qwen3,
    /// `gemma3_text`.
    Gemma3,
}

impl DecoderFamily {
    const ALL: [Self; 5] = [Self::Llama, Self::Mistral, Self::Qwen2, Self::Qwen3, Self::Gemma3];

    /// The name in `config.json`.
    pub fn model_type(self) -> &'static str {
        match self {
            Self::Llama => "llama",
            Self::Mistral => "mistral",
            Self::Qwen2 => "qwen2",
            Self::Qwen3 => "qwen3",
            Self::Gemma3 => "gemma3_text",
        }
    }

    pub(super) fn of(json: &Object) -> Result<Self, String> {
        let model_type =
            json.get("model_type").ok_or("it has no `model_type`, such as \"llama\"")?;
        Self::ALL.into_iter().find(|own| model_type == own.model_type()).ok_or_else(|| {
            let known = Self::ALL.map(Self::model_type).join(", ");
            let hint = match json.contains_key("text_config") {
                true => ". This model wraps a decoder: save that alone in `transformers`",
                false => "",
            };
            format!(
                "`model_type` is {model_type}, and the decoders that tealight builds are \
                 {known}{hint}"
            )
        })
    }

    /// The Python class of the model with its head.
    pub(super) fn class(self) -> String {
        format!("{self:?}ForCausalLM")
    }

    /// The values of absent keys. A key that is `null` does not get them: it means none, or a size
    /// that follows from the others.
    pub(super) fn defaults(self) -> Object {
        let common = json!({
            "vocab_size": 32_000, "hidden_size": 4096, "num_hidden_layers": 32,
            "num_attention_heads": 32, "hidden_act": "silu", "rms_norm_eps": 1e-6,
        });
        let own = match self {
            Self::Llama => json!({ "intermediate_size": 11_008, "max_position_embeddings": 2048 }),
            Self::Mistral => json!({
                "intermediate_size": 14_336, "num_key_value_heads": 8,
                "max_position_embeddings": 131_072, "sliding_window": 4096,
            }),
            Self::Qwen2 | Self::Qwen3 => json!({
                "vocab_size": 151_936, "intermediate_size": 22_016, "num_key_value_heads": 32,
                "head_dim": (self == Self::Qwen3).then_some(128), "max_position_embeddings": 32_768,
                "sliding_window": 4096, "max_window_layers": 28,
            }),
            Self::Gemma3 => json!({
                "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216,
                "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
                "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
                "max_position_embeddings": 131_072, "tie_word_embeddings": true,
                "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6,
            }),
        };
        [common, own].iter().filter_map(Value::as_object).flat_map(Object::clone).collect()
    }
}
