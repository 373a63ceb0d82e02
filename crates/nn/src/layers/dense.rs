use tealight_core::{Activation, Initializer, Parameter, Result, Site, Tensor};

use crate::{Layer, Module, Parts};

/// `activation(input × weightᵀ + bias)`: `[.., inputs]` to `[.., outputs]`.
///
/// The weight starts Glorot-uniform and the bias at zero, as in Keras.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_nn::{Dense, Layer};
/// let dense = Dense::new(2, 1);
/// dense.weight().set(&Tensor::new([10.0, 1.0], [1, 2])?)?;
/// assert_eq!(dense.forward(&Tensor::new([3.0, 4.0], [1, 2])?)?.to_vec()?, [34.0]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct Dense {
    weight: Parameter,
    bias: Option<Parameter>,
    activation: Option<Activation>,
    site: Site,
}

impl Dense {
    /// A layer with a bias and no activation.
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self {
            weight: Parameter::new([outputs, inputs], Initializer::GlorotUniform),
            bias: Some(Parameter::new([outputs], Initializer::ZEROS)),
            activation: None,
            site: Site::new("Dense"),
        }
    }

    /// Default: none.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Leaves the bias out.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// `[outputs, inputs]`.
    pub fn weight(&self) -> &Parameter {
        &self.weight
    }

    /// `[outputs]`.
    pub fn bias(&self) -> Option<&Parameter> {
        self.bias.as_ref()
    }
}

impl Module for Dense {
    fn visit(&self, parts: &mut Parts) {
        let activation =
            self.activation.map(|activation| format!(", {activation:?}").to_lowercase());
        let shape = self.weight.shape();
        parts.describe(format!("{} → {}{}", shape[1], shape[0], activation.unwrap_or_default()));
        parts.add_site(&self.site);
        parts.add("weight", &self.weight);
        parts.add("bias", &self.bias);
    }
}

impl Layer for Dense {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.site.enter();
        input.linear(
            &self.weight.tensor(),
            self.bias.as_ref().map(Parameter::tensor).as_ref(),
            self.activation,
        )
    }
}
