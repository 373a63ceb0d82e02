use tealight_core::internal::{LayerIdentity, Statistics};
use tealight_core::{Parameter, Result, Tensor};

use super::fused::{Affine, FusedNorm, Norm};
use crate::{Layer, Module, Parts};

/// Normalises groups of channels within each example, with a learnt scale and shift for each
/// channel: `[examples, channels, ..]` to the same.
///
/// It mixes no examples, so batches can be split anywhere. The statistics are float32 under every
/// precision.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_nn::{GroupNorm, Layer};
/// let norm = GroupNorm::new(2, 4).epsilon(1e-12);
/// let output = norm.forward(&Tensor::new([3.0, 7.0, 9.0, 1.0], [1, 4])?)?;
/// assert_eq!(output.to_vec()?, [-1.0, 1.0, 1.0, -1.0]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct GroupNorm {
    affine: Affine,
    groups: usize,
}

impl GroupNorm {
    /// `groups` must divide `channels`. The weight starts at one and the bias at zero.
    pub fn new(groups: usize, channels: usize) -> Self {
        Self { affine: Affine::new(channels, LayerIdentity::new("GroupNorm")), groups }
    }

    /// What is added to the variance. Default: 1e-5, as in PyTorch; Keras has 1e-3.
    #[must_use]
    pub fn epsilon(mut self, epsilon: f32) -> Self {
        self.affine.epsilon = epsilon;
        self
    }

    /// This layer with a convolution before it, or a residual, an activation or pooling after it.
    pub fn fused(&self) -> FusedNorm<'_> {
        FusedNorm::new(self)
    }

    /// `[channels]`.
    pub fn weight(&self) -> &Parameter {
        &self.affine.weight
    }

    /// `[channels]`.
    pub fn bias(&self) -> &Parameter {
        &self.affine.bias
    }
}

impl Norm for GroupNorm {
    fn affine(&self) -> &Affine {
        &self.affine
    }

    fn current_statistics(&self) -> Result<Statistics<'_>> {
        Ok(Statistics::ChannelGroups(self.groups))
    }
}

impl Module for GroupNorm {
    fn visit(&self, parts: &mut Parts) {
        parts.describe(format!("{} in {} groups", self.weight().element_count(), self.groups));
        self.affine.add_to(parts);
    }
}

impl Layer for GroupNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.fused().forward(input.clone())
    }
}
