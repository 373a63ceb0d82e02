//! A plan that shrinks when memory runs out, and grows back when it returns.

use tealight_core::{Device, Error, OutOfMemory, Result};
use tealight_data::Batch;
use tealight_nn::Module;
use tealight_sys::warn;

use super::{
    Trainer,
    splitting::{PlanMixes, Purpose},
};
use crate::TrainError;

/// A plan that has failed twice gives way to one that needs at most this share of what was refused.
const SHRINKING: f64 = 0.85;
/// How much more must be free for a new plan to be worth making.
const GROWTH: f64 = 1.15;

/// How often a device that refused memory which it showed as free is given another chance.
const CEILING_STEPS: u64 = 200;

/// How often one piece of work has run out of memory.
#[derive(Default)]
pub(super) struct RetryState {
    failures: usize,
    /// The last refusal, if it was a limit's.
    over_limit: Option<Box<OutOfMemory>>,
}

impl<M: Module> Trainer<'_, M> {
    /// Does `work` under the plan, and again under a leaner one for as long as memory runs out.
    /// Work that fails must have changed nothing. `batch` is its batch, and what for.
    pub(super) fn recovering<T>(
        &mut self,
        batch: Option<(&Batch, Purpose)>,
        mut work: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (mut setbacks, mut failure) = (RetryState::default(), None);
        loop {
            self.plan_after(failure, batch, &mut setbacks)?;
            match work(self) {
                Ok(result) => {
                    self.report_missing_plan();
                    return Ok(result);
                }
                Err(error) => failure = Some(error),
            }
        }
    }

    /// Only work that has succeeded shows that it was the rehearsal that went wrong.
    pub(super) fn report_missing_plan(&mut self) {
        if let Some(failure) = self.planning.failure.take() {
            warn(format_args!(
                "there is no memory plan, because rehearsing a step failed: {failure}"
            ));
        }
    }

    /// Has a plan in effect for the next attempt, or passes on a failure that no plan mends.
    pub(super) fn plan_after(
        &mut self,
        mut failure: Option<Error>,
        batch: Option<(&Batch, Purpose)>,
        RetryState { failures, over_limit }: &mut RetryState,
    ) -> Result<()> {
        let found = failure.as_ref().and_then(Error::downcast_ref).zip(batch);
        if let Some((PlanMixes(mixing), (_, purpose))) = found {
            self.heed(purpose, Some(mixing.clone()));
            failure = None;
        }
        loop {
            match failure.take().map_or_else(|| self.ensure_plan(), Err) {
                Err(Error::OutOfMemory(refusal)) if self.can_shrink(*failures) => {
                    self.shrink(&refusal, batch.filter(|_| *failures == 0), *failures > 0)?;
                    (*failures, *over_limit) =
                        (*failures + 1, refusal.hit_limit.then_some(refusal));
                }
                Ok(()) => return Ok(()),
                Err(error) => {
                    let had_ceilings =
                        !std::mem::take(&mut self.planning.budgets.ceilings).is_empty();
                    // If no plan, however lean, left room enough, the plan was never the cause.
                    let is_refusal =
                        matches!(error.downcast_ref(), Some(TrainError::DoesNotFit { .. }));
                    return Err(over_limit
                        .take()
                        .filter(|_| had_ceilings && is_refusal)
                        .map_or(error, Error::OutOfMemory));
                }
            }
        }
    }

    fn can_shrink(&self, failures: usize) -> bool {
        // After this many, a twentieth of a percent of the first plan would be left.
        const MOST_FAILURES: usize = 48;
        let is_unplanned =
            self.planning.in_effect.as_ref().is_some_and(|in_effect| in_effect.plan.is_none());
        self.planning.probes.is_some() && !is_unplanned && failures < MOST_FAILURES
    }

    /// The first time it is enough to look again at what is free, and at the batch that failed.
    fn shrink(
        &mut self,
        refusal: &OutOfMemory,
        batch: Option<(&Batch, Purpose)>,
        is_repeated: bool,
    ) -> Result<()> {
        let device = refusal.device;
        if self.shows_progress {
            warn(format_args!(
                "{device} ran out of memory in {}. Planning again",
                refusal.request.layer
            ));
        }
        if is_repeated {
            self.planning.budgets.ceilings_expire = !refusal.hit_limit;
            let ceiling = self.planning.budgets.ceilings.entry(device).or_insert(usize::MAX);
            let refused = refusal.usage.used_bytes.saturating_add(refusal.request.bytes);
            *ceiling = (refused.min(*ceiling) as f64 * SHRINKING) as usize;
        }
        if let Some((probes, (batch, purpose))) =
            self.planning.probes.as_mut().zip(batch.filter(|_| refusal.hit_limit))
        {
            probes.heavy.push((batch.clone(), purpose));
        }
        self.history.recoveries += 1;
        self.planning.in_effect = None;
        self.optimizer.clear_gradients();
        device.release()
    }

    /// Plans again if a device that was short of memory has much more of it now.
    pub(super) fn grow_back(&mut self) -> Result<()> {
        let squeezed = self.planning.remembered.iter().flat_map(|plan| &plan.squeezed);
        let budgets = &self.planning.budgets;
        let is_due = self.position.batches_seen.is_multiple_of(CEILING_STEPS);
        let mut has_grown = is_due && budgets.ceilings_expire && !budgets.ceilings.is_empty();
        for (name, then) in squeezed {
            let now =
                name.parse::<Device>().and_then(|device| budgets.free_bytes(device)).unwrap_or(0);
            has_grown |= now as f64 > *then as f64 * GROWTH;
        }
        if has_grown {
            self.planning.budgets.ceilings.clear();
            (self.planning.remembered, self.planning.in_effect) = (None, None);
        }
        Ok(())
    }
}
