//! The state behind [`Trainer::keep_best`](crate::Trainer::keep_best).

use serde::{Deserialize, Serialize};
use tealight_core::internal::ParameterExt;
use tealight_core::{Parameter, Result};

use super::Monitor;
use super::monitor::BestScore;
use super::weight_copies::WeightCopies;
use crate::{History, Metrics};

/// Not a callback, because a resumed run must have the same callbacks with state as its checkpoint,
/// and `keep_best` may be added or removed.
pub(crate) struct BestEpoch {
    monitor: Monitor,
    weights: WeightCopies,
    pub state: BestState,
    is_validated: bool,
    /// Set while the model holds the best epoch's weights and `weights` holds the last step's: the
    /// model's versions right after that swap.
    swapped: Option<Vec<u64>>,
}

/// What a checkpoint keeps beside the weights.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct BestState {
    record: BestScore,
    /// Names the metric and the validation data of the best score.
    measure: String,
}

impl BestEpoch {
    pub fn new(monitor: Monitor, model: &[Parameter]) -> Self {
        let (weights, state) = (WeightCopies::new(model), BestState::default());
        Self { monitor, weights, state, is_validated: false, swapped: None }
    }

    /// Call this before each `fit`. It puts the last step's weights back, so that the run continues
    /// exactly. If the data or the weights have changed, it forgets the best epoch instead.
    /// Returns whether it has put weights back.
    pub fn start(&mut self, model: &[Parameter], is_same_data: bool) -> Result<bool> {
        let swapped = self.swapped.take();
        let is_same_base = self.weights.fits(model);
        if !is_same_base {
            self.weights = WeightCopies::new(model);
        }
        if !is_same_data
            || !is_same_base
            || swapped.as_ref().is_some_and(|then| *then != versions(model))
        {
            self.state = BestState::default();
            return Ok(false);
        }
        swapped.map_or(Ok(false), |_| self.weights.swap_with(model).map(|()| true))
    }

    /// Scores on different data do not compare, so after a change the next epoch is the best.
    pub fn measure_on(&mut self, validation: Option<String>) {
        self.is_validated = validation.is_some();
        let Some(validation) = validation else { return };
        let measure = format!("{} on {validation}", self.monitor.describe());
        if std::mem::replace(&mut self.state.measure, measure) != self.state.measure {
            self.state.record.best = None;
        }
    }

    pub fn observe(&mut self, model: &[Parameter], history: &History) -> Result<()> {
        if !self.is_validated {
            self.state.record = BestScore::default();
        } else if self.state.record.observe(&self.monitor, history)? {
            self.weights.copy_from(model)?;
        }
        Ok(())
    }

    /// Counted from 1.
    pub fn epoch(&self) -> Option<usize> {
        self.state.record.best_epoch
    }

    pub fn is_beaten_by(&self, metrics: &Metrics) -> Result<bool> {
        self.state.record.is_beaten_by(&self.monitor, metrics)
    }

    /// Swaps the best weights into the model, and keeps the last step's for [`start`](Self::start).
    pub fn swap_into(&mut self, model: &[Parameter]) -> Result<()> {
        self.weights.swap_with(model)?;
        self.swapped = Some(versions(model));
        Ok(())
    }

    /// The copies of the weights that a plan must count.
    pub fn copies(&self) -> &[Parameter] {
        if self.is_validated { self.weights.tensors() } else { self.stored() }
    }

    /// The copies of the weights that a checkpoint must hold.
    pub fn stored(&self) -> &[Parameter] {
        self.epoch().map_or(&[], |_| self.weights.tensors())
    }

    pub fn describe(&self) -> String {
        self.monitor.describe()
    }
}

fn versions(model: &[Parameter]) -> Vec<u64> {
    model.iter().map(Parameter::version).collect()
}
