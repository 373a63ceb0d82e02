use tealight_core::internal::LayerIdentity;
use tealight_core::{Pass, Result, Tensor};

use crate::{Layer, Module, Parts};

/// In training, zeroes each element with some probability and scales the others up.
///
/// The mask is not stored. It is the same on every device and for every split of the batch: see
/// [`Tensor::dropout`].
pub struct Dropout {
    probability: f32,
    identity: LayerIdentity,
}

impl Dropout {
    /// `probability` is at least 0 and below 1.
    pub fn new(probability: f32) -> Self {
        Self { probability, identity: LayerIdentity::new("Dropout") }
    }
}

impl Module for Dropout {
    fn visit(&self, parts: &mut Parts) {
        parts.describe(format!("p = {}", self.probability));
        parts.add_site(&self.identity);
    }
}

impl Layer for Dropout {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        input.to_device(Pass::current_device().unwrap_or(input.device()))?.dropout(self.probability)
    }
}
