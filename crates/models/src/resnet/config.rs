//! A ResNet's sizes, from the `config.json` of `transformers` or of `timm`.

use std::iter::zip;

use serde_json::{Value, json};
use tealight_core::Activation;

use crate::MAX_LAYERS;
use crate::pretrained::settings::Settings;

/// Small enough that a product of three such sizes cannot overflow.
const MAX_CHANNELS: usize = 1 << 16;
const MAX_STAGES: usize = 16;
/// A bottleneck's output has so many times the channels of its middle.
const EXPANSION: usize = 4;

/// A name, depths, and a bottleneck's groups and their base width.
type Architecture = (&'static str, [usize; 4], Option<[usize; 2]>);

/// `timm`'s plain ResNets.
const TIMM_ARCHITECTURES: [Architecture; 15] = [
    ("resnet18", [2, 2, 2, 2], None),
    ("resnet34", [3, 4, 6, 3], None),
    ("resnet26", [2, 2, 2, 2], Some([1, 64])),
    ("resnet50", [3, 4, 6, 3], Some([1, 64])),
    ("resnet101", [3, 4, 23, 3], Some([1, 64])),
    ("resnet152", [3, 8, 36, 3], Some([1, 64])),
    ("resnet200", [3, 24, 36, 3], Some([1, 64])),
    ("wide_resnet50_2", [3, 4, 6, 3], Some([1, 128])),
    ("wide_resnet101_2", [3, 4, 23, 3], Some([1, 128])),
    ("resnext50_32x4d", [3, 4, 6, 3], Some([32, 4])),
    ("resnext101_32x4d", [3, 4, 23, 3], Some([32, 4])),
    ("resnext101_32x8d", [3, 4, 23, 3], Some([32, 8])),
    ("resnext101_32x16d", [3, 4, 23, 3], Some([32, 16])),
    ("resnext101_32x32d", [3, 4, 23, 3], Some([32, 32])),
    ("resnext101_64x4d", [3, 4, 23, 3], Some([64, 4])),
];

/// The `model_args` that change only sizes, and those that only a bottleneck has.
const TIMM_ARGUMENTS: [&str; 5] = ["in_chans", "num_classes", "global_pool", "layers", "channels"];
const BOTTLENECK_ARGUMENTS: [&str; 2] = ["cardinality", "base_width"];

#[derive(Clone, Debug)]
pub(crate) struct ResNetConfig {
    pub(super) input_channels: usize,
    pub(super) stem_channels: usize,
    pub(super) stages: Vec<Stage>,
    /// The groups of a bottleneck's middle convolution.
    pub(super) groups: usize,
    /// Whether a bottleneck's first convolution has the stride, and not its second.
    pub(super) strides_first: bool,
    /// After the stem and after each unit. Within a unit it is always ReLU.
    pub(super) activation: Activation,
}

/// Residual units of one width, of which the first may have a stride.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stage {
    pub depth: usize,
    pub channels: usize,
    pub stride: usize,
    /// The channels inside a bottleneck. `None` for a basic unit.
    pub bottleneck_channels: Option<usize>,
}

impl ResNetConfig {
    /// Settings that the file leaves out have the defaults of `transformers`.
    pub fn of_transformers(file: &Settings<'_>) -> Result<Self, String> {
        let (mut input_channels, mut stem_channels) = (3, 64);
        let (mut depths, mut widths) = (vec![3, 4, 6, 3], vec![256, 512, 1024, 2048]);
        file.size("num_channels", &mut input_channels, MAX_CHANNELS)?;
        file.size("embedding_size", &mut stem_channels, MAX_CHANNELS)?;
        file.sizes("depths", &mut depths, [MAX_STAGES, MAX_LAYERS])?;
        file.sizes("hidden_sizes", &mut widths, [MAX_STAGES, MAX_CHANNELS])?;
        if depths.len() != widths.len() {
            let (depths, widths) = (depths.len(), widths.len());
            return Err(format!("`depths` has {depths} stages, but `hidden_sizes` has {widths}"));
        }
        let kinds = [(json!("basic"), false), (json!("bottleneck"), true)];
        let is_bottleneck = file.choice("layer_type", kinds)?.unwrap_or(true);
        let strides_at_once = file.flag("downsample_in_first_stage")?.unwrap_or(false);
        let stage = |(index, (depth, channels))| Stage {
            depth,
            channels,
            stride: if index > 0 || strides_at_once { 2 } else { 1 },
            bottleneck_channels: is_bottleneck.then_some(channels / EXPANSION),
        };
        Self {
            input_channels,
            stem_channels,
            stages: zip(depths, widths).enumerate().map(stage).collect(),
            groups: 1,
            strides_first: file.flag("downsample_in_bottleneck")?.unwrap_or(false),
            activation: file.activation("hidden_act")?.unwrap_or(Activation::Relu),
        }
        .checked()
    }

