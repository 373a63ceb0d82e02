//! The probes: the batches that a plan is sized for.

use tealight_core::Result;
use tealight_data::{Batch, Batching, Dataset, Field};
use tealight_nn::Module;

use super::Planner;
use crate::step::Purpose;

#[derive(Clone)]
pub(crate) struct Probes {
    pub purpose: Purpose,
    /// That of the data set.
    pub fingerprint: u64,
    /// A real batch, by which plans are timed.
    pub typical: Batch,
    /// A batch of the longest examples, the same of the validation data, and any batch that has
    /// run out of memory.
    pub heavy: Vec<(Batch, Purpose)>,
}

impl Probes {
    fn all(&self) -> impl Iterator<Item = &Batch> {
        [&self.typical].into_iter().chain(self.heavy.iter().map(|(batch, _)| batch))
    }

    pub fn is_training(&self) -> bool {
        self.purpose == Purpose::Training
    }

    pub fn most_tokens(&self) -> usize {
        self.all().map(Batch::tokens).max().unwrap_or(0)
    }

    pub fn most_examples(&self) -> usize {
        self.all().map(Batch::len).max().unwrap_or(0)
    }

    pub fn batch_bytes(&self) -> usize {
        let total = |batch: &Batch| {
            batch.inputs().iter().chain(batch.targets()).map(Field::size_bytes).sum()
        };
        self.all().map(total).max().unwrap_or(0)
    }
}

impl<M: Module> Planner<'_, '_, M> {
    /// The probes for `data`, unless the present ones cover it. `current` is the batch that is about
    /// to run. It also samples `data` for the split checks.
    pub fn new_probes(
        &mut self,
        data: &Dataset,
        current: &Batch,
        purpose: Purpose,
    ) -> Result<Option<Probes>> {
        let is_training = purpose == Purpose::Training;
        if is_training {
            self.expect_whole_groups()?;
        }
        let validation = self.validation.filter(|_| is_training);
        validation.map_or(Ok(()), |data| self.take_sample(data, None, Purpose::Evaluating))?;
        self.take_sample(data, Some(current), purpose)?;
        let is_covered = |probes: &Probes| match probes.purpose == purpose {
            true => probes.fingerprint == data.fingerprint(),
            false => probes.is_training(),
        };
        if self.state.is_off || self.state.probes.as_ref().is_some_and(is_covered) {
            return Ok(None);
        }

        // The first worker's share is the largest, and never empty.
        let group = self.passes.micro_batching_for(purpose).group;
        let first_share = |batching: Batching| batching.share(0, self.parallel.count()).prefetch(0);
        let current = current.share_of_groups(group, 0, self.parallel.threads());
        // The current batch may be an epoch's remainder, and differs after a resume.
        let first = match (is_training && data.len().is_some()) || current.is_empty() {
            true => first_full_batch(data, first_share(self.batching_for(purpose)))?,
            false => None,
        };
        let typical = first.unwrap_or(current);
        let longest = |data: &Dataset, group| {
            data.longest_batch(&first_share(self.batches.in_order().share_groups(group)))
        };
        let validated = validation.map(|data| longest(data, None)).transpose()?.flatten();
        let heavy = longest(data, group)?.filter(|longest| longest.lengths().ne(typical.lengths()));
        let heavy = [heavy.zip(Some(purpose)), validated.zip(Some(Purpose::Evaluating))];
        let heavy = heavy.into_iter().flatten().collect();
        Ok(Some(Probes { purpose, fingerprint: data.fingerprint(), typical, heavy }))
    }

    pub(super) fn batching_for(&self, purpose: Purpose) -> Batching {
        match purpose {
            Purpose::Training => self.batches.for_training(self.passes.seed),
            _ => self.batches.in_order(),
        }
    }
}

/// The larger of the first two batches, since either may be a remainder.
pub(super) fn first_full_batch(data: &Dataset, batching: Batching) -> Result<Option<Batch>> {
    let first_two: Vec<_> =
        data.batches(&batching.prefetch(0), 0, 0)?.take(2).collect::<Result<_, _>>()?;
    Ok(first_two.into_iter().rev().max_by_key(Batch::len))
}
