use std::sync::Arc;

use tealight_core::{Result, Tensor};

use crate::{Block, Layer, Module, Parts};

/// Layers in a row, named `0`, `1`, .. as in PyTorch.
///
/// ```
/// # use tealight_core::{Activation, Tensor};
/// # use tealight_nn::{Dense, Layer, Sequential};
/// let model = Sequential::new().add(Dense::new(4, 8).activation(Activation::Relu)).add(Dense::new(8, 2));
/// assert_eq!(model.forward(&Tensor::new([0.5; 12], [3, 4])?)?.shape(), [3, 2]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Default)]
pub struct Sequential {
    layers: Vec<Block<dyn Layer>>,
}

impl Sequential {
    /// No layers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a layer.
    #[must_use]
    #[expect(clippy::should_implement_trait, reason = "Keras's name, and no arithmetic")]
    pub fn add(mut self, layer: impl Layer) -> Self {
        self.layers.push(Block::shared(Arc::new(layer)));
        self
    }

    /// The layers, in order.
    pub fn layers(&self) -> &[Block<dyn Layer>] {
        &self.layers
    }
}

impl Module for Sequential {
    fn visit(&self, parts: &mut Parts) {
        for (index, layer) in self.layers.iter().enumerate() {
            parts.add(&index.to_string(), layer);
        }
    }
}

impl Layer for Sequential {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.layers.iter().try_fold(input.clone(), |input, layer| layer.forward(&input))
    }
}