    /// `arguments` are the file's `model_args`.
    pub fn of_timm(architecture: &str, arguments: &Settings<'_>) -> Result<Self, String> {
        let known = TIMM_ARCHITECTURES.into_iter().find(|(name, ..)| *name == architecture);
        let Some((_, depths, bottleneck)) = known else {
            let names = TIMM_ARCHITECTURES.map(|(name, ..)| name).join(", ");
            return Err(format!(
                "`architecture` is {architecture:?}, and of timm's models tealight builds {names}"
            ));
        };
        let is_known = |key: &str| {
            TIMM_ARGUMENTS.contains(&key)
                || (bottleneck.is_some() && BOTTLENECK_ARGUMENTS.contains(&key))
        };
        if let Some(key) = arguments.0.keys().find(|key| !is_known(key)) {
            return Err(format!("`model_args` has `{key}`, which tealight does not implement"));
        }
        let (mut input_channels, [mut groups, mut base_width]) = (3, bottleneck.unwrap_or([1, 64]));
        let (mut depths, mut widths) = (depths.to_vec(), vec![64, 128, 256, 512]);
        arguments.choice("global_pool", [(Value::from("avg"), ())])?;
        arguments.size("in_chans", &mut input_channels, MAX_CHANNELS)?;
        arguments.size("cardinality", &mut groups, MAX_CHANNELS)?;
        arguments.size("base_width", &mut base_width, MAX_CHANNELS)?;
        arguments.sizes("layers", &mut depths, [MAX_STAGES, MAX_LAYERS])?;
        arguments.sizes("channels", &mut widths, [MAX_STAGES, MAX_CHANNELS])?;
        if depths.len() != 4 || widths.len() != 4 {
            return Err("`layers` and `channels` in `model_args` must each list 4 stages".into());
        }
        let stage = |(index, (depth, width)): (usize, (usize, usize))| Stage {
            depth,
            channels: if bottleneck.is_some() { width * EXPANSION } else { width },
            stride: if index > 0 { 2 } else { 1 },
            bottleneck_channels: bottleneck.map(|_| width * base_width / 64 * groups),
        };
        Self {
            input_channels,
            stem_channels: 64,
            stages: zip(depths, widths).enumerate().map(stage).collect(),
            groups,
            strides_first: false,
            activation: Activation::Relu,
        }
        .checked()
    }

    /// The channels of the last stage.
    pub fn width(&self) -> usize {
        self.stages.last().map_or(self.stem_channels, |stage| stage.channels)
    }

    fn checked(self) -> Result<Self, String> {
        let units: usize = self.stages.iter().map(|stage| stage.depth).sum();
        if units > MAX_LAYERS {
            return Err(format!("it has {units} residual units, and the limit is {MAX_LAYERS}"));
        }
        let mut middles = self.stages.iter().filter_map(|stage| stage.bottleneck_channels);
        match middles.find(|channels| !(1..=MAX_CHANNELS).contains(channels)) {
            Some(channels) => Err(format!(
                "a bottleneck would have {channels} channels, and not from 1 to {MAX_CHANNELS}"
            )),
            None => Ok(self),
        }
    }
}
