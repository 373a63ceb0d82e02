use tealight_core::{Parameter, Result};

use super::monitor::BestScore;
use super::weight_copies::WeightCopies;
use super::{Callback, Monitor, Run};

/// Stops when a metric has not improved for some epochs, and leaves the model with the weights of
/// its best epoch however the run ends.
///
/// It keeps one copy of the weights in host memory, or on disk if the plan says so, and in each
/// checkpoint. Frozen weights that stay in their files are not copied.
#[derive(Debug)]
#[must_use]
pub struct EarlyStopping {
    patience: usize,
    monitor: Monitor,
    restores_best: bool,
    record: BestScore,
    best_weights: Option<WeightCopies>,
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
        let model = run.model().parameters();
        if self.best_weights.take_if(|weights| !weights.fits(&model)).is_some() {
            self.record = BestScore::default();
        }
        if self.restores_best && self.best_weights.is_none() {
            self.best_weights = Some(WeightCopies::new(&model));
        }
        Ok(())
    }

    fn after_epoch(&mut self, run: &mut Run<'_>) -> Result<()> {
        if self.record.observe(&self.monitor, run.history())? {
            let model = run.model().parameters();
            return self.best_weights.iter().try_for_each(|weights| weights.copy_from(&model));
        }
        if self.record.epochs_without_gain >= self.patience {
            run.stop();
        }
        Ok(())
    }

    fn at_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        let best = self.best_epoch().and(self.best_weights.as_ref());
        best.map_or(Ok(()), |weights| weights.copy_to(&run.model().parameters()))
    }

    fn state(&self) -> Option<String> {
        Some(self.record.state())
    }

    fn restore(&mut self, state: &str) -> Result<()> {
        self.record.restore(state)
    }

    fn tensors(&self) -> Vec<Parameter> {
        self.best_weights.iter().flat_map(WeightCopies::tensors).cloned().collect()
    }
}
