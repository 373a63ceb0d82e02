use tealight_core::internal::LayerIdentity;
use tealight_core::{Error, Initializer, Parameter, Result, Tensor};

use crate::{Embedding, Layer, Module, Parts};

/// The last layer of a classifier or a language model: `[.., inputs]` to logits `[.., classes]`,
/// in float32 under a 16-bit precision too, unless it is [`mixed`](Self::mixed).
///
/// [`Tensor::cross_entropy`] computes the logits in tiles, so they are built whole only if
/// something else reads them. The weight starts Glorot-uniform and the bias at zero, as in Keras.
pub struct SoftmaxHead {
    weight: Parameter,
    bias: Option<Parameter>,
    is_mixed: bool,
    skips_ignored: bool,
    identity: LayerIdentity,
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
        Self {
            weight,
            bias: Some(bias),
            is_mixed: false,
            skips_ignored: false,
            identity: LayerIdentity::new("SoftmaxHead"),
        }
    }

    /// Starts the bias at the logarithm of each class's frequency, with one added to each count.
    /// The untrained head then predicts those frequencies. Count only the training data, or the
    /// validation labels leak into the model.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// # use tealight_nn::{Layer, SoftmaxHead};
    /// let head = SoftmaxHead::new(1, 2).with_label_counts(&[2, 0])?;
    /// let shares = head.forward(&Tensor::new([0.0], [1, 1])?)?.softmax(1)?.to_vec()?;
    /// assert!((shares[0] - 0.75).abs() < 1e-6);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn with_label_counts(self, counts: &[u64]) -> Result<Self> {
        let classes = self.weight.shape()[0];
        if counts.len() != classes {
            let expected = format!("{classes}, one for each of the head's classes");
            return Err(Error::setting("the number of label counts", counts.len(), expected));
        }
        let smoothed = || counts.iter().map(|&count| count as f64 + 1.0);
        let total: f64 = smoothed().sum();
        let logarithms = Vec::from_iter(smoothed().map(|count| (count / total).ln() as f32));
        let bias = Parameter::new([classes], Initializer::ZEROS);
        bias.set(&Tensor::new(logarithms, [classes])?)?;
        Ok(Self { bias: Some(bias), ..self })
    }

    /// Leaves the bias out.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Uses [16-bit inputs](Tensor::mixed_logits) under mixed precision. Default: float32.
    #[must_use]
    pub fn mixed(self) -> Self {
        Self { is_mixed: true, ..self }
    }

    /// [Leaves out](Tensor::skipping_ignored_rows) the rows whose label is ignored, which saves
    /// their arithmetic. Default: they are computed, and count for nothing.
    #[must_use]
    pub fn skip_ignored_rows(self) -> Self {
        Self { skips_ignored: true, ..self }
    }

    /// `[classes, inputs]`.
    pub fn weight(&self) -> &Parameter {
        &self.weight
    }

    /// `[classes]`.
    pub fn bias(&self) -> Option<&Parameter> {
        self.bias.as_ref()
    }
}

impl Module for SoftmaxHead {
    fn visit(&self, parts: &mut Parts) {
        parts.describe(format!("{} → {}", self.weight.shape()[1], self.weight.shape()[0]));
        if !self.is_mixed {
            parts.avoid_16_bits();
        }
        parts.add_site(&self.identity);
        parts.add("weight", &self.weight);
        parts.add("bias", &self.bias);
    }
}

impl Layer for SoftmaxHead {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        let logits = if self.is_mixed { Tensor::mixed_logits } else { Tensor::logits };
        let bias = self.bias().map(Parameter::tensor);
        let logits = logits(input, &self.weight.tensor(), bias.as_ref())?;
        if self.skips_ignored { logits.skipping_ignored_rows() } else { Ok(logits) }
    }
}
