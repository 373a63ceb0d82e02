use tealight_core::internal::{Epilogue, LayerIdentity};
use tealight_core::{Activation, Initializer, Parameter, Pass, Result, Tensor};

use crate::lora::AdapterSlot;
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
    /// The weight, and its [`Lora`](crate::Lora) adapter if it has one.
    slot: AdapterSlot,
    bias: Option<Parameter>,
    activation: Option<Activation>,
    identity: LayerIdentity,
}

impl Dense {
    /// A layer with a bias and no activation.
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self {
            slot: AdapterSlot::new(Parameter::new([outputs, inputs], Initializer::GlorotUniform)),
            bias: Some(Parameter::new([outputs], Initializer::ZEROS)),
            activation: None,
            identity: LayerIdentity::new("Dense"),
        }
    }

    /// Default: none.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// The weight's initial values. Default: [`Initializer::GlorotUniform`].
    #[must_use]
    pub fn initializer(self, initializer: Initializer) -> Self {
        Self { slot: AdapterSlot::new(Parameter::new(self.weight().shape(), initializer)), ..self }
    }

    /// The bias's initial values. Default: zeros.
    #[must_use]
    pub fn bias_initializer(self, initializer: Initializer) -> Self {
        Self { bias: self.bias.map(|bias| Parameter::new(bias.shape(), initializer)), ..self }
    }

    /// Leaves the bias out.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// `[outputs, inputs]`.
    pub fn weight(&self) -> &Parameter {
        self.slot.weight()
    }

    /// `[outputs]`.
    pub fn bias(&self) -> Option<&Parameter> {
        self.bias.as_ref()
    }

    /// The weight and the bias, if the layer is nothing but those.
    pub(super) fn plain_parts(&self) -> Option<[&Parameter; 2]> {
        let is_plain = self.activation.is_none() && self.slot.adapter().is_none();
        self.bias().filter(|_| is_plain).map(|bias| [self.weight(), bias])
    }

    /// `forward`, leaving the bias to the next kernel on a card.
    pub(super) fn forward_branch(&self, input: &Tensor) -> Result<Branch> {
        match self.weight().device().is_cpu() || self.activation.is_some() {
            true => self.forward(input).map(Branch::from),
            false => self.unbiased(input),
        }
    }

    /// `forward` and then dropout, with the calling layer's random stream.
    pub(super) fn forward_with_dropout(&self, input: &Tensor, dropout: f32) -> Result<Tensor> {
        if !self.weight().device().is_cpu() {
            let (Branch { product, bias }, activation) = (self.unbiased(input)?, self.activation);
            let epilogue = Epilogue { bias: bias.as_ref(), activation, dropout, residual: None };
            return epilogue.apply(product);
        }
        if self.activation != Some(Activation::Relu) || dropout == 0.0 || !Pass::is_training() {
            return self.forward(input)?.dropout(dropout);
        }
        // ReLU and dropout commute. With ReLU last, ReLU and the next layer save the same tensor.
        let dropped = self.activated(input, None)?.dropout(dropout)?;
        dropped.relu()
    }

    fn unbiased(&self, input: &Tensor) -> Result<Branch> {
        let _layer = self.identity.enter();
        let weight = self.weight().tensor();
        let product = match self.slot.adapter() {
            Some(adapter) => adapter.linear(input, &weight, None)?,
            None => input.linear(&weight, None, None)?,
        };
        Ok(Branch { product, bias: self.bias().map(Parameter::tensor) })
    }

    fn activated(&self, input: &Tensor, activation: Option<Activation>) -> Result<Tensor> {
        let _layer = self.identity.enter();
        let (weight, bias) = (self.weight().tensor(), self.bias().map(Parameter::tensor));
        let Some(adapter) = self.slot.adapter() else {
            return input.linear(&weight, bias.as_ref(), activation);
        };
        let sum = adapter.linear(input, &weight, bias.as_ref())?;
        activation.map_or(Ok(sum.clone()), |activation| sum.activate(activation))
    }
}

/// A layer's output, whose bias may still have to be added.
pub(super) struct Branch {
    pub product: Tensor,
    pub bias: Option<Tensor>,
}

impl From<Tensor> for Branch {
    fn from(product: Tensor) -> Self {
        Self { product, bias: None }
    }
}

impl Module for Dense {
    fn visit(&self, parts: &mut Parts) {
        let activation =
            self.activation.map(|activation| format!(", {activation:?}").to_lowercase());
        let shape = self.weight().shape();
        parts.describe(format!("{} → {}{}", shape[1], shape[0], activation.unwrap_or_default()));
        parts.add_site(&self.identity);
        parts.add("weight", self.weight());
        parts.add("bias", &self.bias);
        self.slot.visit(parts);
    }
}

impl Layer for Dense {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.activated(input, self.activation)
    }
}
