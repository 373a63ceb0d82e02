//! Updating a run's TensorBoard events and its HTML report.
//!
//! Only the first worker writes them. A failure to write is a warning, and training goes on.

use std::time::Instant;

use tealight_core::internal::take_recent_footprint;
use tealight_core::{Error, ErrorKind, Result};
use tealight_data::Batch;
use tealight_nn::{Module, Summary};

use super::{Fit, Outcome, Trainer};
use crate::checkpoint::Folder;
use crate::report::profile::profile_briefly;
use crate::report::tensorboard::EventLog;
use crate::report::{Report, RunState, Status};
use crate::{History, TrainError};

impl<M: Module> Fit<'_, '_, M> {
    pub(super) fn check_report(&self) -> Result<()> {
        let Trainer { report, parallel, .. } = &*self.trainer;
        report.as_ref().filter(|_| parallel.processes.is_first()).map_or(Ok(()), Report::check)
    }

    /// Replaces an earlier run's events, so call this only once the run is certain to start.
    pub(super) fn start_logging(&mut self) {
        let Trainer { events, report, parallel, .. } = &*self.trainer;
        self.is_logging = parallel.processes.is_first() && (events.is_some() || report.is_some());
        if self.is_logging {
            self.devices.iter().for_each(|&device| _ = take_recent_footprint(device));
            self.log(EventLog::open);
        }
    }

    /// Trains on a batch. Also returns whether the step was slowed by profiling for the report.
    pub(super) fn train_and_profile(&mut self, batch: &Batch) -> Result<(Outcome, bool)> {
        let Trainer { report, optimizer, history, .. } = &*self.trainer;
        let steps_left = optimizer.run_steps.map(|all| all.saturating_sub(history.steps()));
        if !(self.is_logging && report.as_ref().is_some_and(|own| own.wants_profile(steps_left))) {
            return Ok((self.trainer.train_on(batch)?, false));
        }
        let began = Instant::now();
        let (outcome, profile) = profile_briefly(|| self.trainer.train_on(batch));
        let (outcome, took) = (outcome?, began.elapsed());
        let is_whole = outcome.step.as_ref().is_some_and(|step| step.is_applied);
        if let (Some(report), true) = (&mut self.trainer.report, is_whole) {
            report.profiled.add(&profile, took, &self.devices);
        }
        Ok((outcome, true))
    }

    pub(super) fn log_step(&mut self) {
        if !self.is_logging {
            return;
        }
        let rate = self.trainer.optimizer.latest_learning_rate().unwrap_or(f64::NAN);
        let memory =
            Vec::from_iter(self.devices.iter().map(|&one| (one, take_recent_footprint(one))));
        self.log(|events, history| events.step(history, rate, &memory));
        let Trainer { report: Some(report), history, .. } = &mut *self.trainer else { return };
        report.add_step(history.steps(), rate, &memory);
        if report.is_due() {
            self.write_report(Status::Running);
        }
    }

    pub(super) fn end_logging(&mut self, failure: Option<&Error>) {
        let Trainer { folder, report, parallel, .. } = &*self.trainer;
        let is_folder_refused = matches!(
            failure.and_then(Error::downcast_ref),
            Some(TrainError::ForeignFile { .. } | TrainError::OutputIsInput { .. })
        );
        if !parallel.processes.is_first() || (is_folder_refused && !self.is_logging) {
            return;
        }
        // A run that made no step leaves the earlier run's events and report.
        if folder.as_ref().is_some_and(Folder::holds_old_run) {
            if failure.is_none() && !report.as_ref().is_some_and(|own| own.path.exists()) {
                self.write_report(Status::Finished);
            }
            return;
        }
        let status = match failure {
            None => Status::Finished,
            Some(error) if error.kind() == ErrorKind::Stopped => Status::Interrupted,
            Some(error) => Status::Failed(error.to_string()),
        };
        if failure.is_none() {
            self.log(EventLog::open);
        }
        self.log(|events, history| {
            events.end(history, history.validation().filter(|_| failure.is_none()))
        });
        self.write_report(status);
    }

    pub(super) fn log(&mut self, write: impl FnOnce(&mut EventLog, &History) -> Result<()>) {
        let Trainer { events, history, .. } = &mut *self.trainer;
        if let Some(Err(error)) = events.as_mut().map(|events| write(events, history)) {
            *events = None;
            self.progress.warn(format!("{error}. TensorBoard gets no more of this run"));
        }
    }

    fn write_report(&mut self, status: Status) {
        let Some(mut report) = self.trainer.report.take() else { return };
        let passes = self.trainer.passes();
        let Trainer { optimizer, batches, parallel, .. } = &*self.trainer;
        let devices = Vec::from_iter(parallel.devices().iter().map(ToString::to_string));
        let settings = vec![
            ("device", devices.join(", ")),
            ("workers", parallel.count().to_string()),
            ("precision", passes.precision.to_string()),
            ("optimizer", optimizer.name()),
            ("learning rate", optimizer.describe_rates()),
            ("batches", batches.to_string()),
            ("seed", passes.seed.to_string()),
        ];
        let summary = Summary::new(passes.model(), passes.device, passes.precision);
        let plan = self.trainer.current_plan();
        let worst_pictures = match status {
            Status::Finished => self.worst_pictures().unwrap_or_else(|error| {
                self.progress.warn(format!("{error}. So the report shows no pictures"));
                Vec::new()
            }),
            _ => Vec::new(),
        };
        let Trainer { history, class_names, .. } = &*self.trainer;
        let state =
            RunState { status, history, summary, plan, settings, class_names, worst_pictures };
        if let Some(error) = report.write(&state) {
            self.progress.warn(format!("{error}. The run is not affected"));
        }
        self.trainer.report = Some(report);
    }
}
