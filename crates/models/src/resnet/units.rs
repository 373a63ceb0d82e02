//! A ResNet's two kinds of block.

use tealight_core::{Activation, Initializer, Result, Tensor};
use tealight_nn::{BatchNorm, Conv2d, FusedNorm, Layer, MaxPool2d, Module, Parts};

use super::config::{ResNetConfig, Stage};

/// A convolution and its batch norm, which run as one op.
struct NormalisedConv {
    convolution: Conv2d,
    norm: BatchNorm,
}

impl NormalisedConv {
    /// Padded so that only the stride shrinks the image, with He's initial values by fan-out.
    fn new([inputs, outputs]: [usize; 2], side: usize, stride: usize, groups: usize) -> Self {
        let deviation = (2.0 / (outputs * side * side) as f32).sqrt();
        let convolution = Conv2d::new(inputs, outputs, side)
            .stride(stride)
            .padding(side / 2)
            .groups(groups)
            .without_bias()
            .initializer(Initializer::Normal(0.0, deviation));
        Self { convolution, norm: BatchNorm::new(outputs) }
    }

    fn fused(&self) -> FusedNorm<'_> {
        self.norm.fused().after(&self.convolution)
    }

    fn add_to(&self, parts: &mut Parts, [convolution, norm]: [&str; 2]) {
        parts.add(convolution, &self.convolution);
        parts.add(norm, &self.norm);
    }
}

/// Shrinks an image to a quarter of its height and width.
pub(super) struct Stem {
    layer: NormalisedConv,
    activation: Activation,
    pool: MaxPool2d,
}

impl Stem {
    pub fn new(config: &ResNetConfig) -> Self {
        Self {
            layer: NormalisedConv::new([config.input_channels, config.stem_channels], 7, 2, 1),
            activation: config.activation,
            pool: MaxPool2d::new(3).stride(2).padding(1),
        }
    }
}

impl Module for Stem {
    fn visit(&self, parts: &mut Parts) {
        self.layer.add_to(parts, ["convolution", "norm"]);
        parts.add("pool", &self.pool);
    }
}

impl Layer for Stem {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        self.layer.fused().activation(self.activation).max_pool(&self.pool).forward(images.clone())
    }
}

/// Two convolutions, or a bottleneck's three, whose result is added to the input.
pub(super) struct ResidualUnit {
    inner: Vec<NormalisedConv>,
    last: NormalisedConv,
    /// Gives the input the result's shape, if it has another.
    shortcut: Option<NormalisedConv>,
    activation: Activation,
}

impl ResidualUnit {
    pub fn new(config: &ResNetConfig, stage: &Stage, inputs: usize, stride: usize) -> Self {
        let (layer, outputs) = (NormalisedConv::new, stage.channels);
        let (inner, last) = match stage.bottleneck_channels {
            None => (vec![layer([inputs, outputs], 3, stride, 1)], layer([outputs; 2], 3, 1, 1)),
            Some(middle) => {
                let [first, second] = if config.strides_first { [stride, 1] } else { [1, stride] };
                let inner = vec![
                    layer([inputs, middle], 1, first, 1),
                    layer([middle; 2], 3, second, config.groups),
                ];
                (inner, layer([middle, outputs], 1, 1, 1))
            }
        };
        let shortcut =
            (inputs != outputs || stride != 1).then(|| layer([inputs, outputs], 1, stride, 1));
        Self { inner, last, shortcut, activation: config.activation }
    }
}

impl Module for ResidualUnit {
    fn visit(&self, parts: &mut Parts) {
        for (index, layer) in self.inner.iter().chain([&self.last]).enumerate() {
            layer.add_to(parts, [&format!("convolution.{index}"), &format!("norm.{index}")]);
        }
        if let Some(layer) = &self.shortcut {
            layer.add_to(parts, ["shortcut_convolution", "shortcut_norm"]);
        }
    }
}

impl Layer for ResidualUnit {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let shortcut = match &self.shortcut {
            Some(layer) => layer.fused().forward(input.clone())?,
            None => input.clone(),
        };
        let hidden = self.inner.iter().try_fold(input.clone(), |hidden, layer| {
            layer.fused().activation(Activation::Relu).forward(hidden)
        })?;
        self.last.fused().residual(&shortcut).activation(self.activation).forward(hidden)
    }
}
