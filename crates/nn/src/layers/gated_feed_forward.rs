use tealight_core::internal::LayerIdentity;
use tealight_core::{Activation, Result, Tensor};

use crate::{Dense, Layer, Module, Parts};

/// A gated MLP, `down(activation(gate(x)) · up(x))`: `[.., width]` to `[.., width]`.
///
/// ```
/// # use tealight_core::{Activation, Tensor};
/// # use tealight_nn::{GatedFeedForward, Layer};
/// let geglu = GatedFeedForward::new(2, 6).activation(Activation::Gelu);
/// assert_eq!(geglu.forward(&Tensor::new([0.5; 6], [3, 2])?)?.shape(), [3, 2]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct GatedFeedForward {
    gate: Dense,
    up: Dense,
    down: Dense,
    activation: Activation,
    identity: LayerIdentity,
}

impl GatedFeedForward {
    /// The gate and the up projection each give `inner` features.
    pub fn new(width: usize, inner: usize) -> Self {
        Self {
            gate: Dense::new(width, inner).without_bias(),
            up: Dense::new(width, inner).without_bias(),
            down: Dense::new(inner, width).without_bias(),
            activation: Activation::Silu,
            identity: LayerIdentity::new("GatedFeedForward"),
        }
    }

    /// Gives all three projections a bias. Default: none has one.
    #[must_use]
    pub fn biased(self) -> Self {
        let &[inner, width] = self.gate.weight().shape() else { unreachable!("it is a matrix") };
        let (gate, up) = (Dense::new(width, inner), Dense::new(width, inner));
        Self { gate, up, down: Dense::new(inner, width), ..self }
    }

    /// Default: [`Activation::Silu`], which makes it SwiGLU.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }
}

impl Module for GatedFeedForward {
    fn visit(&self, parts: &mut Parts) {
        parts.describe(format!("{:?}", self.activation).to_lowercase());
        parts.add_site(&self.identity);
        parts.add("gate", &self.gate);
        parts.add("up", &self.up);
        parts.add("down", &self.down);
    }
}

impl Layer for GatedFeedForward {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        let inner = self.gate.forward(input)?.gated(self.activation, &self.up.forward(input)?)?;
        self.down.forward(&inner)
    }
}
