//! A second set of a model's weights, such as its best epoch's.

use tealight_core::internal::ParameterExt;
use tealight_core::{ErrorKind, Initializer, Parameter, Result};
use tealight_nn::BaseIdentity;

/// Room for a copy of every weight but the base's: in host memory, or on disk if the plan says so.
/// Nothing is allocated until the first use.
#[derive(Debug, Default)]
pub(super) struct WeightCopies {
    /// The index in the model of each copy's original.
    indices: Vec<usize>,
    copies: Vec<Parameter>,
}

impl WeightCopies {
    pub fn new(model: &[Parameter]) -> Self {
        let indices = outside_base(model);
        let blank = |&index: &usize| Parameter::new(model[index].shape(), Initializer::ZEROS);
        Self { copies: indices.iter().map(blank).collect(), indices }
    }

    /// Whether the model's base is still the same parameters.
    pub fn fits(&self, model: &[Parameter]) -> bool {
        self.indices == outside_base(model)
    }

    pub fn tensors(&self) -> &[Parameter] {
        &self.copies
    }

    pub fn copy_from(&self, model: &[Parameter]) -> Result<()> {
        self.pairs(model)?.try_for_each(|(own, copy)| copy.copy_from(own))
    }

    pub fn copy_to(&self, model: &[Parameter]) -> Result<()> {
        self.changeable(model)?.try_for_each(|(own, copy)| own.copy_from(copy))
    }

    pub fn swap_with(&self, model: &[Parameter]) -> Result<()> {
        self.changeable(model)?.try_for_each(|(own, copy)| own.swap_with(copy))
    }

    /// A weight that is still in its file has never changed, and writing would take it out.
    fn changeable<'a>(
        &'a self,
        model: &'a [Parameter],
    ) -> Result<impl Iterator<Item = (&'a Parameter, &'a Parameter)>> {
        Ok(self.pairs(model)?.filter(|(own, _)| !own.is_in_file()))
    }

    fn pairs<'a>(
        &'a self,
        model: &'a [Parameter],
    ) -> Result<impl Iterator<Item = (&'a Parameter, &'a Parameter)>> {
        let is_new = |index: &usize| self.indices.binary_search(index).is_err();
        if let Some(index) = outside_base(model).into_iter().find(is_new) {
            return Err(ErrorKind::Setting.error(format!(
                "`{}` was frozen in its file when `fit` began, so the best epoch has no copy of \
                 it. Unfreeze it between two calls of `fit`",
                model[index].name()
            )));
        }
        Ok(self.indices.iter().map(|&index| &model[index]).zip(&self.copies))
    }
}

fn outside_base(model: &[Parameter]) -> Vec<usize> {
    (0..model.len()).filter(|&index| !BaseIdentity::includes(&model[index])).collect()
}
