//! Where a data set's examples come from.

use std::ops::Range;
use std::sync::Arc;

use crate::{Batch, Example, Result};

/// A type of your own that can give any example by its index; see
/// [`Dataset::from_indexable`](crate::Dataset::from_indexable).
pub trait Indexable: Send + Sync + 'static {
    /// The number of examples.
    fn len(&self) -> usize;

    /// The example at `index`, which is below [`len`](Self::len). It must be the same every time.
    fn get(&self, index: usize) -> Result<Example>;

    /// Whether there is no example.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A small copy of an example's picture.
#[derive(Clone, Debug)]
pub struct Thumbnail {
    /// Its path, from the folder or the table that was read.
    pub name: String,
    /// The content of a JPEG file.
    pub jpeg: Vec<u8>,
}

/// Random access to examples, and bulk access to the metadata that splitting and bucketing need.
pub(crate) trait Indexed: Send + Sync {
    fn len(&self) -> usize;

    fn get(&self, index: usize) -> Result<Example>;

    /// The example after random changes, which depend only on `key` and on the example.
    fn augmented(&self, index: usize, _key: u64) -> Result<Example> {
        self.get(index)
    }

    /// How many threads should make a batch's examples.
    fn threads(&self) -> usize {
        1
    }

    /// About the size of an example, if all are alike and quick to make.
    fn example_bytes(&self) -> Option<usize> {
        None
    }

    fn thumbnail(&self, _index: usize) -> Result<Option<Thumbnail>> {
        Ok(None)
    }

    /// [`Example::tokens`] of each example.
    fn lengths(&self, range: Range<usize>) -> Result<Vec<usize>> {
        range.map(|index| Ok(self.get(index)?.tokens())).collect()
    }

    /// Whether `lengths` is cheap enough to ask of every example.
    fn knows_lengths(&self) -> bool {
        true
    }

    /// Each example's group for splitting: the line of a running text, or the class in a table.
    fn groups(&self, range: Range<usize>) -> Result<Vec<usize>> {
        Ok(vec![0; range.len()])
    }

    /// For each example, a number that only its copies share.
    fn content_hashes(&self, range: Range<usize>) -> Result<Vec<usize>> {
        Ok(range.collect())
    }

    /// An example's index in the original source, before any subset was taken.
    fn origin(&self, index: usize) -> Result<usize> {
        Ok(index)
    }
}

/// Cuts `0..len` into ranges small enough to ask for in bulk.
pub(crate) fn blocks(len: usize) -> impl Iterator<Item = Range<usize>> {
    const BLOCK: usize = 8192;
    (0..len).step_by(BLOCK).map(move |start| start..len.min(start + BLOCK))
}

pub(crate) type ExampleStream = Box<dyn Iterator<Item = Result<Example>> + Send>;

#[derive(Clone)]
pub(crate) enum Source {
    Indexed(Arc<dyn Indexed>),
    /// Opens the examples of the epoch with a given number.
    Stream(Arc<dyn Fn(usize) -> ExampleStream + Send + Sync>),
}

impl Source {
    pub fn indexed(source: impl Indexed + 'static) -> Self {
        Self::Indexed(Arc::new(source))
    }

    pub fn stream<I>(open: impl Fn(usize) -> I + Send + Sync + 'static) -> Self
    where
        I: Iterator<Item = Result<Example>> + Send + 'static,
    {
        Self::Stream(Arc::new(move |epoch| Box::new(open(epoch))))
    }
}

impl<T: Indexable> Indexed for T {
    fn len(&self) -> usize {
        Indexable::len(self)
    }

    fn get(&self, index: usize) -> Result<Example> {
        Indexable::get(self, index)
    }

    fn knows_lengths(&self) -> bool {
        false
    }
}

/// Arrays in memory are one large batch.
impl Indexed for Batch {
    fn len(&self) -> usize {
        self.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        let one = self.slice(index..index + 1);
        Ok(Example::from_fields(one.inputs, one.targets))
    }

    fn lengths(&self, range: Range<usize>) -> Result<Vec<usize>> {
        Ok(range.map(|index| self.length_of(index)).collect())
    }
}
