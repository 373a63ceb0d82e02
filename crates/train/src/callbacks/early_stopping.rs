use tealight_core::{Parameter, Result};

use super::best_epoch::{blank_copies, copy_weights};
use super::monitor::BestScore;
use super::{Callback, Monitor, Run};

/// Stops when a metric has not improved for some epochs, and leaves the model with the weights of
/// its best epoch however the run ends.
///
/// It keeps one copy of the weights in host memory, or on disk if the plan says so, and in each
/// checkpoint.
#[derive(Debug)]
#[must_use]
pub struct EarlyStopping {
    patience: usize,
    monitor: Monitor,
    restores_best: bool,
    record: BestScore,
    best_weights: Vec<Parameter>,
}

impl EarlyStopping {
    /// Stops after `patience` epochs in a row without a gain.
    pub fn new(patience: usize) -> Self {
        let (monitor, record, best_weights) = Default::default();
        Self { patience, monitor, restores_best: true, record, best_weights }
    }

    /// Default: the lowest loss.
    pub fn monitor(self, monitor: Monitor) -> Self {
        Self { monitor, ..self }
    }

    /// Whether to go back to the best weights. Default: `true`, unlike Keras.
    pub fn restore_best(self, restores_best: bool) -> Self {
        Self { restores_best, ..self }
    }

    /// The best epoch so far, counted from 1.
    pub fn best_epoch(&self) -> Option<usize> {
        self.record.best_epoch
    }
}

impl Callback for EarlyStopping {
    fn at_start(&mut self, run: &mut Run<'_>) -> Result<()> {
        if self.restores_best && self.best_weights.is_empty() {
            self.best_weights = blank_copies(&run.model().parameters());
        }
        Ok(())
    }

    fn after_epoch(&mut self, run: &mut Run<'_>) -> Result<()> {
        if self.record.observe(&self.monitor, run.history())? {
            return copy_weights(&run.model().parameters(), &self.best_weights);
        }
        if self.record.epochs_without_gain >= self.patience {
            run.stop();
        }
        Ok(())
    }

    fn at_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        let restore = |_| copy_weights(&self.best_weights, &run.model().parameters());
        self.best_epoch().map_or(Ok(()), restore)
    }

    fn state(&self) -> Option<String> {
        Some(self.record.state())
    }

    fn restore(&mut self, state: &str) -> Result<()> {
        self.record.restore(state)
    }

    fn tensors(&self) -> Vec<Parameter> {
        self.best_weights.clone()
    }
}
