//! What both norms share, and their fusion with the layers around them.

use std::fmt;

use tealight_core::internal::{ChannelNorm, LayerIdentity, Statistics};
use tealight_core::{Activation, Initializer, Parameter, Result, Tensor};

use crate::Parts;

/// All of a norm but its statistics.
pub(super) struct Affine {
    pub weight: Parameter,
    pub bias: Parameter,
    pub epsilon: f32,
    identity: LayerIdentity,
}

impl Affine {
    pub fn new(channels: usize, identity: LayerIdentity) -> Self {
        let weight = Parameter::new([channels], Initializer::Constant(1.0));
        Self {
            weight,
            bias: Parameter::new([channels], Initializer::ZEROS),
            epsilon: 1e-5,
            identity,
        }
    }

    pub fn add_to(&self, parts: &mut Parts) {
        parts.add_site(&self.identity);
        parts.add("weight", &self.weight);
        parts.add("bias", &self.bias);
    }
}

pub(super) trait Norm: Sync {
    fn affine(&self) -> &Affine;

    /// The statistics for the running pass.
    fn current_statistics(&self) -> Result<Statistics<'_>>;
}

/// A norm and the layers around it, in fewer passes and less memory than one after another. The
/// order is convolution, norm, residual, activation, pooling. All but the norm are optional.
///
/// The layers stay fields of your own struct, and so keep their names.
#[must_use = "call `forward`"]
pub struct FusedNorm<'a> {
    norm: &'a dyn Norm,
    residual: Option<&'a Tensor>,
    activation: Option<Activation>,
}

impl<'a> FusedNorm<'a> {
    pub(super) fn new(norm: &'a dyn Norm) -> Self {
        Self { norm, residual: None, activation: None }
    }

    /// Is added to the norm's result, and has its shape.
    pub fn residual(self, residual: &'a Tensor) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Default: none.
    pub fn activation(self, activation: impl Into<Option<Activation>>) -> Self {
        Self { activation: activation.into(), ..self }
    }

    /// Takes the input by value, to free or overwrite it as soon as it can. Pass a clone to keep it.
    pub fn forward(self, input: Tensor) -> Result<Tensor> {
        let Affine { weight, bias, epsilon, identity } = self.norm.affine();
        let _layer = identity.enter();
        let norm = ChannelNorm {
            statistics: self.norm.current_statistics()?,
            weight: weight.tensor(),
            bias: bias.tensor(),
            epsilon: *epsilon,
            residual: self.residual,
            activation: self.activation,
        };
        norm.apply(input)
    }
}

impl fmt::Debug for FusedNorm<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let norm = self.norm.affine().identity.owner();
        formatter.debug_struct("FusedNorm").field("norm", &norm).finish_non_exhaustive()
    }
}
