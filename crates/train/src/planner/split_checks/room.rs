//! Comparing as many examples together as the plan has room for.

use super::Finding;
use tealight_core::internal::{DryRun, Mixing, ParameterExt};
use tealight_core::{Device, Error, Parameter, Result};
use tealight_data::Batch;
use tealight_nn::Module;

use crate::planner::Planner;
use crate::step::Purpose;

/// What a comparison may take beyond the plan. With it, a small model's batch is compared whole.
const BEYOND_PLAN_BYTES: usize = 1 << 20;
const WITHOUT_PLAN_BYTES: usize = 64 << 20;

/// Runs the examples together, and then at most the given number of them alone.
type Comparison<'a> = &'a dyn Fn(&Batch, usize) -> Finding;

impl<M: Module> Planner<'_, '_, M> {
    /// Compares the results of all of `sample`, in parts if need be, and the gradients of one part.
    pub(super) fn compare_as_far_as_fits(&self, sample: &Batch, purpose: Purpose) -> Finding {
        let results = |examples: &Batch, singles| self.passes.compare(examples, purpose, singles);
        let (mut waiting, mut has_compared) = (vec![sample.clone()], false);
        while let Some(examples) = waiting.pop() {
            match self.compare_if_room(&examples, &results)? {
                Some(None) => has_compared = true,
                Some(found) => return Ok(found),
                None => waiting.extend(halves(&examples)),
            }
        }
        if !has_compared {
            return results(&self.passes.lightest_pair(sample, purpose), usize::MAX);
        }
        let parameters = &self.optimizer.parameters;
        let gradients = |examples: &Batch, singles| {
            self.passes.compare_gradients(examples, parameters, singles)
        };
        let ever_smaller =
            std::iter::successors(Some(sample.clone()), |examples| halves(examples).next());
        for examples in ever_smaller.filter(|_| purpose == Purpose::Training) {
            if let Some(found) = self.compare_if_room(&examples, &gradients)? {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// `None` if there is no room.
    fn compare_if_room(
        &self,
        examples: &Batch,
        compare: Comparison<'_>,
    ) -> Result<Option<Option<Mixing>>> {
        if !self.has_room_for(|| compare(examples, 1).map(drop)) {
            return Ok(None);
        }
        let found = compare(examples, usize::MAX);
        self.optimizer.clear_gradients();
        match found {
            Err(Error::OutOfMemory(refusal)) if refusal.hit_limit => Ok(None),
            found => found.map(Some),
        }
    }

    fn has_room_for(&self, work: impl FnOnce() -> Result<()>) -> bool {
        let mut held = self.persistent_tensors(self.index);
        held.retain(|own| own.has_values() && !own.is_borrowed());
        let dry_run = DryRun::begin();
        let materialized = held.iter().try_for_each(Parameter::materialize);
        let before = dry_run.footprints();
        let room = |device: &Device| match self.state.plan() {
            Some(plan) => {
                let planned = plan.footprints().iter().find(|(budget, _)| budget.device == *device);
                planned.map_or(0, |(budget, own)| {
                    (own.needed_bytes + BEYOND_PLAN_BYTES).min(budget.room())
                })
            }
            None => before.get(device).map_or(0, |own| own.needed_bytes) + WITHOUT_PLAN_BYTES,
        };
        materialized.and_then(|()| work()).is_ok()
            && dry_run.footprints().iter().all(|(device, own)| own.needed_bytes <= room(device))
    }
}

/// The halves that still have two or more examples.
fn halves(examples: &Batch) -> impl Iterator<Item = Batch> + use<> {
    let middle = examples.len().div_ceil(2);
    [examples.slice(0..middle), examples.slice(middle..examples.len())]
        .into_iter()
        .filter(|half| half.len() > 1)
}
