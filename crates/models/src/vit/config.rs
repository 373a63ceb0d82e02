//! A Vision Transformer's sizes, from the `config.json` of `transformers`.

use serde_json::{Value, json};
use tealight_core::Activation;

use crate::MAX_LAYERS;
use crate::pretrained::settings::Settings;

/// Small enough that the sizes of a weight, multiplied together, cannot overflow.
const MAX_SIDE: usize = 1 << 13;
const MAX_WIDTH: usize = 1 << 18;

#[derive(Clone, Debug)]
pub(crate) struct VitConfig {
    pub(super) channels: usize,
    /// Height and width in pixels.
    pub(super) image_size: [usize; 2],
    pub(super) patch_size: [usize; 2],
    pub width: usize,
    pub(super) layers: usize,
    pub(super) heads: usize,
    pub(super) inner: usize,
    pub(super) activation: Activation,
    pub(super) epsilon: f32,
    pub hidden_dropout: f32,
    pub attention_dropout: f32,
    /// The standard deviation of a new head's weights.
    pub initializer_range: f32,
}

impl VitConfig {
    pub const DROPOUT_KEYS: [&str; 2] = ["hidden_dropout_prob", "attention_probs_dropout_prob"];

    /// Settings that the file leaves out have the defaults of `transformers`.
    pub fn read(file: &Settings<'_>) -> Result<Self, String> {
        let mut config = Self {
            channels: 3,
            image_size: sides(file, "image_size", 224)?,
            patch_size: sides(file, "patch_size", 16)?,
            width: 768,
            layers: 12,
            heads: 12,
            inner: 3072,
            activation: file.activation("hidden_act")?.unwrap_or(Activation::Gelu),
            epsilon: 1e-12,
            hidden_dropout: 0.0,
            attention_dropout: 0.0,
            initializer_range: 0.02,
        };
        file.size("num_channels", &mut config.channels, MAX_SIDE)?;
        file.size("hidden_size", &mut config.width, MAX_WIDTH)?;
        file.size("num_hidden_layers", &mut config.layers, MAX_LAYERS)?;
        file.size("num_attention_heads", &mut config.heads, MAX_WIDTH)?;
        file.size("intermediate_size", &mut config.inner, MAX_WIDTH)?;
        file.fraction("layer_norm_eps", &mut config.epsilon)?;
        file.fraction(Self::DROPOUT_KEYS[0], &mut config.hidden_dropout)?;
        file.fraction(Self::DROPOUT_KEYS[1], &mut config.attention_dropout)?;
        file.fraction("initializer_range", &mut config.initializer_range)?;
        let Self { width, heads, image_size, patch_size, .. } = config;
        if !width.is_multiple_of(heads) {
            return Err(format!("a width of {width} cannot be shared among {heads} heads"));
        }
        if config.grid().contains(&0) {
            return Err(format!("an image of {image_size:?} holds no patch of {patch_size:?}"));
        }
        file.choice("head_dim", [(json!(width / heads), ())])?;
        file.choice("qkv_bias", [(json!(true), ())])?;
        file.choice("pruned_heads", [(json!({}), ())])?;
        Ok(config)
    }

    /// The rows and columns of patches.
    pub(super) fn grid(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.image_size[axis] / self.patch_size[axis])
    }
}

/// One number for a square, or a height and a width.
fn sides(file: &Settings<'_>, key: &str, usual: usize) -> Result<[usize; 2], String> {
    let mut sides = vec![usual];
    match file.get(key) {
        Some(Value::Array(_)) => file.sizes(key, &mut sides, [2, MAX_SIDE])?,
        _ => file.size(key, &mut sides[0], MAX_SIDE)?,
    }
    Ok([sides[0], sides[sides.len() - 1]])
}
