//! Lazy views of a source: a subset of its examples, or its examples after a function.

use std::ops::Range;
use std::sync::Arc;

use super::{Indexed, Thumbnail};
use crate::io::Indices;
use crate::{Example, Result};

/// The indices of a [`Subset`] in its parent, in ascending order.
pub(crate) enum Selection {
    Range(Range<usize>),
    List(Indices),
}

/// Some of the parent's examples.
pub(crate) struct Subset {
    pub parent: Arc<dyn Indexed>,
    pub selection: Selection,
}

impl Subset {
    fn in_parent(&self, index: usize) -> Result<usize> {
        match &self.selection {
            Selection::Range(range) => Ok(range.start + index),
            Selection::List(indices) => indices.get(index),
        }
    }

    /// Queries the parent once for each run of consecutive indices, and never for an example that
    /// is left out.
    fn gather(
        &self,
        range: Range<usize>,
        query: impl Fn(Range<usize>) -> Result<Vec<usize>>,
    ) -> Result<Vec<usize>> {
        let indices = match &self.selection {
            Selection::Range(own) => return query(own.start + range.start..own.start + range.end),
            Selection::List(indices) => indices.range(range)?,
        };
        let mut answers = Vec::with_capacity(indices.len());
        for run in indices.chunk_by(|left, right| left + 1 == *right) {
            answers.extend(query(run[0]..run[0] + run.len())?);
        }
        Ok(answers)
    }
}

impl Indexed for Subset {
    fn len(&self) -> usize {
        match &self.selection {
            Selection::Range(range) => range.len(),
            Selection::List(indices) => indices.len(),
        }
    }

    fn get(&self, index: usize) -> Result<Example> {
        self.parent.get(self.in_parent(index)?)
    }

    fn augmented(&self, index: usize, key: u64) -> Result<Example> {
        self.parent.augmented(self.in_parent(index)?, key)
    }

    fn threads(&self) -> usize {
        self.parent.threads()
    }

    fn example_bytes(&self) -> Option<usize> {
        self.parent.example_bytes()
    }

    fn thumbnail(&self, index: usize) -> Result<Option<Thumbnail>> {
        self.parent.thumbnail(self.in_parent(index)?)
    }

    fn lengths(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.gather(range, |run| self.parent.lengths(run))
    }

    fn knows_lengths(&self) -> bool {
        self.parent.knows_lengths()
    }

    fn groups(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.gather(range, |run| self.parent.groups(run))
    }

    fn content_hashes(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.gather(range, |run| self.parent.content_hashes(run))
    }

    fn origin(&self, index: usize) -> Result<usize> {
        self.parent.origin(self.in_parent(index)?)
    }
}

/// The parent's examples, each changed as it is read.
pub(super) struct Mapped<F> {
    pub parent: Arc<dyn Indexed>,
    pub change: F,
}

impl<F: Fn(Example) -> Result<Example> + Send + Sync> Indexed for Mapped<F> {
    fn len(&self) -> usize {
        self.parent.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        (self.change)(self.parent.get(index)?)
    }

    fn augmented(&self, index: usize, key: u64) -> Result<Example> {
        (self.change)(self.parent.augmented(index, key)?)
    }

    fn threads(&self) -> usize {
        self.parent.threads()
    }

    fn thumbnail(&self, index: usize) -> Result<Option<Thumbnail>> {
        self.parent.thumbnail(index)
    }

    fn knows_lengths(&self) -> bool {
        false
    }

    fn groups(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.parent.groups(range)
    }

    fn content_hashes(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.parent.content_hashes(range)
    }
}
