//! Fitting a model into a budget for inference. There is no data for a dry run, so a rule replaces the search.

use std::cmp::Reverse;

use tealight_core::internal::{ParameterExt, Tier};
use tealight_core::{Parameter, Result};
use tealight_nn::Module;

use super::{Choices, Planner};

/// Activations get half of the room, and at most this.
const MOST_RESERVED_BYTES: usize = 256 << 20;

impl<M: Module> Planner<'_, '_, M> {
    /// Keeps to the active plan, or without one to the stated budgets. `extra_bytes` are needed on
    /// the trainer's device beside the activations.
    pub fn prepare_inference(&mut self, extra_bytes: usize) -> Result<()> {
        if self.state.plan().is_some() {
            return Ok(());
        }
        self.stream_what_does_not_fit(extra_bytes)?;
        self.limit_all_without_plan()
    }

    /// Streams the weights of each device whose stated budget has no room for them beside the activations.
    /// No plan for training holds less, so a model that has trained in a budget also predicts in it.
    ///
    /// Weights that are in a file go first, and only as many as must. They also make way where the
    /// memory that is free is too little.
    fn stream_what_does_not_fit(&mut self, extra_bytes: usize) -> Result<()> {
        let stated = &self.state.budgets;
        let has_limit = stated.memory.is_some() || stated.gpu_memory.is_some();
        let has_files = || self.optimizer.parameters.iter().any(Parameter::is_in_file);
        if self.state.is_off || !(has_limit || has_files()) {
            return Ok(());
        }
        let mut choices = Choices::default();
        // The host comes last, and so sees what has left the cards.
        for budget in self.measure_budgets(0)? {
            let is_here = |own: &Parameter| match own.residence().weights {
                Tier::Device => own.device() == budget.device,
                Tier::Host => budget.device.is_cpu(),
                Tier::Disk => false,
            };
            let mut here = self.passes.model.named_parameters();
            here.retain(|(_, own)| is_here(own) && !own.is_borrowed());
            let (bytes, room) =
                (here.iter().map(|(_, own)| own.bytes()).sum::<usize>(), budget.room());
            let extra = if budget.device == self.passes.device { extra_bytes } else { 0 };
            // The ledger rounds a buffer up by at most a sixteenth.
            let reserved = (room / 2)
                .min(MOST_RESERVED_BYTES)
                .saturating_add(extra)
                .saturating_add(extra / 16);
            let mut excess = bytes.saturating_sub(room.saturating_sub(reserved));
            if excess == 0 {
                continue;
            }
            here.retain(|(_, own)| {
                own.is_worth_streaming() && (budget.device.is_cpu() || !own.is_pinned())
            });
            here.sort_by_cached_key(|(_, own)| Reverse((own.is_in_file(), own.bytes())));
            for (name, own) in here {
                if excess == 0 || !(own.is_in_file() || budget.is_stated) {
                    break;
                }
                excess = excess.saturating_sub(if own.is_in_file() { own.bytes() } else { 0 });
                let residence = choices.arrangement.residences.entry(name).or_default();
                residence.weights = Tier::below(budget.device);
            }
            self.apply(&choices);
        }
        let persistent = self.persistent_tensors(self.index);
        persistent.iter().filter(|own| own.awaits_offload()).try_for_each(Parameter::materialize)
    }
}
