//! A decoder's `config.json`. Each option that changes the arithmetic is read here, or refused.

use std::path::Path;

use serde_json::{Value, json};
use tealight_core::{Activation, DType, Device, Precision, Result};
use tealight_nn::FileError;
use tealight_sys::{SETTINGS_LIMIT_BYTES, read_text};

use super::DecoderFamily::{self, Gemma3, Llama, Qwen2, Qwen3};
use super::options::{activation, refuse_unsupported, windows};
use super::positions::{RotaryPositions, RotaryScaling};
use crate::pretrained::settings::{Object, Settings};
use crate::pretrained::{CONFIG_FILE, bad_config};
use crate::{MAX_LAYERS, MAX_SIZE};

const VOCABULARY: &str = "vocab_size";
/// Building a block works out a frequency for each pair of a head's features.
const MAX_HEAD_WIDTH: usize = 1 << 12;
/// Float32 counts exactly up to here.
const MAX_POSITIONS: usize = 1 << f32::MANTISSA_DIGITS;

/// The sizes and options of a [`Decoder`](crate::Decoder), as in a `config.json` of `transformers`.
///
/// ```
/// # use tealight_models::DecoderConfig;
/// let config = DecoderConfig::from_json(r#"{"model_type": "mistral", "num_hidden_layers": 2}"#)?;
/// assert_eq!((config.layer_count(), config.head_width(), config.window(0)), (2, 128, Some(4096)));
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct DecoderConfig {
    family: DecoderFamily,
    vocabulary: usize,
    width: usize,
    inner_width: usize,
    heads: usize,
    key_value_heads: usize,
    head_width: usize,
    max_length: usize,
    epsilon: f32,
    score_scale: f32,
    activation: Activation,
    is_tied: bool,
    /// One for each layer.
    windows: Vec<Option<usize>>,
    /// For the layers without a window, and for those with one.
    positions: [RotaryPositions; 2],
    pub(super) biases: Biases,
    pub(super) attention_dropout: f32,
    /// The pretrained model whose weights must be loaded before the first pass.
    pub(super) required_weights: Option<String>,
    /// The file as it was read, so that saving keeps the keys that mean nothing here.
    json: Object,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Biases {
    pub query_key_value: bool,
    pub output: bool,
    pub feed_forward: bool,
}

impl DecoderConfig {
    /// Reads a `config.json`. An option that tealight does not compute is an error that names it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = read_text(path, SETTINGS_LIMIT_BYTES).map_err(FileError::io("read", path))?;
        Self::parse(&text).map_err(|problem| bad_config(path, problem))
    }

    /// As [`load`](Self::load), from the file's text. Absent keys have the defaults of `transformers`.
    pub fn from_json(text: &str) -> Result<Self> {
        Self::parse(text).map_err(|problem| bad_config(Path::new(CONFIG_FILE), problem))
    }

    /// The shape of SmolLM2-135M: 30 layers of 576 features, and a tied head over 49,152 tokens.
    pub fn smollm2_135m() -> Self {
        let json = json!({
            "model_type": "llama", VOCABULARY: 49_152, "hidden_size": 576,
            "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9,
            "num_key_value_heads": 3, "max_position_embeddings": 8192, "rms_norm_eps": 1e-5,
            "rope_theta": 1e5, "tie_word_embeddings": true,
        });
        Self::parse(&json.to_string()).expect("these settings are valid")
    }

    /// Sets the number of rows in the embedding and the head.
    pub fn with_vocabulary_size(mut self, vocabulary: usize) -> Self {
        self.json.insert(VOCABULARY.into(), vocabulary.into());
        Self { vocabulary, ..self }
    }

    /// Lets a model of a pretrained one's shape run without its weights.
    pub fn with_random_weights(self) -> Self {
        Self { required_weights: None, ..self }
    }

    /// The `model_type`.
    pub fn family(&self) -> DecoderFamily {
        self.family
    }

    /// The rows of the embedding and of the head. A tokenizer may have fewer ids.
    pub fn vocabulary_size(&self) -> usize {
        self.vocabulary
    }

    /// The features of a token between the blocks: `hidden_size`.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The features inside a block's feed-forward layer: `intermediate_size`.
    pub fn inner_width(&self) -> usize {
        self.inner_width
    }

    /// The number of blocks.
    pub fn layer_count(&self) -> usize {
        self.windows.len()
    }

    /// The number of query heads.
    pub fn heads(&self) -> usize {
        self.heads
    }

    /// The number of heads of the keys, and of the values.
    pub fn key_value_heads(&self) -> usize {
        self.key_value_heads
    }

    /// The features of one head.
    pub fn head_width(&self) -> usize {
        self.head_width
    }

    /// The most tokens in a sequence: `max_position_embeddings`, or what YaRN extends it to.
    pub fn max_length(&self) -> usize {
        self.max_length
    }

    /// What the norms add to the mean square.
    pub fn epsilon(&self) -> f32 {
        self.epsilon
    }

    /// What attention scores are multiplied by, apart from the positions'
    /// [`attention_factor`](RotaryPositions::attention_factor).
    pub fn score_scale(&self) -> f32 {
        self.score_scale
    }

    /// The activation of the feed-forward layers' gates.
    pub fn activation(&self) -> Activation {
        self.activation
    }

    /// Whether the head is the embedding's table.
    pub fn is_tied(&self) -> bool {
        self.is_tied
    }

    /// How many tokens a token sees in this layer, with itself. `None` means all before it.
    pub fn window(&self, layer: usize) -> Option<usize> {
        self.windows.get(layer).copied().flatten()
    }

    /// This layer's rotary positions.
    pub fn positions(&self, layer: usize) -> &RotaryPositions {
        &self.positions[usize::from(self.window(layer).is_some())]
    }

    /// The bytes of the keys and values that generation keeps for a sequence of this many tokens, with
    /// its prompt, in float32. In 16 bits they take half as much.
    pub fn cache_bytes(&self, tokens: usize) -> usize {
        let sizes = [
            self.layer_count(),
            self.key_value_heads,
            self.head_width,
            tokens.min(self.max_length),
        ];
        sizes.into_iter().fold(2 * size_of::<f32>(), usize::saturating_mul)
    }

    /// [`Precision::fastest_on`], except that Gemma 3, which overflows f16, gets bf16 or else f32.
    pub fn fastest_precision(&self, device: Device) -> Precision {
        match Precision::fastest_on(device) {
            Precision::MixedF16 if self.family == Gemma3 => {
                Precision::MixedBf16.check(device).map_or(Precision::F32, |()| Precision::MixedBf16)
            }
            fastest => fastest,
        }
    }

    /// The settings that change what given weights compute, each under its key in `config.json`.
    /// The values are equal however the file spells them, and are for comparing only.
    pub fn arithmetic(&self) -> Vec<(&'static str, String)> {
        let mut positions = Vec::from_iter(
            (0..self.layer_count()).map(|layer| self.positions(layer).settings().to_string()),
        );
        positions.sort();
        positions.dedup();
        let windows = self.windows.iter().any(Option::is_some).then_some(&self.windows);
        vec![
            ("architectures", self.family.class()),
            ("num_attention_heads", self.heads.to_string()),
            ("num_key_value_heads", self.key_value_heads.to_string()),
            ("hidden_act", format!("{:?}", self.activation).to_lowercase()),
            ("rms_norm_eps", self.epsilon.to_string()),
            ("query_pre_attn_scalar", self.score_scale.to_string()),
            ("rope_parameters", positions.join(", ")),
            ("sliding_window", json!(windows).to_string()),
            ("tie_word_embeddings", self.is_tied.to_string()),
            ("attention_dropout", self.attention_dropout.to_string()),
        ]
    }

    /// The text of a `config.json` for weights of this type, which old and new readers understand.
    pub fn to_json(&self, dtype: DType) -> String {
        let dtype = match dtype {
            DType::F16 => "float16",
            DType::BF16 => "bfloat16",
            _ => "float32",
        };
        let mut json = self.json.clone();
        json.remove("transformers_version");
        json.extend([
            ("architectures".into(), json!([self.family.class()])),
            ("dtype".into(), dtype.into()),
            ("torch_dtype".into(), dtype.into()),
            ("tie_word_embeddings".into(), self.is_tied.into()),
        ]);
        RotaryPositions::write(&self.positions, self.family, &mut json);
        format!("{:#}\n", Value::from(json))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let json: Object = serde_json::from_str(text).map_err(|cause| cause.to_string())?;
        let family = DecoderFamily::of(&json)?;
        let mut filled = family.defaults();
        filled.extend(json.clone());
        let settings = Settings(&filled);
        refuse_unsupported(&settings)?;

        let size_or = |key, mut size, largest| {
            settings.size(key, &mut size, largest)?;
            let problem = || format!("`{key}` needs a whole number from 1 to {largest}");
            (1..=largest).contains(&size).then_some(size).ok_or_else(problem)
        };
        let size = |key| size_or(key, 0, MAX_SIZE);
        let (width, heads) = (size("hidden_size")?, size("num_attention_heads")?);
        let key_value_heads = size_or("num_key_value_heads", heads, MAX_SIZE)?;
        let head_width = size_or("head_dim", width / heads, MAX_HEAD_WIDTH)?;
        if !heads.is_multiple_of(key_value_heads) {
            return Err(format!(
                "`num_key_value_heads` is {key_value_heads}, which does not divide the {heads} \
                 heads"
            ));
        }
        if head_width % 2 == 1 || heads.saturating_mul(head_width) > MAX_SIZE {
            return Err(format!(
                "`head_dim` is {head_width}, but must be even, and at most {MAX_SIZE} for all \
                 {heads} heads"
            ));
        }

        let stated_length = size("max_position_embeddings")?;
        let positions = RotaryPositions::read(family, &settings, stated_length)?;
        let length_of = |own: &RotaryPositions| match own.scaling() {
            RotaryScaling::Yarn { factor, original_length, .. } => {
                stated_length.max((factor * original_length) as usize)
            }
            _ => stated_length,
        };
        let number = |key| settings.positive(key)?.ok_or(format!("`{key}` needs a number above 0"));
        let is_on = |key| settings.flag(key).map(|flag| flag == Some(true));
        // As in `transformers`, each family reads only the keys that its layers have.
        let has_attention_bias =
            matches!(family, Llama | Qwen3 | Gemma3) && is_on("attention_bias")?;
        let score_divisor =
            if family == Gemma3 { number("query_pre_attn_scalar")? } else { head_width as f64 };
        let mut attention_dropout = 0.0;
        settings.fraction("attention_dropout", &mut attention_dropout)?;
        Ok(Self {
            family,
            vocabulary: size(VOCABULARY)?,
            width,
            inner_width: size("intermediate_size")?,
            heads,
            key_value_heads,
            head_width,
            max_length: positions.iter().map(length_of).fold(MAX_POSITIONS, usize::min),
            epsilon: number("rms_norm_eps")? as f32,
            score_scale: score_divisor.sqrt().recip() as f32,
            activation: activation(family, &settings)?,
            is_tied: is_on("tie_word_embeddings")?,
            windows: windows(family, &settings, size_or("num_hidden_layers", 0, MAX_LAYERS)?)?,
            positions,
            biases: Biases {
                query_key_value: has_attention_bias || family == Qwen2,
                output: has_attention_bias,
                feed_forward: family == Llama && is_on("mlp_bias")?,
            },
            attention_dropout,
            required_weights: None,
            json,
        })
    }
}
