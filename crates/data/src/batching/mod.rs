//! How a data set becomes the batches of an epoch.

mod counts;
mod longest;
mod prefetch;
mod sampler;
mod stream;

use prefetch::BatchStream;
pub use prefetch::Batches;
use sampler::Plan;
use stream::StreamBatches;

use crate::dataset::{Share, Source};
use crate::error::catch_panic;
use crate::{DataError, Dataset, Result};

/// The queue's slots are allocated at once, and a deeper one hides no more waiting.
const PREFETCH_LIMIT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Size {
    Examples(usize),
    Tokens(usize),
}

/// The size and order of batches. A batch depends on these, the epoch and its index, and on
/// nothing else.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Batching {
    size: Size,
    shuffle: bool,
    seed: u64,
    bucket_by_length: bool,
    steps_per_epoch: Option<usize>,
    prefetch: usize,
    share: Share,
}

impl Batching {
    /// Batches of so many examples; one batch of an epoch may have fewer.
    pub fn examples(examples: usize) -> Self {
        Self {
            size: Size::Examples(examples),
            shuffle: true,
            seed: 0,
            bucket_by_length: false,
            steps_per_epoch: None,
            prefetch: 2,
            share: Share { worker: 0, workers: 1 },
        }
    }

    /// Batches of at most `tokens`, as [`Batch::tokens`](crate::Batch::tokens) counts them. A
    /// longer example gets a batch to itself. When shuffled, they are always bucketed by length,
    /// which gives every epoch the same number of batches.
    pub fn tokens(tokens: usize) -> Self {
        Self { size: Size::Tokens(tokens), ..Self::examples(1) }
    }

    /// Whether to mix the whole data set anew in each epoch. Default: `true`.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// The seed of the shuffle. Default: 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Whether to batch examples of like length together. A shuffle then mixes the examples of
    /// each length, and the order of the batches. Default: `false`.
    pub fn bucket_by_length(self, bucket_by_length: bool) -> Self {
        Self { bucket_by_length, ..self }
    }

    /// Ends each epoch after `steps` batches. The next goes on from there and wraps round, except
    /// that an iterator is opened anew. Default: an epoch is one pass over the data.
    pub fn steps_per_epoch(self, steps: impl Into<Option<usize>>) -> Self {
        Self { steps_per_epoch: steps.into(), ..self }
    }

    /// How many batches a background thread keeps ready, up to 1,024; with 0 there is no thread.
    /// Default: 2.
    pub fn prefetch(self, depth: usize) -> Self {
        Self { prefetch: depth.min(PREFETCH_LIMIT), ..self }
    }

    /// Reads only one worker's part of each batch, counting from 0. Parts differ by one example at
    /// most. The first is the largest, and a later one may be empty. Default: the whole.
    pub fn share(self, worker: usize, workers: usize) -> Self {
        Self { share: Share { worker, workers }, ..self }
    }

    fn is_bucketed(&self) -> bool {
        self.bucket_by_length || (self.shuffle && matches!(self.size, Size::Tokens(_)))
    }

    fn check(&self) -> Result<()> {
        if self.share.worker >= self.share.workers {
            return Err(DataError::bad_option(
                "share",
                "the worker's number must be below their count",
            ));
        }
        let option = match (self.size, self.steps_per_epoch) {
            (Size::Examples(0) | Size::Tokens(0), _) => "batch size",
            (_, Some(0)) => "steps_per_epoch",
            _ => return Ok(()),
        };
        Err(DataError::bad_option(option, "is 0, but must be at least 1"))
    }
}

impl Dataset {
    /// The batches of `epoch`, from the one at `first_batch`; both count from 0. Starting late
    /// costs nothing, except that an iterator is read up to that point.
    pub fn batches(
        &self,
        batching: &Batching,
        epoch: usize,
        first_batch: usize,
    ) -> Result<Batches> {
        batching.check()?;
        let stream: BatchStream = match self.source()? {
            Source::Indexed(source) => {
                let plan = catch_panic(|| Plan::new(self, source, batching))?;
                let steps = steps(&plan, batching)?;
                let unknown = self.unknown_target();
                Box::new((first_batch..steps).map(move |index| {
                    let step = epoch as u128 * steps as u128 + index as u128;
                    let pass_len = plan.len() as u128;
                    let batch = plan.batch((step / pass_len) as u64, (step % pass_len) as usize)?;
                    Ok(batch.with_unknown_target(unknown))
                }))
            }
            Source::Stream(open) => {
                let examples = catch_panic(|| Ok(open(epoch)))?;
                let steps = batching.steps_per_epoch;
                let whole = StreamBatches::new(examples, batching.size, steps, first_batch);
                match batching.share {
                    Share { workers: 1, .. } => Box::new(whole),
                    Share { worker, workers } => {
                        Box::new(whole.map(move |batch| Ok(batch?.share(worker, workers))))
                    }
                }
            }
        };
        Batches::new(stream, batching.prefetch)
    }

    /// The number of batches in every epoch; `None` for an iterator without
    /// [`steps_per_epoch`](Batching::steps_per_epoch).
    pub fn batch_count(&self, batching: &Batching) -> Result<Option<usize>> {
        batching.check()?;
        match self.source()? {
            Source::Indexed(source) => {
                steps(&catch_panic(|| Plan::new(self, source, batching))?, batching).map(Some)
            }
            Source::Stream(_) => Ok(batching.steps_per_epoch),
        }
    }
}

fn steps(plan: &Plan, batching: &Batching) -> Result<usize> {
    match batching.steps_per_epoch {
        Some(steps) if plan.len() == 0 => {
            let problem = format!("{steps} batches were asked for, but there are no examples");
            Err(DataError::bad_option("steps_per_epoch", problem))
        }
        steps => Ok(steps.unwrap_or(plan.len())),
    }
}
