use tealight_core::internal::LayerIdentity;
use tealight_core::{Initializer, Parameter, Result, Tensor};

use crate::{Layer, Module, Parts};

/// Divides the last dimension by its root mean square, and multiplies by a learnt scale:
/// `[.., width]` to `[.., width]`. The arithmetic is float32 under every precision.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_nn::{Layer, RmsNorm};
/// let norm = RmsNorm::new(2).epsilon(1e-12);
/// assert_eq!(norm.forward(&Tensor::new([4.0, -4.0], [1, 2])?)?.to_vec()?, [1.0, -1.0]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct RmsNorm {
    weight: Parameter,
    epsilon: f32,
    has_unit_offset: bool,
    identity: LayerIdentity,
}

impl RmsNorm {
    /// The scale starts at one.
    pub fn new(width: usize) -> Self {
        Self {
            weight: Parameter::new([width], Initializer::Constant(1.0)),
            epsilon: 1e-6,
            has_unit_offset: false,
            identity: LayerIdentity::new("RmsNorm"),
        }
    }

    /// What is added to the mean square. Default: 1e-6, as in Keras; PyTorch's depends on the type.
    #[must_use]
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// The scale is `1 + weight`, and the weight starts at zero, as in Gemma. Default: the scale is
    /// the weight.
    #[must_use]
    pub fn unit_offset(self) -> Self {
        let weight = Parameter::new(self.weight.shape(), Initializer::ZEROS);
        Self { weight, has_unit_offset: true, ..self }
    }

    /// `[width]`.
    pub fn weight(&self) -> &Parameter {
        &self.weight
    }

    /// Normalises each head of `[.., heads × width]` by itself.
    pub fn forward_heads(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        input.rms_norm_heads(&self.scale()?, self.epsilon)
    }

    fn scale(&self) -> Result<Tensor> {
        let weight = self.weight.tensor();
        if self.has_unit_offset { weight.affine(1.0, 1.0) } else { Ok(weight) }
    }
}

impl Module for RmsNorm {
    fn visit(&self, parts: &mut Parts) {
        let offset = if self.has_unit_offset { ", 1 + weight" } else { "" };
        parts.describe(format!("{}{offset}", self.weight.element_count()));
        parts.add_site(&self.identity);
        parts.add("weight", &self.weight);
    }
}

impl Layer for RmsNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        input.rms_norm(&self.scale()?, self.epsilon)
    }
}
