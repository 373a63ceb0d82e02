//! Running statistics: a forward pass proposes new values, and a later event applies them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::identity::Role;
use super::{ParameterExt, WeakParameter};
use crate::context::random::Key;
use crate::context::scope::{Observing, Scope};
use crate::context::threads::count_use;
use crate::context::{self, dry_run};
use crate::{DType, MemoryKind, Parameter, Result, Tensor};

/// A statistic for which a hand-written loop has proposed new values.
struct Pending {
    statistic: WeakParameter,
    /// The training batch that made them.
    batch: Option<Key>,
    /// Whether they come from a part of that batch, so that more may follow.
    is_partial: bool,
    /// Whether a backward pass has run since.
    is_differentiated: bool,
}

fn with_pending<T>(access: impl FnOnce(&mut Vec<Pending>) -> T) -> T {
    let pending = context::with(|state| state.pending_statistics.clone());
    access(&mut pending.get::<Mutex<_>>().lock())
}

/// The pending statistics that `is_wanted` picks.
fn pending_where(is_wanted: impl Fn(&Parameter, &Pending) -> bool) -> Vec<Parameter> {
    let wanted = |own: &Pending| own.statistic.upgrade().filter(|found| is_wanted(found, own));
    with_pending(|pending| pending.iter().filter_map(wanted).collect())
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
    /// if the step is discarded. The last call in a batch counts. If none holds it, that is at the
    /// step that follows an optimizer's `backward`, or right after a tensor's own. In a hand-written
    /// loop, values that are still waiting are also applied by [`set`](Self::set) on any parameter,
    /// and before the next batch.
    pub fn set_at_next_step(&self, values: &Tensor) -> Result<()> {
        self.begin_proposal()?;
        values.note_statistic_by("set_at_next_step");
        let values = self.checked_values(values)?.to_device(MemoryKind::Scratch, self.device())?;
        let values = values.copy(MemoryKind::Scratch, DType::F32)?;
        self.state().storage.proposed = Some(values);
        Ok(())
    }

    /// Whether this is a layer's running statistic, such as a batch norm's `running_mean`. It is
    /// always frozen, and never stays in a file.
    pub fn is_statistic(&self) -> bool {
        self.state().identity.options.role != Role::Weights
    }

    pub(super) fn begin_proposal(&self) -> Result<()> {
        // The order of the calls matters, so two threads of a pass must not both make one.
        count_use(Key::new(Arc::as_ptr(&self.0).addr() as u64), 1)?;
        let scope = Scope::current();
        // A recomputation only repeats what is known.
        let is_new = scope.observing == Observing::Counted || !self.has_proposal();
        if !scope.is_run_by_trainer && scope.tracer.is_none() && !dry_run::is_running() && is_new {
            let (batch, is_partial) = (scope.batch(), scope.examples.is_some());
            let statistic = self.downgrade();
            with_pending(|pending| {
                pending.retain(|other| {
                    other.statistic.upgrade().is_some_and(|own| !own.is_same(self))
                });
                pending.push(Pending { statistic, batch, is_partial, is_differentiated: false });
            });
        }
        Ok(())
    }

    pub(crate) fn has_optimizer(&self) -> bool {
        self.0.optimizers.lock().iter().any(|claim| claim.strong_count() > 0)
    }

    pub(crate) fn has_proposal(&self) -> bool {
        let storage = &self.state().storage;
        storage.proposed.is_some() || storage.observed.is_some()
    }

    pub(crate) fn discard_proposal(&self) {
        let storage = &mut self.state().storage;
        (storage.proposed, storage.observed) = (None, None);
    }
}

/// Discards the gradients, and the new statistics of the passes that led to them.
///
/// A hand-written loop may also do this between its forward and its backward pass, as is the habit
/// in PyTorch. That pass's statistics then stay.
pub fn discard_step(parameters: &[Parameter]) {
    let has_gradients = parameters.iter().any(Parameter::has_gradient);
    let kept = pending_where(|_, own| !(has_gradients && own.is_differentiated));
    for parameter in parameters {
        parameter.clear_gradient();
        if parameter.has_proposal() && !kept.iter().any(|own| own.is_same(parameter)) {
            parameter.discard_proposal();
        }
    }
}

/// For a step that is skipped: discards the new values of the statistics that no optimizer holds.
pub fn discard_unheld_statistics() {
    unheld_statistics().iter().for_each(Parameter::discard_proposal);
}

/// The statistics that no optimizer holds, and that wait for any optimizer's step.
pub(super) fn unheld_statistics() -> Vec<Parameter> {
    pending_where(|statistic, _| !statistic.has_optimizer() && statistic.has_proposal())
}

/// After a backward pass, updates the statistics that no optimizer holds, unless a step or another
/// part of the batch is sure to follow.
pub(crate) fn move_statistics_after_backward() -> Result<()> {
    if !dry_run::is_running() {
        with_pending(|pending| pending.iter_mut().for_each(|own| own.is_differentiated = true));
    }
    let awaits_step = context::with(|state| state.is_optimizers_backward);
    move_where(|statistic, own| {
        !(statistic.has_optimizer()
            || awaits_step
            || (own.is_partial && statistic.tally().is_some()))
    })
}

/// Before a pass over `batch`, or an inference pass, applies what earlier batches proposed.
pub(crate) fn move_statistics_before(batch: Option<Key>) -> Result<()> {
    move_where(|statistic, own| {
        own.batch != batch && (batch.is_some() || !statistic.has_optimizer())
    })
}

pub(super) fn move_all_statistics() -> Result<()> {
    move_where(|_, _| true)
}

/// Applies the waiting proposals that `is_due` picks.
fn move_where(is_due: impl Fn(&Parameter, &Pending) -> bool) -> Result<()> {
    if dry_run::is_running() {
        return Ok(());
    }
    let due = with_pending(|pending| {
        let due = pending.extract_if(.., |own| {
            own.statistic.upgrade().is_none_or(|statistic| is_due(&statistic, own))
        });
        Vec::from_iter(due.filter_map(|own| own.statistic.upgrade()))
    });
    due.iter().filter(|statistic| statistic.has_proposal()).try_for_each(|statistic| {
        statistic.prepare_move()?;
        statistic.state().storage.apply_proposed()
    })
}
