use tealight_core::{Initializer, Parameter, Precision, Result, Site, Tensor};

use crate::{Embedding, Layer, Module, Parts};

/// The last layer of a classifier or a language model: `[.., inputs]` to logits `[.., classes]`,
/// in float32 under every precision.
///
/// [`Tensor::cross_entropy`] works through these logits in tiles, so they are built whole only if
/// something else reads them. The weight starts Glorot-uniform and the bias at zero, as in Keras.
pub struct SoftmaxHead {
    weight: Parameter,
    bias: Parameter,
    site: Site,
}

impl SoftmaxHead {
    /// A head with weights of its own.
    pub fn new(inputs: usize, classes: usize) -> Self {
        Self::with_weight(Parameter::new([classes, inputs], Initializer::GlorotUniform))
    }

    /// A head that shares the embedding's table, and so its device.
    pub fn tied_to(embedding: &Embedding) -> Self {
        Self::with_weight(embedding.weight().clone())
    }

    fn with_weight(weight: Parameter) -> Self {
        let bias = Parameter::new([weight.shape()[0]], Initializer::ZEROS);
        Self { weight, bias, site: Site::new("SoftmaxHead") }
    }

    /// `[classes, inputs]`.
    pub fn weight(&self) -> &Parameter {
        &self.weight
    }

    /// `[classes]`.
    pub fn bias(&self) -> &Parameter {
        &self.bias
    }
}

impl Module for SoftmaxHead {
    fn visit(&self, parts: &mut Parts) {
        parts.describe(format!("{} → {}", self.weight.shape()[1], self.weight.shape()[0]));
        parts.restrict(None, Some(Precision::F32));
        parts.add_site(&self.site);
        parts.add("weight", &self.weight);
        parts.add("bias", &self.bias);
    }
}

impl Layer for SoftmaxHead {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.site.enter();
        input.logits(&self.weight.tensor(), Some(&self.bias.tensor()))
    }
}
