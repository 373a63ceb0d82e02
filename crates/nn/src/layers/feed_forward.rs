use tealight_core::internal::LayerIdentity;
use tealight_core::{Activation, Result, Tensor};

use super::dense::Branch;
use crate::{Dense, Layer, Module};

/// A Transformer's two dense layers, the same at each position: `[.., width]` to `[.., width]`.
///
/// ```
/// # use tealight_core::{Activation, Tensor};
/// # use tealight_nn::{FeedForward, Layer};
/// let layer = FeedForward::new(2, 8).activation(Activation::Relu);
/// assert_eq!(layer.forward(&Tensor::new([0.5; 6], [3, 2])?)?.shape(), [3, 2]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Module)]
pub struct FeedForward {
    expand: Dense,
    contract: Dense,
    dropout: f32,
    identity: LayerIdentity,
}

impl FeedForward {
    /// There are `inner` features between the two layers.
    pub fn new(width: usize, inner: usize) -> Self {
        Self {
            expand: Dense::new(width, inner).activation(Activation::Gelu),
            contract: Dense::new(inner, width),
            dropout: 0.0,
            identity: LayerIdentity::new("FeedForward"),
        }
    }

    /// Default: [`Activation::Gelu`].
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { expand: self.expand.activation(activation), ..self }
    }

    /// Dropout on the inner features, after the activation. Default: 0.
    #[must_use]
    pub fn dropout(self, probability: f32) -> Self {
        Self { dropout: probability, ..self }
    }

    /// `forward`, for a block's residual connection.
    pub(super) fn forward_branch(&self, input: &Tensor) -> Result<Branch> {
        let _layer = self.identity.enter();
        self.contract.forward_branch(&self.expand.forward_with_dropout(input, self.dropout)?)
    }
}

impl Layer for FeedForward {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        self.contract.forward(&self.expand.forward_with_dropout(input, self.dropout)?)
    }
}
