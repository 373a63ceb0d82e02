//! A decoder's configuration as one of llama.cpp's architectures.

use std::iter::zip;

use tealight_core::Activation;

use super::format::Metadata;
use crate::{DecoderConfig, DecoderFamily, RotaryScaling};

/// llama.cpp takes a Gemma 3 of this many layers for the largest, whose scores have another scale.
const LARGEST_GEMMA_LAYERS: usize = 62;

pub(super) struct Architecture<'a> {
    pub config: &'a DecoderConfig,
    pub name: &'static str,
    /// In Gemma 3, every so many layers one has no window.
    window_period: Option<usize>,
}

impl<'a> Architecture<'a> {
    /// The error says what llama.cpp cannot compute.
    pub fn of(config: &'a DecoderConfig) -> Result<Self, String> {
        let (name, activation) = match config.family() {
            DecoderFamily::Llama | DecoderFamily::Mistral => ("llama", Activation::Silu),
            DecoderFamily::Qwen2 => ("qwen2", Activation::Silu),
            DecoderFamily::Qwen3 => ("qwen3", Activation::Silu),
            DecoderFamily::Gemma3 => ("gemma3", Activation::GeluTanh),
        };
        if config.activation() != activation {
            let found = config.activation();
            return Err(format!(
                "its activation is {found:?}, and llama.cpp's `{name}` has {activation:?}"
            ));
        }
        if name == "qwen2" && config.heads() * config.head_width() != config.width() {
            return Err("llama.cpp's `qwen2` has no `head_dim` of its own".into());
        }
        let mut architecture = Self { config, name, window_period: None };
        if architecture.is_gemma() {
            architecture.window_period = architecture.period_of_windows()?;
        }
        architecture.check_positions().map(|()| architecture)
    }

    pub fn is_gemma(&self) -> bool {
        self.config.family() == DecoderFamily::Gemma3
    }

    /// Whether rotary positions pair neighbouring features, and not the two halves of a head.
    pub fn is_interleaved(&self) -> bool {
        self.name == "llama"
    }

    /// The model's scale of attention scores, over the one that llama.cpp uses.
    pub fn score_correction(&self) -> f32 {
        let config = self.config;
        let width = match config.layer_count() {
            LARGEST_GEMMA_LAYERS => config.width() / config.heads(),
            _ => config.head_width(),
        };
        (f64::from(config.score_scale()) * (width as f64).sqrt()) as f32
    }

    /// What divides each pair's frequency, where the metadata cannot say it.
    pub fn frequency_divisors(&self) -> Option<Vec<f32>> {
        let (positions, width) = (self.config.positions(0), self.config.head_width());
        let pairs = zip(positions.unscaled_frequencies(width), positions.frequencies(width));
        let divisors = pairs.map(|(unscaled, scaled)| unscaled / scaled);
        matches!(positions.scaling(), RotaryScaling::Llama3 { .. }).then(|| divisors.collect())
    }

    /// A window that llama.cpp would ignore, and that therefore limits the context.
    pub fn lost_window(&self) -> Option<usize> {
        let window = self.layers().filter_map(|layer| self.config.window(layer)).min();
        window.filter(|&window| !self.is_gemma() && window < self.config.max_length())
    }

    pub fn describe(&self, metadata: &mut Metadata) {
        let (config, key) = (self.config, |key: &str| format!("{}.{key}", self.name));
        let mut sizes = vec![
            ("vocab_size", config.vocabulary_size()),
            ("context_length", self.lost_window().unwrap_or(config.max_length())),
            ("embedding_length", config.width()),
            ("feed_forward_length", config.inner_width()),
            ("block_count", config.layer_count()),
            ("attention.head_count", config.heads()),
            ("attention.head_count_kv", config.key_value_heads()),
            ("attention.key_length", config.head_width()),
            ("attention.value_length", config.head_width()),
            ("rope.dimension_count", config.head_width()),
        ];
        let positions = config.positions(self.main_layer());
        let mut numbers = vec![
            ("attention.layer_norm_rms_epsilon", f64::from(config.epsilon())),
            ("rope.freq_base", positions.base()),
        ];
        if let Some((period, window)) = self.window_period.zip(config.window(0)) {
            sizes.push(("attention.sliding_window", window));
            sizes.push(("attention.sliding_window_pattern", period));
            numbers.push(("rope.freq_base_swa", config.positions(0).base()));
        }
        match positions.scaling() {
            RotaryScaling::Linear { factor } => {
                metadata.add(&key("rope.scaling.type"), "linear");
                numbers.push(("rope.scaling.factor", factor));
            }
            RotaryScaling::Yarn { factor, original_length, .. } => {
                metadata.add(&key("rope.scaling.type"), "yarn");
                numbers.push(("rope.scaling.factor", factor));
                sizes.push(("rope.scaling.original_context_length", original_length as usize));
            }
            RotaryScaling::None | RotaryScaling::Llama3 { .. } => {}
        }
        sizes.into_iter().for_each(|(name, size)| metadata.add(&key(name), size as u32));
        numbers.into_iter().for_each(|(name, number)| metadata.add(&key(name), number as f32));
    }

    fn layers(&self) -> std::ops::Range<usize> {
        0..self.config.layer_count()
    }

    /// A layer with the positions that the metadata describes: one without a window, if any.
    fn main_layer(&self) -> usize {
        self.layers().find(|&layer| self.config.window(layer).is_none()).unwrap_or(0)
    }

    fn period_of_windows(&self) -> Result<Option<usize>, String> {
        let is_full = |layer: usize| self.config.window(layer).is_none();
        let period = self.layers().position(is_full).unwrap_or(self.config.layer_count()) + 1;
        match self.layers().all(|layer| is_full(layer) == (layer + 1).is_multiple_of(period)) {
            true => Ok((period > 1).then_some(period)),
            false => Err("its `layer_types` do not repeat with one full layer at the end".into()),
        }
    }

    fn check_positions(&self) -> Result<(), String> {
        let is_scaled = |scaling| !matches!(scaling, RotaryScaling::None);
        if self.window_period.is_some() && is_scaled(self.config.positions(0).scaling()) {
            return Err("llama.cpp does not scale the positions of `sliding_attention`".into());
        }
        let positions = self.config.positions(self.main_layer());
        match positions.scaling() {
            RotaryScaling::Llama3 { .. } if self.name != "llama" => {
                Err(format!("llama.cpp's `{}` has no rope scaling `llama3`", self.name))
            }
            RotaryScaling::Yarn { factor, beta_fast, beta_slow, truncates, .. } => {
                let has_usual_factor =
                    (positions.attention_factor() - (0.1 * factor.ln() + 1.0)).abs() < 1e-6;
                let is_usual =
                    (beta_fast, beta_slow, truncates) == (32.0, 1.0, true) && has_usual_factor;
                (is_usual && !self.is_gemma()).then_some(()).ok_or_else(|| {
                    "llama.cpp computes the rope scaling `yarn` only with its default options, and \
                     not for Gemma"
                        .into()
                })
            }
            _ => Ok(()),
        }
    }
}
