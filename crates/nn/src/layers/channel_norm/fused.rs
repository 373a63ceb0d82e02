//! What both norms share, and their fusion with the layers around them.

use std::fmt;

use tealight_core::internal::{ChannelNorm, LayerIdentity, Statistics};
use tealight_core::{Activation, Initializer, Parameter, Result, Tensor};

use crate::layers::convolution::Conv2d;
use crate::layers::pooling::MaxPool2d;
use crate::{Layer, Parts};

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
///
/// ```
/// # use tealight_core::{Activation, Pass, Tensor};
/// # use tealight_nn::{BatchNorm, Conv2d, MaxPool2d};
/// let (conv, norm, pool) = (Conv2d::new(3, 8, 3), BatchNorm::new(8), MaxPool2d::new(2));
/// let stem = norm.fused().after(&conv).activation(Activation::Relu).max_pool(&pool);
/// let images = Tensor::new([0.5; 2 * 3 * 100], [2, 3, 10, 10])?;
/// assert_eq!(Pass::training(0, 0).run(|| stem.forward(images))?.shape(), [2, 8, 4, 4]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[must_use = "call `forward`"]
pub struct FusedNorm<'a> {
    norm: &'a dyn Norm,
    residual: Option<&'a Tensor>,
    activation: Option<Activation>,
    conv: Option<&'a Conv2d>,
    pool: Option<&'a MaxPool2d>,
}

impl<'a> FusedNorm<'a> {
    pub(super) fn new(norm: &'a dyn Norm) -> Self {
        Self { norm, residual: None, activation: None, conv: None, pool: None }
    }

    /// Runs first, and the norm takes its output.
    pub fn after(self, conv: &'a Conv2d) -> Self {
        Self { conv: Some(conv), ..self }
    }

    /// Is added to the norm's result, and has its shape.
    pub fn residual(self, residual: &'a Tensor) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Default: none.
    pub fn activation(self, activation: impl Into<Option<Activation>>) -> Self {
        Self { activation: activation.into(), ..self }
    }

    /// Runs last. With a convolution and a ReLU or no activation, and no residual, the convolution's
    /// output never exists whole: it is made a few examples at a time, and again in the backward pass.
    pub fn max_pool(self, pool: &'a MaxPool2d) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// Takes the input by value, to free or overwrite it as soon as it can. Pass a clone to keep it.
    pub fn forward(self, mut input: Tensor) -> Result<Tensor> {
        if let Some((conv, pool)) = self.conv.zip(self.pool) {
            let (conv, pool) = (conv.operands()?, pool.options());
            if let Some(output) = self.as_op(|norm| norm.apply_between(&input, &conv, pool))? {
                return Ok(output);
            }
        }
        if let Some(conv) = self.conv {
            input = conv.forward(&input)?;
        }
        let output = self.as_op(|norm| norm.apply(input))?;
        self.pool.map_or_else(|| Ok(output.clone()), |pool| pool.forward(&output))
    }

    fn as_op<T>(&self, run: impl FnOnce(ChannelNorm<'_>) -> Result<T>) -> Result<T> {
        let Affine { weight, bias, epsilon, identity } = self.norm.affine();
        let _layer = identity.enter();
        run(ChannelNorm {
            statistics: self.norm.current_statistics()?,
            weight: weight.tensor(),
            bias: bias.tensor(),
            epsilon: *epsilon,
            residual: self.residual,
            activation: self.activation,
        })
    }
}

impl fmt::Debug for FusedNorm<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let norm = self.norm.affine().identity.owner();
        formatter.debug_struct("FusedNorm").field("norm", &norm).finish_non_exhaustive()
    }
}
