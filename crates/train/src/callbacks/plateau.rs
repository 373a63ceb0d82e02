use tealight_core::{Error, Result};

use super::monitor::BestScore;
use super::{Callback, Monitor, Run};

/// Lowers the learning rate whenever a metric has not improved for some epochs.
#[derive(Debug)]
#[must_use]
pub struct ReduceOnPlateau {
    patience: usize,
    factor: f64,
    lowest_rate: f64,
    monitor: Monitor,
    record: BestScore,
}

impl ReduceOnPlateau {
    /// Acts after `patience` epochs in a row without a gain, as Keras does; PyTorch waits one more.
    pub fn new(patience: usize) -> Self {
        let (monitor, record) = Default::default();
        Self { patience, factor: 0.1, lowest_rate: 0.0, monitor, record }
    }

    /// What the rate is multiplied by: above 0 and below 1. Default: 0.1.
    pub fn factor(self, factor: f64) -> Self {
        Self { factor, ..self }
    }

    /// The rate is never lowered below this. Default: 0.
    pub fn lowest_rate(self, lowest_rate: f64) -> Self {
        Self { lowest_rate, ..self }
    }

    /// Default: the lowest loss.
    pub fn monitor(self, monitor: Monitor) -> Self {
        Self { monitor, ..self }
    }
}

impl Callback for ReduceOnPlateau {
    fn at_start(&mut self, _: &mut Run<'_>) -> Result<()> {
        let refusal =
            || Error::setting("the factor on a plateau", self.factor, "above 0 and below 1");
        (self.factor > 0.0 && self.factor < 1.0).then_some(()).ok_or_else(refusal)
    }

    fn after_epoch(&mut self, run: &mut Run<'_>) -> Result<()> {
        let is_best = self.record.observe(&self.monitor, run.history())?;
        if !is_best && self.record.epochs_without_gain >= self.patience {
            self.record.epochs_without_gain = 0;
            let floor = self.lowest_rate / run.optimizer().learning_rate()?;
            run.scale_learning_rate(self.factor.max(floor).min(1.0));
        }
        Ok(())
    }

    fn state(&self) -> Option<String> {
        Some(self.record.state())
    }

    fn restore(&mut self, state: &str) -> Result<()> {
        self.record.restore(state)
    }
}
