//! How a data set becomes the batches of an epoch.

mod longest;
mod prefetch;
mod sampler;
mod stream;

use prefetch::BatchStream;
pub use prefetch::Batches;
use sampler::BatchSampler;

use crate::dataset::Source;
use crate::error::{catch_panic, check_not_zero};
use crate::{DataError, Dataset, Field, Result};

/// The queue's slots are allocated up front, and a deeper queue would not reduce waiting.
const PREFETCH_LIMIT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum BatchSize {
    Examples(usize),
    Tokens(usize),
}

/// The size and order of batches. A batch depends on these, the epoch and its index, and on
/// nothing else.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Batching {
    size: BatchSize,
    shuffle: bool,
    seed: u64,
    augment: bool,
    bucket_by_length: bool,
    steps_per_epoch: Option<usize>,
    prefetch: usize,
    worker: usize,
    workers: usize,
    group: usize,
}

impl Batching {
    /// Batches of this many examples. One batch of an epoch may have fewer.
    pub fn examples(examples: usize) -> Self {
        Self {
            size: BatchSize::Examples(examples),
            shuffle: true,
            seed: 0,
            augment: true,
            bucket_by_length: false,
            steps_per_epoch: None,
            prefetch: 2,
            worker: 0,
            workers: 1,
            group: 1,
        }
    }

    /// Batches of at most `tokens`, as [`Batch::tokens`](crate::Batch::tokens) counts them. A
    /// longer example gets a batch to itself. When shuffled, they are always bucketed by length,
    /// which gives every epoch the same number of batches.
    pub fn tokens(tokens: usize) -> Self {
        Self { size: BatchSize::Tokens(tokens), ..Self::examples(1) }
    }

    /// Whether to reshuffle the whole data set in each epoch. Default: `true`.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// The seed of the shuffle, and of any augmentation. Default: 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Whether [augmented pictures](crate::Images::augmented) get their random crops and flips.
    /// The trainer turns them off to validate and to predict. Default: `true`.
    pub fn augment(self, augment: bool) -> Self {
        Self { augment, ..self }
    }

    /// Whether to batch examples of similar length together. A shuffle then permutes the examples
    /// of each length, and the order of the batches. Default: `false`.
    pub fn bucket_by_length(self, bucket_by_length: bool) -> Self {
        Self { bucket_by_length, ..self }
    }

    /// Ends each epoch after `steps` batches. The next epoch continues from there and wraps around,
    /// except that an iterator is opened anew. Default: an epoch is one pass over the data.
    pub fn steps_per_epoch(self, steps: impl Into<Option<usize>>) -> Self {
        Self { steps_per_epoch: steps.into(), ..self }
    }

    /// How many batches a background thread keeps ready, up to 1,024; with 0 there is no thread.
    /// A table's small batches get up to 256 KiB more. Default: 2.
    pub fn prefetch(self, depth: usize) -> Self {
        Self { prefetch: depth.min(PREFETCH_LIMIT), ..self }
    }

    /// Reads only one worker's part of each batch, counting from 0. Parts differ by one example at
    /// most. The first is the largest, and a later one may be empty. Default: the whole.
    pub fn share(self, worker: usize, workers: usize) -> Self {
        Self { worker, workers, ..self }
    }

    /// Makes [shares](Self::share) start at multiples of so many examples.
    #[doc(hidden)]
    pub fn share_groups(self, examples: Option<usize>) -> Self {
        Self { group: examples.unwrap_or(1).max(1), ..self }
    }

    fn is_bucketed(&self) -> bool {
        self.bucket_by_length || (self.shuffle && matches!(self.size, BatchSize::Tokens(_)))
    }

    fn check(&self) -> Result<()> {
        if self.worker >= self.workers {
            let problem = "the worker's number must be below their count";
            return Err(DataError::bad_option("share", problem));
        }
        let (BatchSize::Examples(size) | BatchSize::Tokens(size)) = self.size;
        check_not_zero("batch size", size)?;
        check_not_zero("steps_per_epoch", self.steps_per_epoch)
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
                let sampler = catch_panic(|| BatchSampler::new(self, source, batching))?;
                Box::new((first_batch..sampler.steps).map(move |index| sampler.batch(epoch, index)))
            }
            Source::Stream(open) => {
                let examples = catch_panic(|| Ok(open(epoch)))?;
                Box::new(stream::batches(examples, batching.clone(), first_batch))
            }
        };
        let batch_bytes = match (self.source()?, batching.size) {
            (Source::Indexed(source), BatchSize::Examples(size)) => {
                source.example_bytes().map(|bytes| bytes.saturating_mul(size))
            }
            _ => None,
        };
        Batches::new(stream, batching.prefetch, batch_bytes)
    }

    /// The number of batches in every epoch; `None` for an iterator without
    /// [`steps_per_epoch`](Batching::steps_per_epoch).
    pub fn batch_count(&self, batching: &Batching) -> Result<Option<usize>> {
        batching.check()?;
        match self.source()? {
            Source::Indexed(source) => {
                catch_panic(|| Ok(Some(BatchSampler::new(self, source, batching)?.steps)))
            }
            Source::Stream(_) => Ok(batching.steps_per_epoch),
        }
    }

    /// How often each of `classes` ids is the first target, for class weights or a head's first
    /// bias. It reads all the data, and ignores other ids.
    ///
    /// ```
    /// # use tealight_data::{Dataset, Field};
    /// let data = Dataset::from_arrays([Field::id_rows([7, 8, 9])], [Field::id_rows([2, 0, 2])])?;
    /// assert_eq!(data.label_counts(3)?, [1, 0, 2]);
    /// # Ok::<(), tealight_data::DataError>(())
    /// ```
    pub fn label_counts(&self, classes: usize) -> Result<Vec<u64>> {
        let mut counts = vec![0; classes];
        for batch in self.batches(&Batching::examples(256).shuffle(false), 0, 0)? {
            let batch = batch?;
            let labels = batch
                .targets()
                .first()
                .and_then(Field::as_ids)
                .ok_or_else(|| DataError::shape("label_counts needs targets that are ids"))?;
            for &label in labels.iter().filter(|&&label| (label as usize) < classes) {
                counts[label as usize] += 1;
            }
        }
        Ok(counts)
    }
}
