//! Whether the splits that the user has asked for can keep batch norm's groups whole.

use tealight_core::Result;
use tealight_nn::{BatchStatistics, Module};

use crate::planner::Planner;
use crate::step::BatchSize;

impl<M: Module> Planner<'_, '_, M> {
    pub(in crate::planner) fn expect_whole_groups(&self) -> Result<()> {
        let (model, workers) = (self.passes.model(), self.parallel.count());
        let Some(group) = self.batches.group else { return Ok(()) };
        let batch = match self.batches.size {
            BatchSize::Examples(examples) => examples,
            BatchSize::Tokens(_) => usize::MAX,
        };
        if let Some(most) = self.passes.micro_batching.examples.filter(|&most| most < batch)
            && let Some(mixing) =
                BatchStatistics::find_groups(model, |own| !most.is_multiple_of(own))
        {
            let way_out = "Make the micro-batch size a multiple of that number, or leave it out";
            return Err(mixing.refusal(format!("micro-batches of {most}"), way_out));
        }
        match BatchStatistics::find_groups(model, |_| batch.div_ceil(group) < workers) {
            Some(mixing) => Err(mixing.refusal(
                format!("sharing batches of {batch} among {workers} workers"),
                "Use smaller groups or larger batches, so that each worker gets a group",
            )),
            None => Ok(()),
        }
    }
}
