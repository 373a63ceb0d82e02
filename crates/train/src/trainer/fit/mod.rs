//! The training loop.

mod checkpointing;
mod final_weights;
mod logging;
mod saved_model;
mod stopping;
mod validation;
mod worst_pictures;

use std::path::PathBuf;
use std::time::Instant;

use stopping::StopRequests;
use tealight_core::internal::{ParameterExt, TrainingLock};
use tealight_core::{Device, Parameter, Result};
use tealight_data::{Batch, Dataset};
use tealight_nn::{BaseIdentity, Module};
use tealight_sys::SignalListener;

use super::{Trainer, Validation, data_fact};
use crate::callbacks::BestEpoch;
use crate::checkpoint::{Folder, NamedValues};
use crate::distributed::BatchInfo;
use crate::history::Timing;
use crate::metrics::StoredFloat;
use crate::planner::RetryState;
use crate::report::progress::{Progress, RunLength};
use crate::report::tensorboard::EventLog;
use crate::step::{Outcome, Purpose};
use crate::{Checkpoints, Epoch, ExtraFiles, History, Metrics, TrainError};

/// How often a run that was short of memory checks whether more has become free.
const STEPS_BETWEEN_MEMORY_CHECKS: u64 = 10;

/// When a run ends, counted from its start.
#[derive(Clone, Copy, Debug)]
pub(super) enum Length {
    Epochs(usize),
    Steps(usize),
}

/// One call of `fit`.
struct Fit<'t, 'a, M> {
    trainer: &'t mut Trainer<'a, M>,
    data: &'t Dataset,
    length: Length,
    recipe: NamedValues,
    extra_files: Option<ExtraFiles<'t>>,
    progress: Progress,
    /// This process's devices. The CPU is always among them.
    devices: Vec<Device>,
    stop_requests: StopRequests,
    /// Whether this process has started its TensorBoard events or its HTML report.
    is_logging: bool,
    /// Whether a trial pass on the first batch has shown that the run can start.
    is_probed: bool,
    /// The newest checkpoint, if nothing has happened since it was written.
    saved_to: Option<PathBuf>,
    /// Whether the last checkpoint is written. No other may follow, because the model may now hold
    /// averaged weights or an earlier epoch's.
    is_ending: bool,
    /// The latest validation metrics, and the versions of the weights that they were measured on.
    validated: Option<(Metrics, Vec<u64>)>,
}

