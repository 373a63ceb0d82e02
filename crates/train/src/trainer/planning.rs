//! Making a plan, and putting it into effect.

use serde::{Deserialize, Serialize};
use tealight_core::{
    Device, Error, ErrorKind, Parameter, Result,
    internal::{Expectation, ParameterExt, Replica, Residence, RunLimit, Tier},
};
use tealight_data::{Batch, Dataset};
use tealight_nn::Module;
use tealight_sys::{notice, warn};

use super::{Trainer, probes::Probes, splitting::Purpose};
use crate::{
    Plan,
    planner::{Budget, Budgets, Choices, Rehearsed, Search},
};

#[derive(Default)]
pub(super) struct Planning {
    pub is_off: bool,
    pub budgets: Budgets,
    pub probes: Option<Probes>,
    pub remembered: Option<SavedPlan>,
    /// `None` until it is made, and again once it no longer holds.
    pub in_effect: Option<InEffect>,
    /// Why the model could not be rehearsed.
    pub failure: Option<Error>,
    pub limits: Vec<RunLimit>,
}

impl Planning {
    /// Takes on the options of the process's first worker.
    pub fn follow(&mut self, first: &Self) {
        let (own, given) = (&mut self.budgets, &first.budgets);
        (own.memory, own.gpu_memory) = (given.memory.clone(), given.gpu_memory.clone());
        (own.threads, own.processes, self.is_off) = (given.threads, given.processes, first.is_off);
        if first.probes.is_none() || self.probes.is_none() {
            (self.probes, self.in_effect) = (first.probes.clone(), None);
        }
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.in_effect.as_ref()?.plan.as_ref()
    }
}

/// What a checkpoint keeps of a plan, since another plan would round differently.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedPlan {
    /// The options that it was made for.
    settings: String,
    choices: Choices,
    /// What was free on each device whose lack of memory shaped it.
    pub squeezed: Vec<(String, usize)>,
}

pub(super) struct InEffect {
    settings: String,
    pub choices: Choices,
    pub plan: Option<Plan>,
    _expectations: Vec<Expectation>,
}

