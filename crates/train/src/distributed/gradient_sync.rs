//! The points of a training step at which workers communicate.

use serde::{Deserialize, Serialize};
use tealight_core::internal::{Changes, Endpoint, ParameterExt, PendingAverages, commit};
use tealight_core::{Parameter, Result, Tensor};

use super::agree;
use super::all_reduce::AllReduce;
use crate::{Metrics, Step};

/// A worker's share of a batch, or the whole batch.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct BatchInfo {
    pub examples: usize,
    pub tokens: usize,
    pub targets: usize,
    /// Whether the optimizer's state is sharded. If one worker's plan shards it, all do.
    pub is_sharded: bool,
}

/// The metrics, and each parameter's sum of squared gradients.
pub(crate) type Measurements = (Metrics, Vec<f64>);

/// Takes one worker's measurements.
pub(crate) type Measure<'a> = &'a mut dyn FnMut() -> Result<Measurements>;

/// A step calls these methods in order. Among workers, a method that fails does so in all of them.
pub(crate) trait GradientSync {
    /// The backward pass of one micro-batch. `seed` is the gradient of `loss`.
    fn backward(&mut self, loss: &Tensor, seed: f32, is_last: bool) -> Result<()>;

    /// Sums the workers' gradients, given the outcome of this worker's passes. Returns the indices
    /// of the parameters that have a gradient in any worker.
    fn sum_gradients(&mut self, passes: Result<()>) -> Result<Vec<usize>>;

    /// Combines what `measure` returns in each worker.
    fn sum_measurements(&mut self, measure: Measure<'_>) -> Result<Measurements>;

    /// Applies the updates in all workers or in none.
    fn commit(&mut self, changes: &Changes<'_>) -> Result<PendingAverages>;

    /// Gives every worker the weights that only one has updated.
    fn share_weights(&mut self, step: Result<Step>) -> Result<Step>;
}

/// Starts a step, and returns the totals of the whole batch. `topic` names the step for [`agree`].
pub(crate) fn begin_step<'s>(
    endpoint: Option<&'s Endpoint>,
    topic: &str,
    parameters: &'s [Parameter],
    share: Result<BatchInfo>,
) -> Result<(Box<dyn GradientSync + 's>, BatchInfo)> {
    let Some(endpoint) = endpoint else { return Ok((Box::new(SingleWorker(parameters)), share?)) };
    let (sync, batch) = AllReduce::begin(endpoint, topic, parameters, share)?;
    Ok((Box::new(sync), batch))
}

/// The sum of every worker's metrics of an evaluated batch.
pub(crate) fn sum_metrics(endpoint: Option<&Endpoint>, own: Result<Metrics>) -> Result<Metrics> {
    let Some(endpoint) = endpoint else { return own };
    Ok(total(&agree(endpoint.transport(), "evaluating a batch", own)?))
}

pub(super) fn total(parts: &[Metrics]) -> Metrics {
    let mut total = Metrics::default();
    parts.iter().for_each(|part| total.add(part));
    total
}

/// No buckets and no messages, and gradients stay in the form that the ops gave them.
struct SingleWorker<'s>(&'s [Parameter]);

impl GradientSync for SingleWorker<'_> {
    fn backward(&mut self, loss: &Tensor, seed: f32, _: bool) -> Result<()> {
        loss.backward_scaled(seed)
    }

    fn sum_gradients(&mut self, passes: Result<()>) -> Result<Vec<usize>> {
        passes.map(|()| (0..self.0.len()).filter(|&at| self.0[at].has_gradient()).collect())
    }

    fn sum_measurements(&mut self, measure: Measure<'_>) -> Result<Measurements> {
        measure()
    }

    fn commit(&mut self, changes: &Changes<'_>) -> Result<PendingAverages> {
        commit(changes, self.0, || Ok(()))
    }

    fn share_weights(&mut self, step: Result<Step>) -> Result<Step> {
        step
    }
}
