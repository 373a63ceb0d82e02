use std::any::TypeId;
use std::slice;
use std::sync::Arc;

use tealight_core::internal::{GroupCheck, in_groups};
use tealight_core::{Result, Tensor};

use crate::{BatchStatistics, Block, Layer, Module, Parts};

/// Layers that run one after another, named `0`, `1`, .. as in PyTorch.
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
    groups: GroupCheck,
}

impl Sequential {
    /// An empty model.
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

    /// The group size, if the plan runs every layer in the same groups and recomputes none. Each
    /// group can then pass through all layers, with no intermediate output for the whole batch.
    fn planned_group_size(&self) -> Option<usize> {
        let first = self.layers.first()?.planned();
        let examples = first.examples_at_a_time.filter(|_| !first.is_recomputed)?;
        self.layers.iter().all(|layer| layer.planned() == first).then_some(examples)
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
        let chain = |input: &Tensor| {
            self.layers.iter().try_fold(input.clone(), |input, layer| layer.forward(&input))
        };
        let Some(examples) = self.planned_group_size() else { return chain(input) };
        let (inputs, chain) =
            (slice::from_ref(input), |inputs: &[Tensor]| Ok(vec![chain(&inputs[0])?]));
        let computation = (TypeId::of::<Self>(), BatchStatistics::WholeBatch.count_in(self));
        let mut outputs = match self.groups.mixing(computation, examples, inputs, &chain)? {
            Some(_) => chain(inputs)?,
            None => in_groups(examples, inputs, chain)?,
        };
        Ok(outputs.swap_remove(0))
    }
}
