//! A copy of the weights as they were after the best epoch.

use tealight_core::{Initializer, Parameter, Result, internal::ParameterExt};

/// Stored in host memory, or on disk if the plan says so. Nothing is allocated until the first use.
#[derive(Debug, Default)]
pub(crate) struct BestWeights(Vec<Parameter>);

impl BestWeights {
    pub fn like(model: &[Parameter]) -> Self {
        Self(model.iter().map(|own| Parameter::new(own.shape(), Initializer::ZEROS)).collect())
    }

    pub fn tensors(&self) -> &[Parameter] {
        &self.0
    }

    pub fn take_from(&self, model: &[Parameter]) -> Result<()> {
        self.0.iter().zip(model).try_for_each(|(copy, own)| copy.copy_from(own))
    }

    pub fn give_to(&self, model: &[Parameter]) -> Result<()> {
        self.0.iter().zip(model).try_for_each(|(copy, own)| own.copy_from(copy))
    }

    pub fn swap_with(&self, model: &[Parameter]) -> Result<()> {
        self.0.iter().zip(model).try_for_each(|(copy, own)| own.swap_with(copy))
    }
}
