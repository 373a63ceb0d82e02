use tealight_core::internal::{LayerIdentity, ParameterExt};
use tealight_core::{Device, Initializer, Parameter, Result, Tensor};

use crate::{Block, Layer, Module, Parts};

/// A learnt vector for each id: ids `[..]` to `[.., width]`.
///
/// The gradient is sparse: it has only the rows that a batch used. The table starts uniform within
/// ±0.05, as in Keras.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_nn::{Embedding, Layer};
/// let embedding = Embedding::new(3, 2);
/// embedding.weight().set(&Tensor::new([0.0, 0.1, 1.0, 1.1, 2.0, 2.1], [3, 2])?)?;
/// assert_eq!(embedding.forward(&Tensor::ids([2, 0], [2])?)?.to_vec()?, [2.0, 2.1, 0.0, 0.1]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct Embedding {
    weight: Parameter,
    identity: LayerIdentity,
}

impl Embedding {
    /// A table for the ids below `vocabulary`.
    pub fn new(vocabulary: usize, width: usize) -> Self {
        Self::with_initializer(vocabulary, width, Initializer::Uniform(-0.05, 0.05))
    }

    fn with_initializer(vocabulary: usize, width: usize, initializer: Initializer) -> Self {
        let weight = Parameter::new([vocabulary, width], initializer);
        weight.mark_as_table();
        Self { weight, identity: LayerIdentity::new("Embedding") }
    }

    /// The table's initial values. Default: uniform within ±0.05.
    #[must_use]
    pub fn initializer(self, initializer: Initializer) -> Self {
        let shape = self.weight.shape();
        Self::with_initializer(shape[0], shape[1], initializer).row_wise(self.weight.is_row_wise())
    }

    /// Whether an update changes only the batch's rows, as PyTorch's `SparseAdam` does. This is
    /// much faster for a large vocabulary, but gives different results: momentum does not move the
    /// other rows. Default: `false`.
    #[must_use]
    pub fn row_wise(self, is_row_wise: bool) -> Self {
        self.weight.set_row_wise(is_row_wise);
        self
    }

    /// `[vocabulary, width]`.
    pub fn weight(&self) -> &Parameter {
        &self.weight
    }
}

impl Module for Embedding {
    fn visit(&self, parts: &mut Parts) {
        let update = if self.weight.is_row_wise() { ", row-wise" } else { "" };
        parts.describe(format!("{} → {}{update}", self.weight.shape()[0], self.weight.shape()[1]));
        parts.add_site(&self.identity);
        parts.add("weight", &self.weight);
    }
}

impl Layer for Embedding {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        self.weight.tensor().look_up(ids)
    }
}

/// An [`Embedding`] that is pinned to the CPU and updated [row-wise](Embedding::row_wise).
///
/// The table and its optimizer state take no GPU memory, and only a batch's rows are copied there.
pub struct CpuEmbedding(Block<Embedding>);

impl CpuEmbedding {
    /// A table for the ids below `vocabulary`.
    pub fn new(vocabulary: usize, width: usize) -> Self {
        Self(Embedding::new(vocabulary, width).row_wise(true).on(Device::cpu()))
    }

    /// The same row-wise embedding on another device.
    pub fn on(self, device: Device) -> Block<Embedding> {
        self.0.on(device)
    }

    /// `[vocabulary, width]`.
    pub fn weight(&self) -> &Parameter {
        self.0.module().weight()
    }
}

delegate_layer!(CpuEmbedding);