impl<M: Module> Trainer<'_, M> {
    pub(super) fn run(
        &mut self,
        data: &Dataset,
        length: Length,
        mut extra_files: Option<ExtraFiles<'_>>,
    ) -> Result<History> {
        let _lock = TrainingLock::new(&self.optimizer.parameters)?;
        let summary = self.prepare()?;
        self.parallel.expect_optimizer_state(&self.optimizer)?;
        let recipe = self.recipe(data, &summary);
        self.parallel.processes.expect_same(
            &[recipe.clone(), self.optimizer.settings(), self.shared_settings(length)?].concat(),
        )?;
        self.parallel.connect()?;
        let batches = data.batch_count(&self.batches.for_training(self.passes().seed))?;
        let run_length = match length {
            Length::Epochs(epochs) => RunLength {
                epochs: Some(epochs),
                steps: batches.map(|batches| batches.saturating_mul(epochs)),
            },
            Length::Steps(steps) => RunLength { epochs: None, steps: Some(steps) },
        };
        self.optimizer.run_steps = run_length.steps;
        self.workers.iter_mut().for_each(|worker| worker.passes.run_steps = run_length.steps);
        self.optimizer.check()?;
        self.optimizer.clear_gradients();
        let earlier_data = self.fitted_data.replace(data.fingerprint());
        let is_same_data = earlier_data.is_none_or(|earlier| earlier == data.fingerprint());
        if !is_same_data {
            (self.position.batch, self.position.epoch_metrics) = (0, Metrics::default());
        }
        let start = |best: &mut BestEpoch| best.start(&self.optimizer.parameters, is_same_data);
        let is_restored = self.best.as_mut().map_or(Ok(false), start)?;
        self.optimizer.return_to_training(is_restored)?;
        self.history.best_epoch = None;

        let mut devices = self.used_devices();
        let is_shown = self.shows_progress && self.parallel.processes.is_first();
        let progress = Progress::new(is_shown, run_length, devices.clone());
        devices.extend((!devices.contains(&Device::cpu())).then(Device::cpu));
        let mut fit = Fit {
            recipe,
            extra_files: extra_files.as_mut().map(ExtraFiles::reborrow),
            progress,
            devices,
            stop_requests: StopRequests { flag: self.stop_flag.clone(), ..Default::default() },
            trainer: self,
            data,
            length,
            is_logging: false,
            is_probed: false,
            saved_to: None,
            is_ending: false,
            validated: None,
        };
        let started = fit.trainer.call_back(|callback, run| callback.at_start(run));
        let started = started.and_then(|()| fit.check_report());
        fit.trainer.parallel.processes.agree("starting", started)?;
        fit.open_folder()?;
        fit.trainer.set_best_epoch_data();
        let mut outcome = fit.train();
        if !fit.is_ending {
            // The run has failed or been stopped, and leaves the weights of its last step.
            outcome = outcome.and(fit.trainer.optimizer.swap_average_out());
        }
        fit.end_logging(outcome.as_ref().err());
        drop(fit);
        outcome?;

        let (epochs, steps) = (self.history.epochs.len(), self.history.steps());
        // A resumed run may be further on than this call asked for.
        self.fitted = match length {
            Length::Epochs(asked) => (epochs.min(asked), steps),
            Length::Steps(asked) => (epochs, steps.min(asked)),
        };
        self.position.is_stopped = false;
        Ok(self.history.clone())
    }

    /// What all workers must share beside the recipe. Each process reads the base from its own files.
    fn shared_settings(&self, length: Length) -> Result<NamedValues> {
        let base = match self.parallel.processes.count() {
            1 => None,
            _ => BaseIdentity::of(&self.passes().model.named_parameters())?,
        };
        let best = self.best.as_ref().map_or("the last".into(), BestEpoch::describe);
        let checkpoints = self.checkpoints.as_ref().map_or("none".into(), Checkpoints::settings);
        let facts = [
            ("the run's length", format!("{length:?}")),
            ("the precision", self.passes().precision.to_string()),
            ("the optimizer's constants", self.optimizer.constants()),
            ("the validation data", self.describe_validation().unwrap_or("none".into())),
            ("the epoch to keep", best),
            ("having further metrics", self.further_metrics.is_some().to_string()),
            ("the checkpoints", checkpoints),
            ("the frozen base", base.map_or("none".into(), |base| base.to_string())),
        ];
        Ok(facts.map(|(what, value)| (what.into(), value)).into())
    }

    fn describe_validation(&self) -> Option<String> {
        self.validation.as_ref().map(|validation| match validation {
            Validation::Data(data) => data_fact(data),
            Validation::Own(_) => "a validator".into(),
        })
    }
}

impl<M: Module> Fit<'_, '_, M> {
    fn train(&mut self) -> Result<()> {
        self.stop_if_asked()?;
        while !self.is_over() && self.train_to_end_of_epoch()? {
            self.close_epoch()?;
        }
        self.finish()
    }

    fn is_over(&self) -> bool {
        let Trainer { position, history, .. } = &*self.trainer;
        // If the run's last step was also its epoch's last, the epoch must still be closed.
        let has_all_epochs =
            matches!(self.length, Length::Epochs(epochs) if history.epochs.len() >= epochs);
        has_all_epochs || (self.has_all_steps() && position.batch == 0)
    }

    fn has_all_steps(&self) -> bool {
        let Trainer { position, history, .. } = &*self.trainer;
        position.is_stopped
            || matches!(self.length, Length::Steps(steps) if history.steps() >= steps)
    }

