use tealight_core::internal::LayerIdentity;
use tealight_core::{Result, Tensor};

use crate::{Layer, Module};

/// Merges all dimensions but the first, without a copy: `[examples, ..]` to `[examples, width]`.
#[derive(Module)]
pub struct Flatten {
    identity: LayerIdentity,
}

impl Flatten {
    /// The layer has no options.
    pub fn new() -> Self {
        Self { identity: LayerIdentity::new("Flatten") }
    }
}

impl Default for Flatten {
    fn default() -> Self {
        Self::new()
    }
}

impl Layer for Flatten {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        input.flatten()
    }
}

crate::debug_modules!(Flatten);
