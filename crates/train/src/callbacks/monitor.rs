//! Telling whether an epoch was the best so far.

use serde::{Deserialize, Serialize};
use tealight_core::{ErrorKind, Result};

use crate::metrics::{LOSS, StoredFloat};
use crate::{History, Metrics, TrainError};

/// The metric that a callback compares epochs by. It is measured on the validation data, or on the
/// training data if there is none. Default: the lowest loss.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Monitor {
    metric: String,
    /// 1 or -1, so that a lower `sign * metric` is always better.
    sign: f64,
    margin: f64,
}

impl Default for Monitor {
    fn default() -> Self {
        Self::lowest(LOSS)
    }
}

impl Monitor {
    /// A metric such as `loss`, which should fall.
    pub fn lowest(metric: &str) -> Self {
        Self { metric: metric.into(), sign: 1.0, margin: 0.0 }
    }

    /// A metric such as `accuracy`, which should rise.
    pub fn highest(metric: &str) -> Self {
        Self { sign: -1.0, ..Self::lowest(metric) }
    }

    /// Only a gain of more than this counts. Default: 0.
    pub fn margin(self, margin: f64) -> Self {
        Self { margin, ..self }
    }

    /// A text such as `the lowest loss`. Checkpoints store it, so it must not change.
    pub(super) fn describe(&self) -> String {
        format!("the {} {}", if self.sign > 0.0 { "lowest" } else { "highest" }, self.metric)
    }

    /// Lower is better.
    fn score(&self, metrics: &Metrics) -> Result<f64> {
        let value = metrics.get(&self.metric).ok_or_else(|| {
            let known = Vec::from_iter(metrics.iter().map(|(name, _)| name)).join(", ");
            TrainError::UnknownMetric { name: self.metric.clone(), known }
        })?;
        Ok(self.sign * value)
    }
}

/// The best score so far, and its epoch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct BestScore {
    pub best: Option<StoredFloat>,
    /// Counted from 1.
    pub best_epoch: Option<usize>,
    pub epochs_without_gain: usize,
}

impl BestScore {
    /// Records the latest epoch, and returns whether it is the best.
    pub fn observe(&mut self, monitor: &Monitor, history: &History) -> Result<bool> {
        let Some(epoch) = history.epochs().last() else { return Ok(false) };
        let metrics = epoch.validation().unwrap_or(epoch.training());
        let is_best = self.is_beaten_by(monitor, metrics)?;
        if is_best {
            self.best = Some(StoredFloat(monitor.score(metrics)?));
            (self.best_epoch, self.epochs_without_gain) = (Some(history.epochs().len()), 0);
        } else {
            self.epochs_without_gain += 1;
        }
        Ok(is_best)
    }

    pub fn is_beaten_by(&self, monitor: &Monitor, metrics: &Metrics) -> Result<bool> {
        Ok(monitor.score(metrics)?
            < self.best.map_or(f64::INFINITY, |best| best.0 - monitor.margin))
    }

    pub fn state(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub fn restore(&mut self, state: &str) -> Result<()> {
        let foreign = |_| {
            ErrorKind::Setting.error(
                "the checkpoint has another callback in this one's place. Give the same callbacks in the same order",
            )
        };
        *self = serde_json::from_str(state).map_err(foreign)?;
        Ok(())
    }
}