    /// Returns whether the epoch's batches ran out before the run ended.
    fn train_to_end_of_epoch(&mut self) -> Result<bool> {
        let Trainer { batches, history, position, parallel, .. } = &*self.trainer;
        let mut batches = self.data.batches(
            &parallel.own_share(batches.for_training(self.trainer.passes().seed)),
            history.epochs.len(),
            position.batch,
        )?;
        loop {
            let asked = Instant::now();
            let Some(batch) = batches.next() else { return Ok(true) };
            if self.has_all_steps() {
                return Ok(false);
            }
            self.step(&batch?, asked).map_err(|error| self.save_if_out_of_memory(error))?;
            self.stop_if_asked()?;
        }
    }

    fn step(&mut self, batch: &Batch, asked: Instant) -> Result<()> {
        let waiting = asked.elapsed();
        self.trainer.optimizer.swap_average_out()?;
        if !self.is_probed
            || self.trainer.position.batches_seen.is_multiple_of(STEPS_BETWEEN_MEMORY_CHECKS)
        {
            let Trainer { workers, position, .. } = &mut *self.trainer;
            workers.iter_mut().for_each(|worker| worker.planning.grow_back(position.batches_seen));
        }
        if !self.is_probed {
            self.probe(batch)?;
        }
        let (Outcome { batch: BatchInfo { examples, tokens, .. }, metrics, step }, was_profiled) =
            self.train_and_profile(batch)?;
        let Trainer { position, history, .. } = &mut *self.trainer;
        position.batch += 1;
        position.batches_seen += 1;
        history.examples += examples;
        self.saved_to = None;
        let Some(step) = step else { return Ok(()) };
        position.epoch_metrics.add(&metrics);
        if !step.is_applied {
            history.skipped_updates += 1;
            return Ok(());
        }
        history.losses.push(metrics.loss() as f32);
        history.timings.push(Timing { whole: asked.elapsed(), waiting }, was_profiled);
        self.progress.step([examples, tokens], asked.elapsed(), &position.epoch_metrics, history);
        self.log_step();

        self.trainer.call_back(|callback, run| callback.after_step(run))?;
        let Trainer { checkpoints, folder, history, parallel, .. } = &mut *self.trainer;
        let is_due = folder.as_mut().is_some_and(|folder| folder.end_step(history.steps()));
        if checkpoints.is_some() && parallel.processes.any("ending a step", is_due)? {
            self.save_or_warn();
        }
        Ok(())
    }

    fn probe(&mut self, batch: &Batch) -> Result<()> {
        let data = self.data;
        self.trainer.size_plans_for(data, batch, Purpose::Training)?;
        // Plan first, before any worker's weights take host memory.
        self.trainer.plan_in_all_workers(|trainer, index| {
            trainer.with_planner(index, |planner| planner.plan_attempt(&mut RetryState::default()))
        })?;
        let Trainer { optimizer, validation, batches, .. } = &*self.trainer;
        let (parameters, in_order) = (optimizer.parameters.clone(), batches.in_order().prefetch(0));
        let validation = validation.as_ref().and_then(Validation::data).cloned();
        self.trainer.plan_in_all_workers(|trainer, index| {
            let is_first = trainer.parallel.rank(index) == 0;
            trainer.run_alone(index, None, |passes| {
                // The weights are created while no activations are in the way.
                parameters.iter().try_for_each(Parameter::materialize)?;
                is_first.then(|| passes.probe(batch, data.id_limits())).transpose()?;
                let Some(data) = validation.as_ref().filter(|_| is_first) else { return Ok(()) };
                let first = data.batches(&in_order, 0, 0)?.next();
                let first = first.ok_or(TrainError::NoTargets { which: "validation" })??;
                passes.probe(&first, data.id_limits())
            })
        })?;
        self.is_probed = true;
        self.check_model_files()?;
        // From now on a signal waits for a checkpoint. Until now there was nothing to lose.
        let listens = self.trainer.checkpoints.as_ref().is_some_and(|own| own.handles_signals);
        self.stop_requests.signals = listens.then(SignalListener::start);
        // Only now is it certain that the new run can start.
        self.trainer.folder.as_mut().map_or(Ok(()), Folder::forget_old_run)?;
        self.start_logging();
        Ok(())
    }

