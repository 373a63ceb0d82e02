//! Batches from a user's iterator, in the iterator's order.

use std::iter::{self, Fuse, Peekable};

use super::{BatchSize, Batching};
use crate::dataset::ExampleStream;
use crate::{Batch, DataError, Example, Result};

pub(super) fn batches(
    examples: ExampleStream,
    batching: Batching,
    first_batch: usize,
) -> impl Iterator<Item = Result<Batch>> {
    let Batching { size, steps_per_epoch, worker, workers, group, .. } = batching;
    let (mut examples, mut count) = (examples.fuse().peekable(), 0);
    let mut next_batch = move || {
        // An iterator cannot seek, so a resumed epoch reads and discards the earlier batches.
        while steps_per_epoch.is_none_or(|steps| count < steps) {
            let examples = take_batch(&mut examples, size)?;
            if examples.is_empty() {
                let Some(steps) = steps_per_epoch else { break };
                let problem = format!(
                    "{steps} batches were asked for, but the iterator ended after {count}. \
                     Lower it, or leave it out to read to the end"
                );
                return Err(DataError::bad_option("steps_per_epoch", problem));
            }
            count += 1;
            if count > first_batch {
                let batch = Batch::from_examples(examples)?;
                return Ok(Some(if workers == 1 {
                    batch
                } else {
                    batch.share_of_groups(Some(group), worker, workers)
                }));
            }
        }
        Ok(None)
    };
    iter::from_fn(move || next_batch().transpose())
}

fn take_batch(stream: &mut Peekable<Fuse<ExampleStream>>, size: BatchSize) -> Result<Vec<Example>> {
    let budget = match size {
        BatchSize::Examples(rows) => return stream.take(rows).collect(),
        BatchSize::Tokens(budget) => budget,
    };
    let (mut examples, mut tokens) = (Vec::new(), 0);
    while let Some(example) = stream.next_if(|next| {
        tokens == 0 || next.as_ref().is_ok_and(|next| tokens + next.tokens() <= budget)
    }) {
        let example = example?;
        tokens += example.tokens();
        examples.push(example);
    }
    Ok(examples)
}
