//! Applying a plan to the model, the optimizer and the devices' limits.

use tealight_core::internal::{ParameterExt, PoolLimit, Residence, Tier};
use tealight_core::{Device, Error, Parameter, Result};
use tealight_nn::Module;

use super::budget::Budget;
use super::choices::Candidate;
use super::{ActivePlan, Choices, Plan, Planner, Probes};

impl<M: Module> Planner<'_, '_, M> {
    /// Applies the active plan again after `Module::prepare` has undone it, unless options have changed.
    pub fn restore_plan(&mut self) -> Result<()> {
        let settings = self.settings();
        self.forget_stale_checks(&settings);
        self.state.active.take_if(|active| active.settings != settings);
        match self.state.active.as_ref().map(|active| active.choices.clone()) {
            Some(choices) => self.apply(&choices),
            None if self.state.is_off => self.limit_all_without_plan()?,
            None => self.limit_cards_without_plan()?,
        }
        Ok(())
    }

    pub(super) fn activate(&mut self, chosen: &Candidate, budgets: &[Budget]) -> Result<()> {
        let plan = Plan::new(chosen, budgets)?;
        self.expect_room_on_disk(chosen.report.peak_spilled_bytes)?;
        self.parallel.is_sharded |= chosen.choices.is_sharded;
        self.free_other_shards();
        self.apply(&chosen.choices);
        // What leaves the host goes first, and makes room for what leaves a card.
        let leaving =
            self.persistent_tensors(self.index).into_iter().filter(Parameter::awaits_offload);
        let (from_host, from_cards): (Vec<_>, Vec<_>) =
            leaving.partition(|own| own.occupied_device() == Some(Device::cpu()));
        from_host.iter().chain(&from_cards).try_for_each(Parameter::materialize)?;
        // A card refuses an allocation that it has no room for. A host may kill the process instead.
        let is_limited = |budget: &&Budget| budget.is_stated || budget.device.is_cpu();
        budgets.iter().filter(is_limited).try_for_each(|budget| self.limit(budget))?;

        let expect = |(budget, footprint): &(Budget, _)| PoolLimit::new(budget.device, *footprint);
        let _pool_limits = plan.footprints().iter().map(expect).collect();
        let (settings, choices) = (self.settings(), chosen.choices.clone());
        self.state.active = Some(ActivePlan { settings, choices, plan: Some(plan), _pool_limits });
        Ok(())
    }

    pub(super) fn go_without_plan(&mut self, failure: Error) -> Result<()> {
        let (settings, choices) = (self.settings(), Choices::default());
        self.apply(&choices);
        self.state.active =
            Some(ActivePlan { settings, choices, plan: None, _pool_limits: Vec::new() });
        self.state.failure = Some(failure);
        self.limit_all_without_plan()
    }

    /// Sets the choices without moving any values yet.
    pub(super) fn apply(&mut self, choices: &Choices) {
        choices.arrangement.apply(self.passes.model(), self.passes.device);
        self.passes.micro_batching.planned_tokens = choices.micro_batch_tokens;
        self.passes.narrows_weights = choices.narrows_weights;
        self.passes.most_tokens = self.state.probes.as_ref().map(Probes::most_tokens);
        for (index, parameter) in self.optimizer.parameters.iter().enumerate() {
            let state =
                self.optimizer.moments[index].iter().chain(self.optimizer.average_of(index));
            state.for_each(|tensor| tensor.colocate_with(parameter));
        }
        let tier = if choices.spills_copies { Tier::Disk } else { Tier::Device };
        for copy in self.weight_copies(self.index) {
            copy.set_residence(Residence { weights: tier, moments: tier });
        }
    }

    /// Call this after a sharded step, since another worker's plan may have caused the sharding.
    /// Sharded steps never bring the other shards back, so once is enough.
    pub fn keep_only_own_shard(&mut self) {
        if !std::mem::replace(&mut self.state.holds_only_own_shard, true) {
            self.free_other_shards();
        }
    }

    fn free_other_shards(&self) {
        let shards = self.parallel.shards(&self.optimizer.parameters, self.parallel.is_sharded);
        for (index, moments) in self.optimizer.moments.iter().enumerate() {
            if !shards.is_held_by(index, self.parallel.rank(self.index)) {
                moments.iter().for_each(Parameter::forget_values);
            }
        }
    }
}
