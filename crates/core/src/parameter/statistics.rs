//! Running statistics: a forward pass proposes new values, and a later event applies them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::WeakParameter;
use crate::context::random::Key;
use crate::context::scope::Scope;
use crate::context::threads::count_use;
use crate::context::{self, dry_run};
use crate::{DType, MemoryKind, Parameter, Result, Tensor};

/// Gives `access` the proposals of a hand-written loop, each with the training batch that made it.
fn with_pending<T>(access: impl FnOnce(&mut Vec<(WeakParameter, Option<Key>)>) -> T) -> T {
    let pending = context::with(|state| state.pending_statistics.clone());
    access(&mut pending.get::<Mutex<_>>().lock())
}

/// Marks parameters as held by an optimizer, until the last clone is dropped.
#[derive(Clone, Default)]
pub struct OptimizerClaim(Arc<()>);

impl OptimizerClaim {
    /// A claim on these parameters.
    pub fn of(parameters: &[Parameter]) -> Self {
        let claim = Self::default();
        for parameter in parameters {
            let mut claims = parameter.0.optimizers.lock();
            claims.retain(|claim| claim.strong_count() > 0);
            claims.push(Arc::downgrade(&claim.0));
        }
        claim
    }
}

impl Parameter {
    /// Sets a running statistic to `values`, once the batch no longer needs the old values.
    ///
    /// If an optimizer holds the statistic, that is when the optimizer next commits a step, and never
    /// if the step is discarded. The last call in a batch counts. Without an optimizer, it is after
    /// the next backward pass. In a hand-written loop, values that are still waiting are also applied
    /// by [`set`](Self::set) on any parameter, and before the next batch.
    pub fn set_at_next_step(&self, values: &Tensor) -> Result<()> {
        // The last call counts, so two threads of a pass must not both make one.
        count_use(Key::new(Arc::as_ptr(&self.0).addr() as u64), 1)?;
        values.note_statistic_by("set_at_next_step");
        let values = self.checked_values(values)?.to_device(MemoryKind::Scratch, self.device())?;
        let values = values.copy(MemoryKind::Scratch, DType::F32)?;
        self.state().storage.proposed = Some(values);
        let scope = Scope::current();
        if !scope.is_run_by_trainer && scope.tracer.is_none() && !dry_run::is_running() {
            with_pending(|pending| {
                pending
                    .retain(|(other, _)| other.upgrade().is_some_and(|other| !other.is_same(self)));
                pending.push((self.downgrade(), scope.batch()));
            });
        }
        Ok(())
    }

    pub(crate) fn has_optimizer(&self) -> bool {
        self.0.optimizers.lock().iter().any(|claim| claim.strong_count() > 0)
    }

    pub(crate) fn has_proposal(&self) -> bool {
        self.state().storage.proposed.is_some()
    }
}

/// After a backward pass, updates the statistics that no optimizer holds.
pub(crate) fn move_statistics_after_backward() -> Result<()> {
    move_statistics(|statistic, _| !statistic.has_optimizer())
}

/// Before a pass over `batch`, or an inference pass, applies what earlier batches proposed.
pub(crate) fn move_statistics_before(batch: Option<Key>) -> Result<()> {
    move_statistics(|statistic, of| of != batch && (batch.is_some() || !statistic.has_optimizer()))
}

/// Applies the waiting proposals that `is_due` picks, given the batch that made each.
pub(super) fn move_statistics(is_due: impl Fn(&Parameter, Option<Key>) -> bool) -> Result<()> {
    if dry_run::is_running() {
        return Ok(());
    }
    let due = with_pending(|pending| {
        let due = pending.extract_if(.., |(statistic, batch)| {
            statistic.upgrade().is_none_or(|statistic| is_due(&statistic, *batch))
        });
        Vec::from_iter(due.filter_map(|(statistic, _)| statistic.upgrade()))
    });
    due.iter().filter(|statistic| statistic.has_proposal()).try_for_each(|statistic| {
        statistic.make_writable()?;
        statistic.state().storage.apply_proposed()
    })
}
