//! Finds copies of a file that spoil training or its score.

use std::collections::HashMap;

use super::{Images, record};
use crate::dataset::blocks;
use crate::{DataError, Result};

/// Hashes are compared in passes over about so many, so that memory does not grow with the data.
const HASHES_PER_PASS: usize = 50_000;

/// How many pictures are copies, and the names of the first one's original and of itself.
type Copies = Option<(usize, [String; 2])>;

impl Images {
    /// A warning if some of the pictures in `validation` are also among these.
    pub fn overlap_with(&self, validation: &Self) -> Result<Option<String>> {
        Ok(self.copies_in(validation, |_, _| true)?.map(|(count, [_, copy])| {
            format!(
                "validation pictures that are also in the training data: {count} of {}, such as \
                 {copy:?}. The score will be too good. Remove them from one of the two",
                validation.hashes.len()
            )
        }))
    }

    /// A warning if a picture has two classes.
    pub(super) fn contradictions(&self) -> Result<Option<String>> {
        Ok(self.copies_in(self, |one, other| one != other)?.map(|(count, [first, copy])| {
            format!(
                "pictures that are also in another class: {count}, such as {copy:?}, which is the \
                 same as {first:?}. Keep each in one class"
            )
        }))
    }

    /// `counts` is given the tags of the first picture here with some content, and of its copy.
    fn copies_in(&self, other: &Self, counts: impl Fn(usize, usize) -> bool) -> Result<Copies> {
        let passes = self.hashes.len().div_ceil(HASHES_PER_PASS);
        let (mut count, mut first) = (0, None);
        for pass in 0..passes {
            let mut originals = HashMap::new();
            self.for_each_in_pass(pass, passes, |index, hash, tag| {
                originals.entry(hash).or_insert((index, tag));
            })?;
            other.for_each_in_pass(pass, passes, |index, hash, tag| {
                if let Some(&(original, _)) = originals.get(&hash).filter(|own| counts(own.1, tag))
                {
                    count += 1;
                    first.get_or_insert((original, index));
                }
            })?;
        }
        let Some((original, copy)) = first else { return Ok(None) };
        Ok(Some((count, [self.name_of(original)?, other.name_of(copy)?])))
    }

    /// Gives `receive` the index, the hash and the tag of each picture.
    fn for_each_in_pass(
        &self,
        pass: usize,
        passes: usize,
        mut receive: impl FnMut(usize, usize, usize),
    ) -> Result<()> {
        for block in blocks(self.hashes.len()) {
            let hashes = block.clone().zip(self.hashes.range(block.clone())?);
            for ((index, hash), tag) in hashes.zip(self.scan.records.tags(block)?) {
                if hash % passes == pass {
                    receive(index, hash, tag);
                }
            }
        }
        Ok(())
    }

    fn name_of(&self, index: usize) -> Result<String> {
        let stored = record::decode(&self.scan.records.get(index)?, &self.processor);
        Ok(stored.ok_or_else(DataError::changed_cache)?.0)
    }
}
