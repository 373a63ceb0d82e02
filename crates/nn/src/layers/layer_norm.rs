use tealight_core::internal::{Epilogue, LayerIdentity};
use tealight_core::{Initializer, Parameter, Result, Tensor};

use super::dense::Branch;
use crate::{Layer, Module, Parts};

/// Normalises the last dimension, with a learnt scale and shift: `[.., width]` to `[.., width]`.
///
/// The statistics are float32 under every precision.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_nn::{Layer, LayerNorm};
/// let norm = LayerNorm::new(2).epsilon(1e-12);
/// assert_eq!(norm.forward(&Tensor::new([3.0, 7.0], [1, 2])?)?.to_vec()?, [-1.0, 1.0]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct LayerNorm {
    weight: Parameter,
    bias: Parameter,
    epsilon: f32,
    identity: LayerIdentity,
}

impl LayerNorm {
    /// The weight starts at one and the bias at zero.
    pub fn new(width: usize) -> Self {
        Self {
            weight: Parameter::new([width], Initializer::Constant(1.0)),
            bias: Parameter::new([width], Initializer::ZEROS),
            epsilon: 1e-5,
            identity: LayerIdentity::new("LayerNorm"),
        }
    }

    /// What is added to the variance. Default: 1e-5, as in PyTorch; Keras has 1e-3.
    #[must_use]
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// `[width]`.
    pub fn weight(&self) -> &Parameter {
        &self.weight
    }

    /// `[width]`.
    pub fn bias(&self) -> &Parameter {
        &self.bias
    }

    /// Normalises `branch.dropout(dropout) + residual`, in one pass.
    pub fn forward_sum(&self, branch: &Tensor, dropout: f32, residual: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        let (weight, bias) = (self.weight.tensor(), self.bias.tensor());
        branch.add_layer_norm(dropout, residual, &weight, &bias, self.epsilon)
    }
}

impl Module for LayerNorm {
    fn visit(&self, parts: &mut Parts) {
        parts.describe(self.weight.element_count().to_string());
        parts.add_site(&self.identity);
        parts.add("weight", &self.weight);
        parts.add("bias", &self.bias);
    }
}

impl Layer for LayerNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        input.layer_norm(&self.weight.tensor(), &self.bias.tensor(), self.epsilon)
    }
}

/// The residual connection and the norm around one branch of a Transformer block.
#[derive(Clone, Copy, Default)]
pub(super) struct Residual {
    pub is_pre_norm: bool,
    /// The dropout probability of the branch's output.
    pub dropout: f32,
}

impl Residual {
    pub fn apply(
        self,
        norm: &LayerNorm,
        input: &Tensor,
        branch: impl FnOnce(&Tensor) -> Result<Branch>,
    ) -> Result<Tensor> {
        let Branch { product, bias } =
            if self.is_pre_norm { branch(&norm.forward(input)?) } else { branch(input) }?;
        let (bias, dropout, residual) = (bias.as_ref(), self.dropout, Some(input));
        let epilogue = Epilogue { bias, activation: None, dropout, residual };
        if self.is_pre_norm {
            return epilogue.apply(product);
        }
        let _layer = norm.identity.enter();
        let (weight, bias) = (norm.weight.tensor(), norm.bias.tensor());
        epilogue.apply_and_normalize(product, &weight, &bias, norm.epsilon)
    }
}
