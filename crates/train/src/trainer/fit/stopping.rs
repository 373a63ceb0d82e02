//! Ending a run early, because of a signal or the trainer's stop flag.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use tealight_core::Result;
use tealight_nn::Module;
use tealight_sys::SignalListener;

use super::{Fit, Trainer};
use crate::TrainError;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum StopReason {
    Signal(i32),
    Flag,
}

/// The sources of a request to stop.
#[derive(Default)]
pub(super) struct StopRequests {
    pub flag: Option<Arc<AtomicBool>>,
    pub signals: Option<SignalListener>,
    /// A request holds even if the flag is cleared again, as it may have cut a validation short.
    pub seen: Option<StopReason>,
}

impl StopRequests {
    pub fn pending(&mut self) -> Option<StopReason> {
        let signal = self.signals.as_ref().and_then(SignalListener::received);
        let is_flagged = self.flag.as_ref().is_some_and(|flag| flag.load(Ordering::SeqCst));
        let reason = signal.map(StopReason::Signal).or(is_flagged.then_some(StopReason::Flag));
        self.seen = reason.or(self.seen);
        self.seen
    }
}

impl<M: Module> Fit<'_, '_, M> {
    /// Saves and returns an error in all workers if one was asked to stop. It also tells all
    /// workers when a callback has ended the run in one.
    pub(super) fn stop_if_asked(&mut self) -> Result<()> {
        let Trainer { position, parallel, .. } = &mut *self.trainer;
        let own = (self.stop_requests.pending(), position.is_stopped);
        let all = parallel.processes.agree("going on", Ok(own))?;
        position.is_stopped = all.iter().any(|&(_, is_stopped)| is_stopped);
        let Some(reason) = all.iter().find_map(|&(reason, _)| reason) else { return Ok(()) };
        let checkpoint = if self.may_save() { self.save()? } else { self.saved_to.clone() };
        let step = self.trainer.history.steps();
        Err(match reason {
            StopReason::Flag => TrainError::Stopped { step, checkpoint },
            StopReason::Signal(signal) => {
                TrainError::Interrupted { step, signal, checkpoint: checkpoint.unwrap_or_default() }
            }
        }
        .into())
    }

    /// For `work` that cannot be interrupted: saves first, then lets a signal end the process.
    pub(super) fn with_signals_released<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let may_release = self.stop_requests.signals.is_some()
            && (self.saved_to.is_some() || self.save().is_ok());
        self.stop_if_asked()?;
        self.stop_requests.signals.iter_mut().for_each(|signals| signals.set_active(!may_release));
        let outcome = work(self);
        self.stop_requests.signals.iter_mut().for_each(|signals| signals.set_active(true));
        outcome
    }
}
