//! Refusing to split a batch whose examples influence each other.

use tealight_core::internal::{Mixing, Tracer};
use tealight_core::{Error, ErrorKind, Result};

use super::Passes;

/// A micro-batch that the planner chose has mixed its examples. The step is repeated unsplit.
#[derive(Debug, thiserror::Error)]
#[error("the planned micro-batches would change the result, because {0}")]
pub(crate) struct PlannedSplitMixes(pub Mixing);

impl<M> Passes<'_, M> {
    /// Runs `pass`. A part of a split batch is traced and then checked, because code may start to
    /// mix examples at any step.
    pub(super) fn traced_if_split<T>(
        &self,
        is_split: bool,
        pass: impl FnOnce() -> Result<T>,
        check: impl FnOnce(&Tracer, &T) -> Result<(), Mixing>,
    ) -> Result<T> {
        let Some(tracer) = is_split.then(Tracer::of_step).flatten() else { return pass() };
        let result = tracer.run(pass)?;
        check(&tracer, &result).map_err(|mixing| self.inexact_split(mixing, self.workers > 1))?;
        Ok(result)
    }

    /// The error of a pass that has turned out to change the result.
    pub(super) fn inexact_split(&self, mixing: Mixing, is_shared: bool) -> Error {
        if is_shared {
            refuse_workers(&mixing, self.workers)
        } else if self.micro_batching.is_left_to_planner() {
            ErrorKind::Model.error(PlannedSplitMixes(mixing))
        } else {
            refuse_micro_batches(&mixing)
        }
    }
}

pub(crate) fn refuse_micro_batches(mixing: &Mixing) -> Error {
    mixing.refusal(
        "micro-batches",
        "Leave the micro-batch size out, and the planner saves memory in ways that keep batches whole",
    )
}

pub(crate) fn refuse_workers(mixing: &Mixing, workers: usize) -> Error {
    let split = format!("sharing batches among {workers} workers");
    mixing.refusal(split, "Train on one device, or pin layers to several")
}
