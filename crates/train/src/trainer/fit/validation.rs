//! Validation during a run: on data or by the user's code, and once for each set of weights.

use tealight_core::internal::ParameterExt;
use tealight_core::{Parameter, Result};
use tealight_nn::Module;

use super::Fit;
use crate::Metrics;
use crate::step::Passes;
use crate::trainer::{Validation, Validator};

impl<M: Module> Fit<'_, '_, M> {
    pub(super) fn validate(&mut self) -> Result<Option<Metrics>> {
        if self.trainer.validation.is_none() {
            return Ok(None);
        }
        let versions = self.weight_versions();
        let is_new = self.validated.as_ref().is_none_or(|(_, then)| *then != versions);
        if self.trainer.parallel.processes.any("starting to validate", is_new)? {
            let metrics =
                self.measure_validation().map_err(|error| self.save_if_out_of_memory(error))?;
            self.validated = metrics.map(|metrics| (metrics, versions));
        }
        self.stop_if_asked()?;
        Ok(self.validated.as_ref().map(|(metrics, _)| metrics.clone()))
    }

    pub(super) fn weight_versions(&self) -> Vec<u64> {
        self.trainer.optimizer.parameters.iter().map(Parameter::version).collect()
    }

    /// Returns `None` if a request to stop interrupted the validation.
    fn measure_validation(&mut self) -> Result<Option<Metrics>> {
        let metrics = match &self.trainer.validation {
            None => None,
            Some(Validation::Data(data)) => {
                let data = data.clone();
                self.trainer.evaluate_until(&data, |done| {
                    self.progress.validating(done, data.len());
                    self.stop_requests.pending().is_some()
                })?
            }
            Some(Validation::Own(validate)) => Some(self.run_validator(validate.clone())?),
        };
        match (metrics, self.trainer.further_metrics.clone()) {
            (Some(own), Some(further)) => {
                Ok(Some(own.extended_with(&self.run_validator(further)?)))
            }
            (metrics, _) => Ok(metrics),
        }
    }

    fn run_validator(&mut self, validate: Validator<'_, M>) -> Result<Metrics> {
        let validate = |passes: &Passes<'_, M>| validate(passes.model(), &passes.inference());
        // Only the first worker validates, so that each example counts once.
        self.with_signals_released(|fit| {
            let is_first = fit.trainer.parallel.processes.is_first();
            let own = is_first.then(|| fit.trainer.run_alone(0, None, validate)).transpose();
            Ok(fit.trainer.parallel.processes.first_of("validating", own)?.unwrap_or_default())
        })
    }
}
