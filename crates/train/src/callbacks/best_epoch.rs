//! What [`Trainer::keep_best`](crate::Trainer::keep_best) knows of a run.

use serde::{Deserialize, Serialize};
use tealight_core::{Parameter, Result};

use super::{BestWeights, Monitor, monitor::Record};
use crate::{History, Metrics};

/// It is no callback, because a checkpoint refuses other callbacks with state than its own.
pub(crate) struct BestEpoch {
    monitor: Monitor,
    weights: BestWeights,
    state: BestState,
    is_validated: bool,
    /// The versions of the model's weights while those are the best epoch's, and `weights` the
    /// last step's.
    swapped: Option<Vec<u64>>,
}

/// What a checkpoint keeps beside the weights.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct BestState {
    record: Record,
    /// The metric and the data that the record's score is of.
    measure: String,
}

impl BestEpoch {
    pub fn new(monitor: Monitor, model: &[Parameter]) -> Self {
        let (weights, state) = (BestWeights::like(model), BestState::default());
        Self { monitor, weights, state, is_validated: false, swapped: None }
    }

    /// Before each `fit`. On the same data a run goes on from its last step, as an unbroken one
    /// would. With other data, or weights that were changed since, it starts from what it finds.
    pub fn start(&mut self, model: &[Parameter], is_same_data: bool) -> Result<()> {
        let swapped = self.swapped.take();
        if !is_same_data || swapped.as_ref().is_some_and(|then| *then != versions(model)) {
            self.state = BestState::default();
            return Ok(());
        }
        swapped.map_or(Ok(()), |_| self.weights.swap_with(model))
    }

    /// Scores on other data do not compare, so then the best epoch only stays until the next one.
    pub fn measure_on(&mut self, validation: Option<String>) {
        self.is_validated = validation.is_some();
        let Some(validation) = validation else { return };
        let measure = format!("{} on {validation}", self.monitor.describe());
        if std::mem::replace(&mut self.state.measure, measure) != self.state.measure {
            self.state.record.forget_score();
        }
    }

    pub fn observe(&mut self, model: &[Parameter], history: &History) -> Result<()> {
        if !self.is_validated {
            self.state.record = Record::default();
        } else if self.state.record.observe(&self.monitor, history)? {
            self.weights.take_from(model)?;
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

    /// Gives the model the best weights, and keeps its own for the next [`start`](Self::start).
    pub fn swap_into(&mut self, model: &[Parameter]) -> Result<()> {
        self.weights.swap_with(model)?;
        self.swapped = Some(versions(model));
        Ok(())
    }

    /// What a plan counts.
    pub fn copies(&self) -> &[Parameter] {
        if self.is_validated { self.weights.tensors() } else { self.stored() }
    }

    /// What a checkpoint holds.
    pub fn stored(&self) -> &[Parameter] {
        self.epoch().map_or(&[], |_| self.weights.tensors())
    }

    pub fn state(&self) -> BestState {
        self.state.clone()
    }

    pub fn restore(&mut self, state: BestState) {
        self.state = state;
    }

    pub fn describe(&self) -> String {
        self.monitor.describe()
    }
}

fn versions(model: &[Parameter]) -> Vec<u64> {
    model.iter().map(Parameter::version).collect()
}
