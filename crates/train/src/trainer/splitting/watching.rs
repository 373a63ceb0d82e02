//! Tracing the real passes of split batches, because code may start to mix examples at any step.

use tealight_core::{
    ErrorKind, Result,
    internal::{Mixing, Tracer},
};

use super::{refuse_micro_batches, refuse_workers};
use crate::trainer::passes::Passes;

/// A pass that the planner had cut has mixed its examples. The step is made again, whole.
#[derive(Debug, thiserror::Error)]
#[error("the planned micro-batches would change the result, because {0}")]
pub(in crate::trainer) struct PlanMixes(pub Mixing);

impl<M> Passes<'_, M> {
    /// Does a pass's `work`. If its batch is split, it then has to pass `check`.
    pub(in crate::trainer) fn watching<T>(
        &self,
        is_split: bool,
        work: impl FnOnce() -> Result<T>,
        check: impl FnOnce(&Tracer, &T) -> Result<(), Mixing>,
    ) -> Result<T> {
        let Some(tracer) = is_split.then(Tracer::of_step).flatten() else { return work() };
        let result = tracer.run(work)?;
        match check(&tracer, &result) {
            Ok(()) => Ok(result),
            Err(mixing) if self.workers > 1 => Err(refuse_workers(&mixing, self.workers)),
            Err(mixing) if self.cuts.is_free() => Err(ErrorKind::Model.error(PlanMixes(mixing))),
            Err(mixing) => Err(refuse_micro_batches(&mixing)),
        }
    }
}
