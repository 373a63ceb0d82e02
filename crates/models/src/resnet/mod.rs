//! ResNet, ResNeXt and wide ResNet, whose parameters have the names of `timm` or of `transformers`.

mod config;
mod names;
mod units;

use std::iter::zip;

pub(crate) use config::ResNetConfig;
pub(crate) use names::Naming;
use tealight_core::{Result, Tensor};
use tealight_nn::{Block, Layer, Module, Parts};
use units::{ResidualUnit, Stem};

/// The stem and each residual unit are blocks, which the planner may recompute.
pub(crate) struct ResNet {
    stem: Block<Stem>,
    stages: Vec<Vec<Block<ResidualUnit>>>,
    naming: Naming,
}

impl ResNet {
    pub fn new(config: &ResNetConfig, naming: Naming) -> Self {
        let inputs = config.stages.iter().map(|stage| stage.channels);
        let inputs = [config.stem_channels].into_iter().chain(inputs);
        let stages = zip(inputs, &config.stages).map(|(inputs, stage)| {
            let unit = |index| match index {
                0 => ResidualUnit::new(config, stage, inputs, stage.stride),
                _ => ResidualUnit::new(config, stage, stage.channels, 1),
            };
            (0..stage.depth).map(unit).map(Block::new).collect()
        });
        Self { stem: Block::new(Stem::new(config)), stages: stages.collect(), naming }
    }

    /// The mean of each channel of the last stage, `[examples, channels]`.
    pub fn pooled(&self, images: &Tensor) -> Result<Tensor> {
        let mut units = self.stages.iter().flatten();
        let map = units.try_fold(self.stem.forward(images)?, |map, unit| unit.forward(&map))?;
        map.adaptive_avg_pool2d(1)?.flatten()
    }

    /// The output of each stage.
    pub fn feature_maps(&self, images: &Tensor) -> Result<Vec<Tensor>> {
        let (mut map, mut maps) = (self.stem.forward(images)?, Vec::new());
        for stage in &self.stages {
            map = stage.iter().try_fold(map, |map, unit| unit.forward(&map))?;
            maps.push(map.clone());
        }
        Ok(maps)
    }
}

impl Module for ResNet {
    fn visit(&self, parts: &mut Parts) {
        let (stem, layers) = self.naming.stem();
        parts.add_flattened(stem, &self.stem, layers);
        for (stage, units) in self.stages.iter().enumerate() {
            for (index, unit) in units.iter().enumerate() {
                let (path, layers) = self.naming.unit(stage, index);
                parts.add_renamed(&path, unit, layers);
            }
        }
    }
}
