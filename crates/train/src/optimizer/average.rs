//! An exponential moving average (EMA) of the weights.
//!
//! It is used by swapping it with the model's weights, which needs no third copy. Only a process's
//! first worker keeps it, because the others are sent that worker's weights whenever they change.

use tealight_core::internal::{AverageUpdate, ParameterExt, Replica, swap_averages};
use tealight_core::{Error, ErrorKind, Parameter, Result};

use super::Optimizer;

#[derive(Clone)]
pub(super) struct Average {
    decay: f64,
    /// One for each parameter. It is allocated at the parameter's first update.
    pub tensors: Vec<Parameter>,
    /// Set while the model holds the average and `tensors` hold the trained weights: the versions
    /// of the averaged parameters right after that swap.
    swapped: Option<Vec<u64>>,
}

impl Optimizer {
    /// Keeps an exponential moving average of the weights, such as `ema(0.999)`. After each update,
    /// `average = decay·average + (1 − decay)·weights`. The first update copies the weights, as in
    /// PyTorch's `AveragedModel`. Use it through [`with_ema`](Self::with_ema). Default: none.
    #[must_use]
    pub fn ema(mut self, decay: f64) -> Self {
        let new = || Average { decay, tensors: new_averages(&self.parameters), swapped: None };
        self.average = Some(Average { decay, ..self.average.take().unwrap_or_else(new) });
        self.counters.is_averaged.resize(self.parameters.len(), false);
        self
    }

    /// Runs `work`, such as an evaluation or `model.save`, with the [average](Self::ema) in the
    /// model. Then it puts the trained weights back, also after an error.
    pub fn with_ema<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.average.is_none() {
            let problem = "`with_ema` needs an optimizer that was made with `.ema(decay)`";
            return Err(ErrorKind::Setting.error(problem));
        }
        self.swap_average_in()?;
        let outcome = work();
        self.swap_average_out().and(outcome)
    }

    pub(crate) fn ema_decay(&self) -> Option<f64> {
        self.average.as_ref().map(|average| average.decay)
    }

    pub(super) fn check_average(&self) -> Result<()> {
        match self.ema_decay().filter(|&decay| !(0.0..1.0).contains(&(decay as f32))) {
            Some(decay) => Err(Error::setting("the EMA's decay", decay, "at least 0 and below 1")),
            None => Ok(()),
        }
    }

    /// Puts the average into the model, unless it is there already.
    pub(crate) fn swap_average_in(&mut self) -> Result<()> {
        if self.average.as_ref().is_some_and(|average| average.swapped.is_none()) {
            swap_averages(&Vec::from_iter(self.averaged()))?;
            self.set_swapped(Some(self.averaged_versions()));
        }
        Ok(())
    }

    /// Puts the trained weights into the model, unless they are there already.
    pub(crate) fn swap_average_out(&mut self) -> Result<()> {
        if self.swapped().is_some() {
            swap_averages(&Vec::from_iter(self.averaged()))?;
            self.set_swapped(None);
        }
        Ok(())
    }

    /// Call this before each `fit`. If other weights have replaced the average in the model, training
    /// goes on from those, with a new average. `is_restored` says that the average was put back.
    pub(crate) fn return_to_training(&mut self, is_restored: bool) -> Result<()> {
        if !is_restored && self.swapped().is_some_and(|then| *then != self.averaged_versions()) {
            self.counters.is_averaged.fill(false);
        }
        self.swap_average_out()
    }

    /// The tensor that this thread's worker keeps for a parameter's average.
    pub(crate) fn average_of(&self, index: usize) -> Option<&Parameter> {
        Some(&self.average.as_ref().filter(|_| Replica::current() == 0)?.tensors[index])
    }

    /// The tensors that now hold a parameter's trained weights, and its average if it has one yet.
    pub(crate) fn trained_and_average(&self, index: usize) -> (&Parameter, Option<&Parameter>) {
        let parameter = &self.parameters[index];
        match self.average_of(index).filter(|_| self.counters.is_averaged[index]) {
            Some(other) if self.swapped().is_some() => (other, Some(parameter)),
            average => (parameter, average.inspect(|own| own.colocate_with(parameter))),
        }
    }

    /// The averages that a step moves. Those of parameters without a gradient move too.
    pub(super) fn average_updates(&self, learning: &[usize]) -> Vec<AverageUpdate> {
        let is_averaged = &self.counters.is_averaged;
        let decay = self.ema_decay().filter(|_| is_averaged.contains(&true)).unwrap_or(0.0) as f32;
        let update = |index: usize| {
            let (average, is_new) = (self.average_of(index)?.clone(), !is_averaged[index]);
            let weights = self.parameters[index].clone();
            (!is_new || learning.contains(&index)).then_some(AverageUpdate {
                weights,
                average,
                decay,
                is_new,
            })
        };
        (0..is_averaged.len()).filter_map(update).collect()
    }

    /// Each parameter that has an average, with the other tensor.
    fn averaged(&self) -> impl Iterator<Item = (&Parameter, &Parameter)> {
        let indices =
            (0..self.counters.is_averaged.len()).filter(|&at| self.counters.is_averaged[at]);
        indices.filter_map(|index| Some((&self.parameters[index], self.average_of(index)?)))
    }

    fn averaged_versions(&self) -> Vec<u64> {
        self.averaged().map(|(parameter, _)| parameter.version()).collect()
    }

    fn swapped(&self) -> Option<&Vec<u64>> {
        self.average.as_ref()?.swapped.as_ref()
    }

    fn set_swapped(&mut self, swapped: Option<Vec<u64>>) {
        if let Some(average) = &mut self.average {
            average.swapped = swapped;
        }
    }
}

pub(super) fn new_averages(parameters: &[Parameter]) -> Vec<Parameter> {
    parameters.iter().map(|parameter| parameter.new_optimizer_state(false)).collect()
}
