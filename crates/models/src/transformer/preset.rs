//! How to train a Transformer of each usual size.

use std::str::FromStr;

use tealight_core::{Error, Result};

use super::TransformerConfig;

/// One of [`TransformerConfig`]'s sizes, with matching hyperparameters for Adam. Parses from
/// `tiny`, `small`, `base` or `big`.
#[derive(Clone, Copy, Debug)]
pub struct TransformerPreset {
    name: &'static str,
    sizes: fn(usize) -> TransformerConfig,
    vocabulary: usize,
    batch_tokens: usize,
    learning_rate: f64,
    warm_up: usize,
    dropout: f32,
}

/// Wider models need smaller steps and a longer warm-up, and are for more data.
#[rustfmt::skip]
impl TransformerPreset {
    /// For [`TransformerConfig::tiny`].
    pub const TINY: Self = Self {
        name: "tiny", sizes: TransformerConfig::tiny,
        vocabulary: 4_000, batch_tokens: 1024, learning_rate: 2e-3, warm_up: 1000, dropout: 0.1,
    };
    /// For [`TransformerConfig::small`].
    pub const SMALL: Self = Self {
        name: "small", sizes: TransformerConfig::small,
        vocabulary: 16_000, batch_tokens: 4096, learning_rate: 1e-3, warm_up: 2000, dropout: 0.1,
    };
    /// For [`TransformerConfig::base`].
    pub const BASE: Self = Self {
        name: "base", sizes: TransformerConfig::base,
        vocabulary: 32_000, batch_tokens: 4096, learning_rate: 5e-4, warm_up: 4000, dropout: 0.1,
    };
    /// For [`TransformerConfig::big`].
    pub const BIG: Self = Self {
        name: "big", sizes: TransformerConfig::big,
        vocabulary: 32_000, batch_tokens: 8192, learning_rate: 3e-4, warm_up: 8000, dropout: 0.2,
    };
}

impl TransformerPreset {
    const ALL: [Self; 4] = [Self::TINY, Self::SMALL, Self::BASE, Self::BIG];

    /// The first preset that is at least as wide as `config`, or else the widest.
    pub fn nearest(config: &TransformerConfig) -> Self {
        let is_wide_enough = |preset: &Self| preset.config(1).width >= config.width;
        Self::ALL.into_iter().find(is_wide_enough).unwrap_or(Self::BIG)
    }

    /// The model's sizes and its dropout.
    pub fn config(&self, vocabulary: usize) -> TransformerConfig {
        (self.sizes)(vocabulary).with_dropout(self.dropout)
    }

    /// The number of subwords to learn.
    pub fn vocabulary_size(&self) -> usize {
        self.vocabulary
    }

    /// The tokens in each update.
    pub fn batch_tokens(&self) -> usize {
        self.batch_tokens
    }

    /// The peak of the learning rate, after which it falls as an inverse square root.
    pub fn learning_rate(&self) -> f64 {
        self.learning_rate
    }

    /// The number of warm-up steps.
    pub fn warm_up(&self) -> usize {
        self.warm_up
    }
}

impl PartialEq for TransformerPreset {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl FromStr for TransformerPreset {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|preset| preset.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::setting("the preset", name, "tiny, small, base or big"))
    }
}
