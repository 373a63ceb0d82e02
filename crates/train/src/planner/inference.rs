//! Fitting a model into a budget for inference. There is no data for a dry run, so a rule replaces the search.

use tealight_core::internal::{ParameterExt, Tier};
use tealight_core::{Parameter, Result};
use tealight_nn::Module;

use super::{Choices, Planner};

/// Activations get half of the room, and at most this.
const MOST_RESERVED_BYTES: usize = 256 << 20;

impl<M: Module> Planner<'_, '_, M> {
    /// Keeps to the active plan, or without one to the stated budgets.
    pub fn prepare_inference(&mut self) -> Result<()> {
        if self.state.plan().is_some() {
            return Ok(());
        }
        self.stream_what_does_not_fit()?;
        self.limit_all_without_plan()
    }

    /// Streams the weights of each device whose stated budget has no room for them beside the activations.
    /// No plan for training holds less, so a model that has trained in a budget also predicts in it.
    fn stream_what_does_not_fit(&mut self) -> Result<()> {
        let stated = &self.state.budgets;
        if self.state.is_off || (stated.memory.is_none() && stated.gpu_memory.is_none()) {
            return Ok(());
        }
        let mut choices = Choices::default();
        // The host comes last, and so sees what has left the cards.
        for budget in self.measure_budgets(0)?.iter().filter(|budget| budget.is_stated) {
            let is_here = |own: &Parameter| match own.residence().weights {
                Tier::Device => own.device() == budget.device,
                Tier::Host => budget.device.is_cpu(),
                Tier::Disk => false,
            };
            let mut here = self.passes.model.named_parameters();
            here.retain(|(_, own)| is_here(own) && !own.is_borrowed());
            let (bytes, room) =
                (here.iter().map(|(_, own)| own.bytes()).sum::<usize>(), budget.room());
            if bytes > room - (room / 2).min(MOST_RESERVED_BYTES) {
                here.retain(|(_, own)| budget.device.is_cpu() || !own.is_pinned());
                for (name, _) in here {
                    let residence = choices.arrangement.residences.entry(name).or_default();
                    residence.weights = Tier::below(budget.device);
                }
                self.apply(&choices);
            }
        }
        let persistent = self.persistent_tensors(self.index);
        persistent.iter().filter(|own| own.awaits_offload()).try_for_each(Parameter::materialize)
    }
}
