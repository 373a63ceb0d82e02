//! The two ways to make examples from windows of word ids.

use std::ops::Range;
use std::sync::Arc;

use crate::dataset::{Indexed, partition_point};
use crate::io::{Records, record_words};
use crate::{Example, Field, Result};

const ID_BYTES: u64 = 4;

pub(super) fn window(records: &Records, index: usize) -> Result<Vec<u32>> {
    Ok(record_words(&records.get(index)?).collect())
}

/// One example for each window, with a target at each position.
pub(super) struct NextWord(pub Arc<Records>);

impl Indexed for NextWord {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        let ids = window(&self.0, index)?;
        Ok(Example::new(Field::id_sequence(&ids[..ids.len() - 1]), Field::id_sequence(&ids[1..])))
    }

    fn lengths(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.0.tags(range)
    }

    fn groups(&self, range: Range<usize>) -> Result<Vec<usize>> {
        Ok(range.collect())
    }
}

/// One example for each target, found by bisecting the index on disk.
pub(super) struct Prefixes {
    pub records: Arc<Records>,
    pub targets: usize,
}

impl Prefixes {
    /// Every id is a target except the first of each window.
    fn targets_before(&self, window: usize) -> Result<usize> {
        Ok((self.records.bytes_before(window)? / ID_BYTES) as usize - window)
    }

    /// The window that holds a prefix, and the prefix's length.
    fn locate(&self, index: usize) -> Result<(usize, usize)> {
        let ends_before = |window: usize| Ok(self.targets_before(window + 1)? <= index);
        let window = partition_point(self.records.len(), ends_before)?;
        Ok((window, index - self.targets_before(window)? + 1))
    }

    /// As [`locate`](Self::locate) for each of a run of prefixes, with one bisection.
    fn locate_all(&self, range: Range<usize>) -> Result<impl Iterator<Item = (usize, usize)>> {
        let (first, length) = self.locate(range.start)?;
        let targets = self.records.tags(first..self.records.len().min(first + range.len()))?;
        let prefixes = (first..)
            .zip(targets)
            .flat_map(|(window, targets)| (1..=targets).map(move |length| (window, length)));
        Ok(prefixes.skip(length - 1).take(range.len()))
    }
}

impl Indexed for Prefixes {
    fn len(&self) -> usize {
        self.targets
    }

    fn get(&self, index: usize) -> Result<Example> {
        let (window_index, length) = self.locate(index)?;
        let ids = window(&self.records, window_index)?;
        Ok(Example::new(Field::id_sequence(&ids[..length]), Field::id(ids[length])))
    }

    fn lengths(&self, range: Range<usize>) -> Result<Vec<usize>> {
        Ok(self.locate_all(range)?.map(|(_, length)| length).collect())
    }

    fn groups(&self, range: Range<usize>) -> Result<Vec<usize>> {
        Ok(self.locate_all(range)?.map(|(window, _)| window).collect())
    }
}
