//! Room for a model that only answers. There is no data to rehearse on, so one rule stands in for a plan.

use tealight_core::{
    Parameter, Result,
    internal::{ParameterExt, Tier},
};
use tealight_nn::Module;

use super::Trainer;
use crate::planner::Choices;

/// An answer's activations get half of the room, and at most this.
const MOST_RESERVED_BYTES: usize = 256 << 20;

impl<M: Module> Trainer<'_, M> {
    /// Streams the weights of each device whose stated budget has no room for them beside an answer.
    /// No plan for training holds less, so what has trained in a budget answers in it.
    pub(super) fn stream_what_does_not_fit(&mut self) -> Result<()> {
        let stated = &self.planning.budgets;
        if self.planning.is_off || (stated.memory.is_none() && stated.gpu_memory.is_none()) {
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
                self.arrange(&choices);
            }
        }
        let lasting = self.lasting();
        lasting.iter().filter(|own| own.awaits_offload()).try_for_each(Parameter::materialize)
    }
}
