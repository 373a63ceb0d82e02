use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Metrics;
use crate::metrics::StoredFloat;

/// What a run has done since its start, resumed or not.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub(crate) losses: Vec<f32>,
    pub(crate) epochs: Vec<Epoch>,
    pub(crate) examples: usize,
    pub(crate) skipped_updates: usize,
    pub(crate) recoveries: usize,
    pub(crate) validation: Option<Metrics>,
    pub(crate) best_epoch: Option<usize>,
    pub(crate) timings: Timings,
}

/// One finished pass over the training data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    pub(crate) steps: usize,
    pub(crate) learning_rate: StoredFloat,
    pub(crate) training: Metrics,
    pub(crate) validation: Option<Metrics>,
}

impl History {
    /// The number of updates.
    pub fn steps(&self) -> usize {
        self.losses.len()
    }

    /// The number of examples that have been read, over all epochs.
    pub fn examples(&self) -> usize {
        self.examples
    }

    /// The mean loss of each update's batch.
    pub fn losses(&self) -> &[f32] {
        &self.losses
    }

    /// The finished epochs.
    pub fn epochs(&self) -> &[Epoch] {
        &self.epochs
    }

    /// How many batches made no update because a float16 gradient overflowed. They are not steps.
    pub fn skipped_updates(&self) -> usize {
        self.skipped_updates
    }

    /// How often this process ran out of memory, made a new plan and repeated the step.
    pub fn recoveries(&self) -> usize {
        self.recoveries
    }

    /// How the model did on the validation data when the run ended.
    pub fn validation(&self) -> Option<&Metrics> {
        self.validation.as_ref()
    }

    /// The epoch, counted from 1, whose weights [`keep_best`](crate::Trainer::keep_best) ended the
    /// run with.
    pub fn best_epoch(&self) -> Option<usize> {
        self.best_epoch
    }

    /// The median time of this process's recent steps, after the first few.
    pub fn seconds_per_step(&self) -> Option<f64> {
        let mut seconds =
            Vec::from_iter(self.timings.after_warm_up().map(|timing| timing.whole.as_secs_f64()));
        seconds.sort_by(f64::total_cmp);
        let middle = seconds.get(seconds.len().checked_sub(1)? / 2)?;
        Some(middle.midpoint(seconds[seconds.len() / 2]))
    }

    /// The share of the recent steps' time that was spent waiting for the next batch, 0 to 1.
    pub fn data_wait_share(&self) -> Option<f64> {
        let whole: Duration = self.timings.after_warm_up().map(|timing| timing.whole).sum();
        let waiting: Duration = self.timings.after_warm_up().map(|timing| timing.waiting).sum();
        (!whole.is_zero()).then(|| waiting.div_duration_f64(whole))
    }
}

impl Epoch {
    /// The run's number of updates at the epoch's end.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// The learning rate of the epoch's last update.
    pub fn learning_rate(&self) -> f64 {
        self.learning_rate.0
    }

    /// The means over the epoch's batches, each scored before its own update and with dropout on.
    pub fn training(&self) -> &Metrics {
        &self.training
    }

    /// The means over the validation data, at the epoch's end.
    pub fn validation(&self) -> Option<&Metrics> {
        self.validation.as_ref()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub whole: Duration,
    pub waiting: Duration,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Timings(VecDeque<Timing>);

impl Timings {
    const KEPT: usize = 1000;
    /// The first steps are slow: they allocate the weights, the optimizer's state and the pools.
    pub const WARM_UP: usize = 2;

    /// A profiled step is slower, so it is recorded only if there is no other timing.
    pub fn push(&mut self, timing: Timing, was_profiled: bool) {
        if was_profiled && !self.0.is_empty() {
            return;
        }
        if self.0.len() == Self::KEPT {
            self.0.pop_front();
        }
        self.0.push_back(timing);
    }

    fn after_warm_up(&self) -> impl Iterator<Item = &Timing> {
        self.0.iter().skip(Self::WARM_UP.min(self.0.len().saturating_sub(1)))
    }
}
