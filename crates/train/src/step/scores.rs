//! The scores of a step's micro-batches, from their device to the host.

use tealight_core::internal::{DryRun, measure};
use tealight_core::{Parameter, Result};

use crate::{Metrics, Score};

/// Each waiting score takes host memory that no ledger counts, and reading them waits for a GPU.
const MOST_WAITING: usize = 256;

#[derive(Default)]
pub(crate) struct Scores {
    read: Metrics,
    waiting: Vec<Score>,
}

impl Scores {
    pub(super) fn push(&mut self, score: Score) -> Result<()> {
        if self.waiting.len() == MOST_WAITING {
            // A dry run stays at the limit, so that it covers every batch of fewer passes too.
            self.read_oldest(if DryRun::is_running() { 1 } else { MOST_WAITING }, &[])?;
        }
        self.waiting.push(score.detached()?);
        Ok(())
    }

    /// Reads the scores and each gradient's sum of squares together, so that a step waits for a GPU once.
    pub(super) fn fetch(
        mut self,
        targets: usize,
        parameters: &[Parameter],
    ) -> Result<(Metrics, Vec<f64>)> {
        let squares = self.read_oldest(self.waiting.len(), parameters)?;
        Ok((self.read.over(targets), squares))
    }

    fn read_oldest(&mut self, count: usize, parameters: &[Parameter]) -> Result<Vec<f64>> {
        let sums = self.waiting[..count].iter().flat_map(|score| &score.sums);
        let measured = measure(parameters, &Vec::from_iter(sums.map(|(_, sum)| sum.clone())))?;
        let mut totals = measured.totals.into_iter();
        self.waiting.drain(..count).for_each(|score| score.add_to(&mut self.read, &mut totals));
        Ok(measured.squares)
    }
}

impl From<Vec<Score>> for Scores {
    fn from(waiting: Vec<Score>) -> Self {
        Self { waiting, ..Self::default() }
    }
}
