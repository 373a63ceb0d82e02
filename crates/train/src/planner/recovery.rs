//! Shrinking a plan when memory runs out, and growing it again when memory returns.

use tealight_core::{Device, Error, OutOfMemory, Result};
use tealight_data::Batch;
use tealight_nn::Module;
use tealight_sys::warn;

use super::{Planner, PlannerState};
use crate::TrainError;
use crate::step::{PlannedSplitMixes, Purpose};

/// After a second failure, the next plan may need at most this share of what was refused.
const SHRINK_FACTOR: f64 = 0.85;
/// After so many failures, a twentieth of a percent of the first plan would be left.
const MOST_FAILURES: usize = 48;
/// Free memory must grow by this factor for a new plan to be worth making.
const GROWTH_FACTOR: f64 = 1.15;
/// The steps after which a device that refused memory it showed as free is tried again.
const CEILING_STEPS: u64 = 200;

/// One worker's attempts at one piece of work.
#[derive(Default)]
pub(crate) struct RetryState<'b> {
    /// The error of the latest attempt. [`can_replan_after`] must hold for it.
    pub failure: Option<Error>,
    batch: Option<(&'b Batch, Purpose)>,
    times_out_of_memory: usize,
    /// The latest refusal of memory, if it came from a limit and not from the device.
    over_limit: Option<Box<OutOfMemory>>,
}

impl<'b> RetryState<'b> {
    pub fn new(batch: Option<(&'b Batch, Purpose)>) -> Self {
        Self { batch, ..Self::default() }
    }
}

/// Whether another plan may avoid this error.
pub(crate) fn can_replan_after(error: &Error) -> bool {
    matches!(error, Error::OutOfMemory(_)) || error.downcast_ref::<PlannedSplitMixes>().is_some()
}

impl<M: Module> Planner<'_, '_, M> {
    /// Activates a plan for the next attempt, or returns the failure if no plan can avoid it.
    pub fn plan_attempt(&mut self, retry: &mut RetryState<'_>) -> Result<()> {
        let mixed = retry.failure.as_ref().and_then(Error::downcast_ref).zip(retry.batch);
        if let Some((PlannedSplitMixes(mixing), (_, purpose))) = mixed {
            self.set_mixing(purpose, Some(mixing.clone()));
            retry.failure = None;
        }
        if let Some((_, purpose)) = retry.batch {
            self.check_this_step(purpose)?;
        }
        loop {
            match retry.failure.take().map_or_else(|| self.ensure_plan(), Err) {
                Ok(()) => return Ok(()),
                Err(Error::OutOfMemory(refusal)) if self.can_shrink(retry) => {
                    self.shrink(&refusal, retry)?;
                    retry.times_out_of_memory += 1;
                    retry.over_limit = refusal.hit_limit.then_some(refusal);
                }
                Err(error) => {
                    let had_ceilings = !std::mem::take(&mut self.state.budgets.ceilings).is_empty();
                    let is_refusal =
                        matches!(error.downcast_ref(), Some(TrainError::DoesNotFit { .. }));
                    // If even the leanest plan ran out, the cause was the allocation and not the plan.
                    let cause = retry.over_limit.take().filter(|_| had_ceilings && is_refusal);
                    return Err(cause.map_or(error, Error::OutOfMemory));
                }
            }
        }
    }

    fn can_shrink(&self, retry: &RetryState<'_>) -> bool {
        let is_unplanned = self.state.active.as_ref().is_some_and(|active| active.plan.is_none());
        self.state.probes.is_some() && !is_unplanned && retry.times_out_of_memory < MOST_FAILURES
    }

    /// The first time, it is enough to measure free memory again and to plan for the batch that
    /// failed. Later times lower the device's ceiling.
    fn shrink(&mut self, refusal: &OutOfMemory, retry: &RetryState<'_>) -> Result<()> {
        let (device, state) = (refusal.device, &mut *self.state);
        if self.is_verbose {
            let layer = &refusal.request.layer;
            warn(format_args!("{device} ran out of memory in {layer}. Planning again"));
        }
        if retry.times_out_of_memory > 0 {
            state.budgets.ceilings_expire = !refusal.hit_limit;
            let ceiling = state.budgets.ceilings.entry(device).or_insert(usize::MAX);
            let refused = refusal.usage.used_bytes.saturating_add(refusal.request.bytes);
            *ceiling = (refused.min(*ceiling) as f64 * SHRINK_FACTOR) as usize;
        } else if let (Some(probes), Some((batch, purpose)), true) =
            (&mut state.probes, retry.batch, refusal.hit_limit)
        {
            probes.heavy.push((batch.clone(), purpose));
        }
        *self.recoveries += 1;
        state.forget_plan();
        self.optimizer.clear_gradients();
        device.release()
    }
}

impl PlannerState {
    /// Drops the plan if a device that was short of memory has much more of it now.
    pub fn grow_back(&mut self, batches_seen: u64) {
        let budgets = &self.budgets;
        let has_expired = batches_seen.is_multiple_of(CEILING_STEPS)
            && budgets.ceilings_expire
            && !budgets.ceilings.is_empty();
        let has_grown = |(name, then): &(String, usize)| {
            let now = name.parse::<Device>().and_then(|device| budgets.free_bytes(device));
            now.is_ok_and(|now| now as f64 > *then as f64 * GROWTH_FACTOR)
        };
        if has_expired || self.saved.iter().flat_map(|plan| &plan.memory_limited).any(has_grown) {
            self.budgets.ceilings.clear();
            (self.saved, self.active) = (None, None);
        }
    }
}
