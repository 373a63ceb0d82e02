use tealight_core::{Result, Tensor};
use tealight_data::Batch;
use tealight_nn::Model;
use tealight_nn::loss::squared_error;

use super::{Score, Task, float_target, target_numbers};

/// Predicts numbers, with the mean squared error over all of them as its loss. It also reports
/// their mean `absolute_error`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Regression;

impl Regression {
    /// The task has no options.
    pub fn new() -> Self {
        Self
    }
}

impl<M: Model + ?Sized> Task<M> for Regression {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(target_numbers(batch)?.len())
    }

    fn score(&self, model: &M, batch: &Batch) -> Result<Score> {
        let predictions = self.predict(model, batch)?;
        let targets = float_target(batch, predictions.device())?;
        let loss = squared_error(&predictions, &targets)?;
        let errors = predictions.detach()?.sub(&targets.reshape(predictions.shape())?)?;
        Ok(Score::new(loss).metric("absolute_error", errors.abs()?))
    }

    fn predict(&self, model: &M, batch: &Batch) -> Result<Tensor> {
        model.run(&batch.input_tensors()?)
    }
}