impl<M: Module> Trainer<'_, M> {
    /// Sizes the next plan for this data, unless the present one covers it.
    pub(super) fn aim_at(&mut self, data: &Dataset, batch: &Batch, purpose: Purpose) -> Result<()> {
        self.take_sample(data, Some(batch), purpose)?;
        let is_covered = |probes: &Probes| match probes.purpose == purpose {
            true => probes.data == data.fingerprint(),
            false => probes.is_training(),
        };
        if !self.planning.is_off && !self.planning.probes.as_ref().is_some_and(is_covered) {
            let probes = self.probes_of(data, batch, purpose)?;
            for planning in self.team.other_plannings().chain([&mut self.planning]) {
                (planning.probes, planning.in_effect) = (Some(probes.clone()), None);
            }
        }
        Ok(())
    }

    /// After the model has been prepared, which undoes any arrangement.
    pub(super) fn restore_plan(&mut self) -> Result<()> {
        let settings = self.settings();
        self.forget_stale_checks(&settings);
        self.planning.in_effect.take_if(|in_effect| in_effect.settings != settings);
        match self.planning.in_effect.as_ref().map(|in_effect| in_effect.choices.clone()) {
            Some(choices) => self.arrange(&choices),
            None if self.planning.is_off => self.limit_host_without_plan()?,
            None => self.limit_without_plan()?,
        }
        Ok(())
    }

    /// Has a plan in effect, if the planner is on, under which no split changes the result.
    pub(super) fn ensure_plan(&mut self) -> Result<()> {
        let mut is_new = false;
        loop {
            if let (None, Some(probes)) = (&self.planning.in_effect, &self.planning.probes) {
                self.make_plan(&probes.clone())?;
                is_new = true;
            }
            self.trace_samples()?;
            self.compare_samples()?;
            if self.planning.in_effect.is_some() || self.planning.probes.is_none() {
                break;
            }
        }
        let shown = self.planning.plan().filter(|_| is_new && self.shows_progress);
        if let Some(measures @ [_, ..]) = shown.map(Plan::measures) {
            let (rank, device) = (self.team.rank(), self.passes.device);
            let whose = (self.team.count() > 1).then(|| format!(" of worker {rank}, on {device}"));
            notice(format_args!("plan{}: {}", whose.unwrap_or_default(), measures.join("; ")));
        }
        Ok(())
    }

    fn make_plan(&mut self, probes: &Probes) -> Result<()> {
        let mut budgets = self.measure_budgets(probes.batch_bytes())?;
        self.expect_room_anywhere(&budgets, probes.is_training())?;
        self.trace_samples()?;
        let plain = match self.rehearse(probes, &Choices::default(), 1) {
            // A user's own code may have stumbled over a rehearsal's zeros. If not, the step fails too.
            Err(error @ (Error::Other(_) | Error::Wrapped { .. } | Error::Candle { .. }))
                if error.kind() != ErrorKind::Bug =>
            {
                return self.go_without_plan(error);
            }
            // Without dropout in between, layers that do not meet are named rightly.
            Err(error) if probes.is_training() && !matches!(error, Error::InexactSplit { .. }) => {
                let probes = Probes { purpose: Purpose::Evaluating, ..probes.clone() };
                return Err(self.rehearse(&probes, &Choices::default(), 1).err().unwrap_or(error));
            }
            plain => plain?,
        };
        if let Some(layer) = &plain.notes.untrained_layer {
            return Err(ErrorKind::Model.error(format!(
                "{layer} uses a trainable parameter that the model did not have when the trainer was \
                 made, so it would be neither trained nor saved. Make it a field of the model, or freeze it"
            )));
        }
        let is_squeezed =
            |budget: &&Budget| !budget.is_stated && plain.needs(budget.device) > budget.room();
        let squeezed = budgets
            .iter()
            .filter(is_squeezed)
            .map(|budget| (budget.device.to_string(), budget.total_bytes));
        let (settings, squeezed) = (self.settings(), squeezed.collect());
        let (chosen, is_new) = self.choose(probes, &mut budgets, plain)?;
        self.put_into_effect(&chosen, &budgets)?;
        if is_new && probes.is_training() {
            self.planning.remembered =
                Some(SavedPlan { settings, choices: chosen.choices, squeezed });
        }
        Ok(())
    }

    /// The plan, and whether it is another than the remembered one.
    fn choose(
        &mut self,
        probes: &Probes,
        budgets: &mut Vec<Budget>,
        plain: Rehearsed,
    ) -> Result<(Rehearsed, bool)> {
        let settings = self.settings();
        let freedom = self.freedom(probes);
        let is_exact = |plan: &SavedPlan| {
            freedom.mixing.is_none() || plan.choices.micro_batch_tokens.is_none()
        };
        let remembered = self
            .planning
            .remembered
            .clone()
            .filter(|plan| probes.is_training() && plan.settings == settings && is_exact(plan));
        let again = remembered.and_then(|plan| self.rehearse(probes, &plan.choices, 2).ok());
        if let Some(again) = again {
            let earlier = Vec::from_iter(budgets.iter().map(Budget::as_earlier));
            if !again.fits(budgets) && again.fits(&earlier) {
                *budgets = earlier;
            }
            if again.fits(budgets) {
                return Ok((again, false));
            }
            if self.shows_progress {
                warn("the plan so far no longer fits. Another changes the result only by rounding");
            }
        }
        let rehearse = &mut |choices: &Choices| self.rehearse(probes, choices, 1);
        let chosen = Search { rehearse, freedom, budgets: budgets.clone() }.run(plain)?;
        Ok((self.rehearse(probes, &chosen.choices, 2)?, true))
    }

    fn go_without_plan(&mut self, failure: Error) -> Result<()> {
        let (settings, choices) = (self.settings(), Choices::default());
        self.arrange(&choices);
        self.planning.in_effect =
            Some(InEffect { settings, choices, plan: None, _expectations: Vec::new() });
        self.planning.failure = Some(failure);
        self.limit_host_without_plan()
    }

    fn put_into_effect(&mut self, chosen: &Rehearsed, budgets: &[Budget]) -> Result<()> {
        let plan = Plan::new(chosen, budgets)?;
        self.expect_room_on_disk(chosen.notes.peak_spilled_bytes)?;
        self.team.is_sharded |= chosen.choices.is_sharded;
        self.forget_others_moments();
        self.arrange(&chosen.choices);
        // What leaves the host goes first, and makes room for what leaves a card.
        let (from_host, from_cards): (Vec<_>, Vec<_>) = self
            .lasting()
            .into_iter()
            .filter(Parameter::awaits_offload)
            .partition(|own| own.occupied_device() == Some(Device::cpu()));
        from_host.iter().chain(&from_cards).try_for_each(Parameter::materialize)?;
        // A card refuses what it cannot give. A host may kill the process instead.
        let is_limited = |budget: &&Budget| budget.is_stated || budget.device.is_cpu();
        budgets.iter().filter(is_limited).try_for_each(|budget| self.limit(budget))?;

        let expect =
            |(budget, footprint): &(Budget, _)| Expectation::new(budget.device, *footprint);
        let _expectations = plan.allowances().iter().map(expect).collect();
        let (settings, choices) = (self.settings(), chosen.choices.clone());
        self.planning.in_effect =
            Some(InEffect { settings, choices, plan: Some(plan), _expectations });
        Ok(())
    }

    pub(super) fn arrange(&mut self, choices: &Choices) {
        choices.arrangement.apply(self.passes.model, self.passes.device);
        self.passes.cuts.planned_tokens = choices.micro_batch_tokens;
        self.passes.most_tokens = self.planning.probes.as_ref().map(Probes::most_tokens);
        for (parameter, moments) in self.optimizer.parameters.iter().zip(&self.optimizer.moments) {
            moments.iter().for_each(|moment| moment.colocate_with(parameter));
        }
        let tier = if choices.spills_copies { Tier::Disk } else { Tier::Device };
        self.copies()
            .iter()
            .for_each(|copy| copy.set_residence(Residence { weights: tier, moments: tier }));
    }

    /// Makes the weights while no activations are in the way.
    pub(super) fn settle_weights(&self) -> Result<()> {
        self.optimizer.parameters.iter().try_for_each(Parameter::materialize)
    }

    /// Callbacks run once in a process, beside its first worker.
    pub(super) fn copies(&self) -> Vec<Parameter> {
        let callbacks = self.callbacks.iter().filter(|_| Replica::current() == 0);
        let best = self.best.iter().filter(|_| Replica::current() == 0);
        let best = best.flat_map(|best| best.copies()).cloned();
        callbacks.flat_map(|callback| callback.tensors()).chain(best).collect()
    }

    pub(super) fn lasting(&self) -> Vec<Parameter> {
        [self.optimizer.parameters.clone(), self.optimizer.moments.concat(), self.copies()].concat()
    }

    fn settings(&self) -> String {
        let (passes, Budgets { memory, gpu_memory, .. }) = (&self.passes, &self.planning.budgets);
        let budgets =
            [memory, gpu_memory].map(|budget| budget.as_deref().unwrap_or("free")).join(", ");
        let trained = self.optimizer.parameters.iter().filter(|own| !own.is_frozen()).count();
        let (device, precision, cuts) = (passes.device, passes.precision, passes.cuts);
        let bits = if self.optimizer.has_8_bit_state { 8 } else { 32 };
        format!(
            "{budgets}, {device}, {precision}, {}, {cuts}, {trained} trained in {bits} bits",
            self.batches
        )
    }
}