    /// Makes a plan for validation, if this process has made no step and so has none.
    fn plan_without_steps(&mut self) -> Result<()> {
        if self.trainer.first().planning.lacks_probes() {
            let batching = self.trainer.parallel.own_share(self.trainer.batches.in_order());
            let validation = self.trainer.validation.as_ref().and_then(Validation::data).cloned();
            let data = validation.as_ref().filter(|own| own.len() != Some(0)).unwrap_or(self.data);
            let first = data.batches(&batching.prefetch(0), 0, 0)?.next();
            first.transpose()?.map_or(Ok(()), |first| {
                self.trainer.size_plans_for(data, &first, Purpose::Evaluating)
            })?;
        }
        self.trainer.with_planner(0, |planner| planner.ensure_plan())
    }

    fn close_epoch(&mut self) -> Result<()> {
        self.plan_without_steps()?;
        if self.trainer.position.epoch_metrics.targets() == 0 {
            return Err(TrainError::NoTargets { which: "training" }.into());
        }
        // It stays until the next step, so that callbacks save the weights that were validated.
        self.trainer.optimizer.swap_average_in()?;
        let validation = self.validate()?;
        let Trainer { optimizer, position, history, best, .. } = &mut *self.trainer;
        let learning_rate = StoredFloat(optimizer.latest_learning_rate()?);
        let training = std::mem::take(&mut position.epoch_metrics).finished();
        history.epochs.push(Epoch { steps: history.steps(), learning_rate, training, validation });
        (position.batch, self.saved_to) = (0, None);
        self.progress.epoch(history);
        best.as_mut().map_or(Ok(()), |best| best.observe(&optimizer.parameters, history))?;
        self.log(EventLog::catch_up);

        self.trainer.call_back(|callback, run| callback.after_epoch(run))?;
        let Trainer { folder, history, .. } = &mut *self.trainer;
        folder.iter_mut().for_each(|folder| folder.mark_as_regular(history.steps()));
        self.save_or_warn();
        self.stop_if_asked()
    }

    fn finish(&mut self) -> Result<()> {
        self.plan_without_steps()?;
        // A run that made no step leaves the checkpoints of the one that it would have replaced.
        let Trainer { folder, parallel, .. } = &*self.trainer;
        let is_due = self.saved_to.is_none()
            && folder.as_ref().is_some_and(|folder| !folder.holds_old_run());
        if parallel.processes.any("finishing", is_due)? {
            if !self.is_probed {
                self.check_model_files()?;
            }
            self.save()?;
        }
        let Trainer { position, history, .. } = &*self.trainer;
        if position.is_stopped {
            self.progress.line(&format!("stopped early, after step {}", history.steps()));
        }
        if let skipped @ 1.. = history.skipped_updates {
            self.progress
                .line(&format!("updates skipped because float16 gradients overflowed: {skipped}"));
        }
        self.trainer.optimizer.swap_average_in()?;
        (self.stop_requests.signals, self.is_ending) = (None, true);
        let last_steps_versions = self.weight_versions();
        self.choose_weights()?;
        self.trainer.call_back(|callback, run| callback.at_end(run))?;
        // Another `fit` could not continue exactly from other weights, so such a run finishes.
        if self.weight_versions() != last_steps_versions {
            self.stop_requests = StopRequests::default();
        }
        self.trainer.history.validation = self.validate()?;
        if let Some(folder) = self.trainer.folder.as_ref().filter(|folder| folder.holds_old_run()) {
            let folder = folder.root().display();
            self.progress
                .line(&format!("no step was made, so the results in {folder} stay as they are"));
        }
        self.save_model()
    }
}
