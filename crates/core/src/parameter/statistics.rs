//! When a running statistic takes the values that a forward pass has proposed for it.

use std::{
    cell::RefCell,
    sync::{Arc, Weak},
};

use super::WeakParameter;
use crate::{
    DType, MemoryKind, Parameter, Result, Tensor, context::dry_run, context::random::Key,
    context::scope::Scope,
};

thread_local! {
    /// The proposals of a hand-written loop, each with the training pass that made it.
    static PENDING: RefCell<Vec<(WeakParameter, Option<Key>)>> = RefCell::default();
}

/// An optimizer's claim on its parameters, which ends when the last clone is dropped.
#[derive(Clone, Default)]
pub struct Ownership(Arc<()>);

impl Ownership {
    /// A claim on these parameters.
    pub fn of(parameters: &[Parameter]) -> Self {
        let ownership = Self::default();
        for parameter in parameters {
            let mut owners = parameter.0.optimizers.lock();
            owners.retain(|owner| owner.strong_count() > 0);
            owners.push(Arc::downgrade(&ownership.0));
        }
        ownership
    }
}

impl Parameter {
    /// Sets a running statistic to `values` once they are no longer needed as they were.
    ///
    /// If an optimizer holds it, that is when the optimizer next commits a step, and not at all if
    /// that step is thrown away; the last call of a batch counts. Otherwise it is after the next
    /// backward pass. Values that no step or backward pass follows are taken before the next batch.
    pub fn set_at_next_step(&self, values: &Tensor) -> Result<()> {
        values.note_kept_by("set_at_next_step");
        let values = self.fit(values)?.to_device(MemoryKind::Scratch, self.device())?;
        let values = values.copy(MemoryKind::Scratch, DType::F32)?;
        self.state().proposed = Some(values);
        let scope = Scope::current();
        if !scope.is_trainers && scope.tracer.is_none() && !dry_run::is_running() {
            PENDING.with_borrow_mut(|pending| {
                pending
                    .retain(|(other, _)| other.upgrade().is_some_and(|other| !other.is_same(self)));
                pending.push((self.downgrade(), scope.batch()));
            });
        }
        Ok(())
    }

    /// Throws away the gradient, and the values that were proposed.
    #[doc(hidden)]
    pub fn discard_step(&self) {
        self.clear_gradient();
        self.state().proposed = None;
    }

    pub(crate) fn has_optimizer(&self) -> bool {
        self.0.optimizers.lock().iter().any(|owner: &Weak<()>| owner.strong_count() > 0)
    }

    fn take_proposal(&self) -> Result<()> {
        if self.state().proposed.is_none() {
            return Ok(());
        }
        self.make_writable()?;
        let mut state = self.state();
        state.proposed.take().map_or(Ok(()), |values| state.overwrite(&values))
    }
}

/// After a backward pass, moves the statistics that no optimizer will.
pub(crate) fn move_statistics_after_backward() -> Result<()> {
    move_statistics(|statistic, _| !statistic.has_optimizer())
}

/// An update that is written by hand is a step too, whatever optimizer there is.
pub(super) fn move_statistics_with_update() -> Result<()> {
    move_statistics(|_, _| true)
}

/// Before a pass over `batch`, or an inference pass, moves those that earlier batches have left.
pub(crate) fn move_statistics_before(batch: Option<Key>) -> Result<()> {
    move_statistics(|statistic, of| of != batch && (batch.is_some() || !statistic.has_optimizer()))
}

fn move_statistics(is_due: impl Fn(&Parameter, Option<Key>) -> bool) -> Result<()> {
    if dry_run::is_running() {
        return Ok(());
    }
    let mut due = Vec::new();
    PENDING.with_borrow_mut(|pending| {
        pending.retain(|(statistic, batch)| match statistic.upgrade() {
            Some(statistic) if !is_due(&statistic, *batch) => true,
            statistic => {
                due.extend(statistic);
                false
            }
        });
    });
    due.iter().try_for_each(Parameter::take_proposal)
}
