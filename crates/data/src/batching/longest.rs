//! The largest batch that a data set could give, which the planner must make room for.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{BatchSize, Batching};
use crate::dataset::{Indexed, Source, blocks, share_of};
use crate::error::catch_panic;
use crate::{Batch, Dataset, Result};

/// How many examples are read from a source that does not store their lengths.
const SAMPLES: usize = 256;

impl Dataset {
    /// A batch that needs at least as much memory as any other: the longest examples. The very
    /// longest is at both ends, since a later micro-batch also holds the gradients of earlier ones.
    ///
    /// `None` for an iterator. For an `Indexable`, or after a `map`, only a sample is searched.
    #[doc(hidden)]
    pub fn longest_batch(&self, batching: &Batching) -> Result<Option<Batch>> {
        batching.check()?;
        let Source::Indexed(source) = self.source()? else { return Ok(None) };
        catch_panic(|| {
            let examples = longest(&**source, batching)?.into_iter().map(|index| source.get(index));
            let examples = examples.collect::<Result<Vec<_>>>()?;
            if examples.is_empty() {
                return Ok(None);
            }
            let mut batch = Batch::from_examples(examples)?;
            batch.unknown_target = self.unknown_target;
            Ok(Some(batch))
        })
    }
}

/// The indices of the longest examples that fill one worker's batch.
fn longest(source: &dyn Indexed, batching: &Batching) -> Result<Vec<usize>> {
    let workers = batching.workers;
    let (mut heap, mut tokens) = (BinaryHeap::new(), 0);
    let mut consider = |index: usize, length: usize| {
        let is_over = |examples: usize, tokens: usize| match batching.size {
            BatchSize::Examples(most) => {
                examples > share_of(most, batching.group, 0, workers).len()
            }
            BatchSize::Tokens(most) => {
                // Shares are cut by examples, so one can exceed its tokens by an example.
                let spare = if workers > 1 { tokens / examples.max(1) } else { 0 };
                tokens - spare > most / workers && examples > 1
            }
        };
        let is_short = heap.peek().is_some_and(|&Reverse((shortest, _))| length <= shortest);
        if is_short && is_over(heap.len() + 1, tokens + length) {
            return;
        }
        heap.push(Reverse((length, index)));
        tokens += length;
        while is_over(heap.len(), tokens) {
            tokens -= heap.pop().map_or(0, |Reverse((length, _))| length);
        }
    };
    if source.knows_lengths() {
        for block in blocks(source.len()) {
            for (index, length) in block.clone().zip(source.lengths(block)?) {
                consider(index, length);
            }
        }
    } else {
        for index in (0..source.len()).step_by(source.len().div_ceil(SAMPLES).max(1)) {
            consider(index, source.get(index)?.tokens());
        }
    }
    let mut indices =
        Vec::from_iter(heap.into_sorted_vec().into_iter().map(|Reverse((_, index))| index));
    if let [longest, .., last] = &mut indices[..] {
        *last = *longest;
    }
    Ok(indices)
}
