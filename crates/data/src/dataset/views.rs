//! Sources that show another source in part, or changed.

use std::ops::Range;
use std::sync::Arc;

use super::Indexed;
use crate::io::Numbers;
use crate::{Example, Result};

/// A run of the parent's examples.
pub(super) struct Span {
    pub parent: Arc<dyn Indexed>,
    pub range: Range<usize>,
}

impl Span {
    fn in_parent(&self, range: Range<usize>) -> Range<usize> {
        self.range.start + range.start..self.range.start + range.end
    }
}

impl Indexed for Span {
    fn len(&self) -> usize {
        self.range.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        self.parent.get(self.range.start + index)
    }

    fn lengths(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.parent.lengths(self.in_parent(range))
    }

    fn knows_lengths(&self) -> bool {
        self.parent.knows_lengths()
    }

    fn groups(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.parent.groups(self.in_parent(range))
    }

    fn origin(&self, index: usize) -> Result<usize> {
        self.parent.origin(self.range.start + index)
    }
}

/// The parent's examples at some rising indices.
pub(crate) struct Selection {
    pub parent: Arc<dyn Indexed>,
    pub indices: Numbers,
}

impl Selection {
    /// Asks the parent once for each run of neighbours, and never about an example left out.
    fn gather(
        &self,
        range: Range<usize>,
        ask: impl Fn(Range<usize>) -> Result<Vec<usize>>,
    ) -> Result<Vec<usize>> {
        let mut answers = Vec::with_capacity(range.len());
        for run in self.indices.range(range)?.chunk_by(|left, right| left + 1 == *right) {
            answers.extend(ask(run[0]..run[0] + run.len())?);
        }
        Ok(answers)
    }
}

impl Indexed for Selection {
    fn len(&self) -> usize {
        self.indices.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        self.parent.get(self.indices.get(index)?)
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

    fn origin(&self, index: usize) -> Result<usize> {
        self.parent.origin(self.indices.get(index)?)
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

    fn knows_lengths(&self) -> bool {
        false
    }

    fn groups(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.parent.groups(range)
    }
}
