//! Which examples make up each batch of an indexed data set.
//!
//! Examples stand in a row of positions, and cuts divide the row into batches. The cuts are the
//! same in every pass over the data; a shuffle changes only which example stands where. So the
//! number of batches is fixed, and any batch is found without those before it.

use std::ops::Range;
use std::sync::Arc;

use super::{Batching, Size};
use crate::dataset::{Buckets, Indexed, Share, blocks};
use crate::io::{Cache, NumberWriter, Numbers};
use crate::random::{permute, random};
use crate::{Batch, Dataset, Result};

enum Cuts {
    Every(usize),
    /// The first position of each batch, and then the end.
    At(Numbers),
}

pub(super) struct Plan {
    source: Arc<dyn Indexed>,
    buckets: Option<Arc<Buckets>>,
    cuts: Cuts,
    seed: Option<u64>,
    share: Share,
}

impl Plan {
    pub fn new(dataset: &Dataset, source: &Arc<dyn Indexed>, batching: &Batching) -> Result<Self> {
        let cache = dataset.cache();
        let buckets = match (batching.is_bucketed(), dataset.buckets().get()) {
            (false, _) => None,
            (true, Some(buckets)) => Some(buckets.clone()),
            (true, None) => {
                let sorted = Arc::new(Buckets::sort(&**source, cache)?);
                Some(dataset.buckets().get_or_init(|| sorted).clone())
            }
        };
        let cuts = match (batching.size, &buckets) {
            (Size::Examples(rows), _) => Cuts::Every(rows),
            (Size::Tokens(budget), Some(buckets)) => {
                cut_by_tokens([Ok(buckets.lengths())], budget, cache)?
            }
            (Size::Tokens(budget), None) => {
                let lengths = blocks(source.len()).map(|block| source.lengths(block));
                cut_by_tokens(lengths, budget, cache)?
            }
        };
        let seed = batching.shuffle.then_some(batching.seed);
        Ok(Self { source: source.clone(), buckets, cuts, seed, share: batching.share })
    }

    /// The number of batches in one pass over the data.
    pub fn len(&self) -> usize {
        match &self.cuts {
            Cuts::Every(rows) => self.source.len().div_ceil(*rows),
            Cuts::At(starts) => starts.len() - 1,
        }
    }

    pub fn batch(&self, pass: u64, index: usize) -> Result<Batch> {
        let shuffle = self.seed.map(|seed| random(seed, pass));
        let cut = match (&self.buckets, shuffle) {
            // Sorted positions would give the short batches first.
            (Some(_), Some(key)) => permute(index, self.len(), key),
            _ => index,
        };
        let whole = self.positions(cut)?;
        let own = self.share.of(whole.len());
        // An empty share takes its fields' shapes from an example that it then drops.
        let read = if own.is_empty() { 0..1 } else { own.clone() };
        let examples = (whole.start + read.start..whole.start + read.end).map(|position| {
            self.source.get(match (&self.buckets, shuffle) {
                (Some(buckets), _) => buckets.index_at(position, shuffle)?,
                (None, Some(key)) => permute(position, self.source.len(), key),
                (None, None) => position,
            })
        });
        let batch = Batch::from_results(examples)?;
        Ok(if own.is_empty() { batch.slice(0..0) } else { batch }.starting_at(own.start))
    }

    fn positions(&self, cut: usize) -> Result<Range<usize>> {
        Ok(match &self.cuts {
            Cuts::Every(rows) => cut * rows..self.source.len().min((cut + 1) * rows),
            Cuts::At(starts) => starts.get(cut)?..starts.get(cut + 1)?,
        })
    }
}

fn cut_by_tokens<Block: IntoIterator<Item = usize>>(
    lengths: impl IntoIterator<Item = Result<Block>>,
    budget: usize,
    cache: &Cache,
) -> Result<Cuts> {
    let mut starts = NumberWriter::new(cache);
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
    starts.finish().map(Cuts::At)
}
