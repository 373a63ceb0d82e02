//! What one worker does with its share of a batch. The code is the same for one worker and for many:
//! all that differs is behind [`GradientSync`](crate::distributed::GradientSync).

mod batch_options;
mod cut_batch;
mod micro_batching;
mod mixing;
mod passes;
mod scores;

pub(crate) use batch_options::{BatchOptions, BatchSize};
use cut_batch::CutBatch;
pub(crate) use mixing::{PlannedSplitMixes, refuse_micro_batches, refuse_workers};
pub(crate) use passes::{ModelRef, Passes, Purpose, examples_of};
use scores::Scores;
use tealight_core::internal::{Endpoint, NarrowedWeights, PendingAverages};
use tealight_core::{Result, Tensor};
use tealight_data::Batch;

use crate::distributed::{BatchInfo, begin_step, sum_metrics};
use crate::{Metrics, Optimizer, Step};

/// One worker and its share of a batch.
pub(crate) struct WorkerStep<'t, 'a, M> {
    pub passes: &'t Passes<'a, M>,
    pub optimizer: &'t mut Optimizer,
    pub share: &'t Batch,
    /// The connection to the other workers, if there are any.
    pub endpoint: Option<&'t Endpoint>,
    /// Whether this worker's plan shards the optimizer's state.
    pub is_sharded: bool,
}

/// The result of a whole batch, over all workers.
pub(crate) struct Outcome {
    pub batch: BatchInfo,
    pub metrics: Metrics,
    /// `None` for an evaluation, and for a batch without targets.
    pub step: Option<Step>,
}

impl<M> WorkerStep<'_, '_, M> {
    /// Makes one update from the batch with this number. A batch without targets makes none. After
    /// an error, no weight has changed.
    pub fn train(mut self, number: u64) -> Result<Outcome> {
        // This also frees the copies of streamed weights that an evaluation left on the device.
        self.optimizer.clear_gradients();
        self.try_to_train(number).inspect_err(|_| self.optimizer.clear_gradients())
    }

    fn try_to_train(&mut self, number: u64) -> Result<Outcome> {
        let (passes, share, parameters) =
            (self.passes, self.share, self.optimizer.parameters.clone());
        let cut = passes.cut_batch(share, Purpose::Training, self.endpoint)?;
        let own = self.share_info(cut.as_ref());
        let own_targets = own.as_ref().map_or(0, |own| own.targets);
        let (mut sync, batch) = begin_step(self.endpoint, "training", &parameters, own)?;
        let batch = cut.as_ref().map_or(Ok(batch), |cut| cut.totals(batch))?;
        if batch.targets == 0 {
            return Ok(Outcome { batch, metrics: Metrics::default(), step: None });
        }

        let (pass, optimizer) = (passes.training(number), &mut *self.optimizer);
        let mut scores = Scores::default();
        let mut backward = |loss: &Tensor, is_last| {
            optimizer.backward_by(batch.targets, |seed| sync.backward(loss, seed, is_last))
        };
        let narrowed = if passes.narrows_weights { &parameters[..] } else { &[] };
        let narrowed = NarrowedWeights::new(narrowed, passes.precision);
        let backward = narrowed.and_then(|_until_the_passes_end| match cut {
            Some(cut) => {
                cut.train(&pass, cut.gather(&pass)?, &parameters, backward).map(Scores::from)
            }
            None => passes.scores(&pass, share, Purpose::Training, |score, is_last| {
                backward(score.loss(), is_last)
            }),
        });
        let with_gradient = sync.sum_gradients(backward.map(|all| scores = all))?;

        let (metrics, squares) = sync.sum_measurements(&mut || {
            let (metrics, squares) = std::mem::take(&mut scores).fetch(own_targets, &parameters)?;
            if own_targets > 0 && !metrics.loss().is_finite() {
                optimizer.clear_gradients();
                let step = optimizer.updates() + 1;
                return Err(passes.explain_nan(&pass, share, Purpose::Training, step));
            }
            Ok((metrics, squares))
        })?;

        let mut averages = None;
        let step = optimizer.step_with_commit(&squares, &with_gradient, |changes| {
            sync.commit(changes).map(|pending| averages = Some(pending))
        });
        let step = sync.share_weights(step)?;
        averages.map_or(Ok(()), PendingAverages::finish)?;
        Ok(Outcome { batch, metrics, step: Some(step) })
    }

    /// `step` is the run's number of updates, for an error to name.
    pub fn evaluate(self, step: usize) -> Result<Outcome> {
        let (passes, share, parameters) = (self.passes, self.share, &self.optimizer.parameters);
        let cut = passes.cut_batch(share, Purpose::Evaluating, self.endpoint)?;
        let own = self.share_info(cut.as_ref());
        let targets = own.as_ref().map_or(0, |own| own.targets);
        // Only for its start, which gives all workers the same weights.
        let (_, batch) = begin_step(self.endpoint, "evaluating", parameters, own)?;
        let batch = cut.as_ref().map_or(Ok(batch), |cut| cut.totals(batch))?;
        let pass = passes.inference();
        let cut = cut.filter(|_| batch.targets > 0);
        let gathered = cut.as_ref().map(|cut| cut.gather(&pass)).transpose()?;
        let evaluate = || {
            let scores = match cut.zip(gathered) {
                Some((cut, gathered)) => cut.evaluate(&pass, gathered)?.into(),
                None if batch.targets == 0 => Scores::default(),
                None => passes.scores(&pass, share, Purpose::Evaluating, |_, _| Ok(()))?,
            };
            let (metrics, _) = scores.fetch(targets, &[])?;
            match targets == 0 || metrics.loss().is_finite() {
                true => Ok(metrics),
                false => Err(passes.explain_nan(&pass, share, Purpose::Evaluating, step)),
            }
        };
        Ok(Outcome { batch, metrics: sum_metrics(self.endpoint, evaluate())?, step: None })
    }

    fn share_info(&self, cut: Option<&CutBatch<'_, '_, M>>) -> Result<BatchInfo> {
        Ok(BatchInfo {
            examples: self.share.len(),
            tokens: self.share.tokens(),
            targets: cut
                .map_or_else(|| self.passes.targets_in(self.share), CutBatch::own_targets)?,
            is_sharded: self.is_sharded,
        })
    }
}
