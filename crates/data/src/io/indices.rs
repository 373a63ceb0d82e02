//! A list of indices that may be too long for memory.

use std::ops::Range;

use super::blob::Blob;
use super::{Cache, Spool};
use crate::Result;

const NUMBER_BYTES: u64 = 8;

pub(crate) struct NumberWriter(Spool);

impl NumberWriter {
    pub fn new(cache: &Cache) -> Self {
        Self(Spool::new(cache))
    }

    pub fn len(&self) -> usize {
        (self.0.len() / NUMBER_BYTES) as usize
    }

    pub fn push(&mut self, number: usize) -> Result<()> {
        self.0.write(&(number as u64).to_le_bytes())
    }

    pub fn finish(self) -> Result<Numbers> {
        self.0.finish().map(Numbers)
    }
}

pub(crate) struct Numbers(Blob);

impl Numbers {
    pub fn len(&self) -> usize {
        (self.0.len() / NUMBER_BYTES) as usize
    }

    pub fn get(&self, index: usize) -> Result<usize> {
        let mut number = [0; NUMBER_BYTES as usize];
        self.0.read_into(index as u64 * NUMBER_BYTES, &mut number)?;
        Ok(u64::from_le_bytes(number) as usize)
    }

    pub fn range(&self, range: Range<usize>) -> Result<Vec<usize>> {
        let bytes =
            self.0.read(range.start as u64 * NUMBER_BYTES..range.end as u64 * NUMBER_BYTES)?;
        Ok(bytes.as_chunks().0.iter().map(|&number| u64::from_le_bytes(number) as usize).collect())
    }
}
