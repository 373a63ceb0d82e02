//! Which examples make up each batch of an indexed data set.
//!
//! Examples are assigned to positions, and boundaries divide the positions into batches. The
//! boundaries are the same in every pass over the data: a shuffle changes only the assignment. So
//! the number of batches is fixed, and any batch can be made without those before it.

use std::sync::Arc;

use super::{BatchSize, Batching};
use crate::dataset::{Buckets, Indexed, blocks, share_of};
use crate::io::{Cache, IndexWriter, Indices};
use crate::parallel::map_on_threads;
use crate::random::{permute, random};
use crate::{Batch, DataError, Dataset, Result};

/// Keeps the draws of augmentation apart from those of the shuffle.
const AUGMENTATION_KEY: u64 = u64::from_le_bytes(*b"augments");
/// Where several threads make a batch, each makes about so many examples before they are packed.
const EXAMPLES_PER_THREAD: usize = 4;

enum Boundaries {
    Every(usize),
    /// The first position of each batch, and then the end.
    At(Indices),
}

pub(super) struct BatchSampler {
    source: Arc<dyn Indexed>,
    buckets: Option<Arc<Buckets>>,
    boundaries: Boundaries,
    batching: Batching,
    unknown_target: Option<u32>,
    /// The number of batches in one pass over the data.
    pass_len: usize,
    /// The number of batches in one epoch.
    pub steps: usize,
}

impl BatchSampler {
    pub fn new(dataset: &Dataset, source: &Arc<dyn Indexed>, batching: &Batching) -> Result<Self> {
        let cache = &dataset.cache;
        let buckets = match (batching.is_bucketed(), dataset.buckets.get()) {
            (false, _) => None,
            (true, Some(buckets)) => Some(buckets.clone()),
            (true, None) => {
                let sorted = Arc::new(Buckets::sort(&**source, cache)?);
                Some(dataset.buckets.get_or_init(|| sorted).clone())
            }
        };
        let boundaries = match (batching.size, &buckets) {
            (BatchSize::Examples(rows), _) => Boundaries::Every(rows),
            (BatchSize::Tokens(budget), Some(buckets)) => {
                cut_by_tokens([Ok(buckets.lengths())], budget, cache)?
            }
            (BatchSize::Tokens(budget), None) => {
                let lengths = blocks(source.len()).map(|block| source.lengths(block));
                cut_by_tokens(lengths, budget, cache)?
            }
        };
        let pass_len = match &boundaries {
            Boundaries::Every(rows) => source.len().div_ceil(*rows),
            Boundaries::At(starts) => starts.len() - 1,
        };
        let steps = batching.steps_per_epoch.unwrap_or(pass_len);
        if pass_len == 0 && steps > 0 {
            let problem = format!("{steps} batches were asked for, but there are no examples");
            return Err(DataError::bad_option("steps_per_epoch", problem));
        }
        let batching = batching.clone().augment(batching.augment && dataset.is_augmented);
        let (source, unknown_target) = (source.clone(), dataset.unknown_target);
        Ok(Self { source, buckets, boundaries, batching, unknown_target, pass_len, steps })
    }

    pub fn batch(&self, epoch: usize, index: usize) -> Result<Batch> {
        let (step, pass_len) =
            (epoch as u128 * self.steps as u128 + index as u128, self.pass_len as u128);
        let (pass, index) = ((step / pass_len) as u64, (step % pass_len) as usize);
        let shuffle = self.batching.shuffle.then(|| random(self.batching.seed, pass));
        let cut = match (&self.buckets, shuffle) {
            // Sorted positions would give the short batches first.
            (Some(_), Some(key)) => permute(index, self.pass_len, key),
            _ => index,
        };
        let whole = match &self.boundaries {
            Boundaries::Every(rows) => cut * rows..self.source.len().min((cut + 1) * rows),
            Boundaries::At(starts) => starts.get(cut)?..starts.get(cut + 1)?,
        };
        let Batching { group, worker, workers, .. } = self.batching;
        let own = share_of(whole.len(), group, worker, workers);
        // A worker with no examples reads one anyway, to get the fields' shapes.
        let read = if own.is_empty() { 0..1 } else { own.clone() };
        let positions = whole.start + read.start..whole.start + read.end;
        let augmentation = random(self.batching.seed ^ AUGMENTATION_KEY, pass);
        let example_at = |position: usize| {
            let index = match (&self.buckets, shuffle) {
                (Some(buckets), _) => buckets.index_at(position, shuffle)?,
                (None, Some(key)) => permute(position, self.source.len(), key),
                (None, None) => position,
            };
            match self.batching.augment {
                true => self.source.augmented(index, augmentation),
                false => self.source.get(index),
            }
        };
        let batch = match self.source.threads() {
            1 => Batch::from_results(positions.map(example_at))?,
            threads => {
                let positions = Vec::from_iter(positions);
                let parts = positions.chunks(threads * EXAMPLES_PER_THREAD);
                let make = |part| map_on_threads(part, threads, |&position| example_at(position));
                Batch::from_results(parts.flat_map(make))?
            }
        };
        let mut batch = if own.is_empty() { batch.slice(0..0) } else { batch };
        (batch.first_example, batch.unknown_target) = (own.start, self.unknown_target);
        Ok(batch)
    }
}

fn cut_by_tokens<Block: IntoIterator<Item = usize>>(
    lengths: impl IntoIterator<Item = Result<Block>>,
    budget: usize,
    cache: &Cache,
) -> Result<Boundaries> {
    let mut starts = IndexWriter::new(cache);
    let (mut position, mut room) = (0, 0);
    for block in lengths {
        for length in block? {
            if length > room {
                starts.push(position)?;
                room = budget;
            }
            room = room.saturating_sub(length);
            position += 1;
        }
    }
    starts.push(position)?;
    starts.finish().map(Boundaries::At)
}
