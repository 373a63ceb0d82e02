//! A list of indices that may be too long for memory.

use std::ops::Range;

use super::blob::Blob;
use super::{BlobWriter, Cache};
use crate::Result;

const INDEX_BYTES: u64 = 8;

pub(crate) struct IndexWriter(BlobWriter);

impl IndexWriter {
    pub fn new(cache: &Cache) -> Self {
        Self(BlobWriter::new(cache))
    }

    pub fn len(&self) -> usize {
        (self.0.len() / INDEX_BYTES) as usize
    }

    pub fn push(&mut self, value: usize) -> Result<()> {
        self.0.write(&(value as u64).to_le_bytes())
    }

    pub fn finish(self) -> Result<Indices> {
        self.0.finish().map(Indices)
    }
}

pub(crate) struct Indices(Blob);

impl Indices {
    pub fn len(&self) -> usize {
        (self.0.len() / INDEX_BYTES) as usize
    }

    pub fn get(&self, index: usize) -> Result<usize> {
        let mut value = [0; INDEX_BYTES as usize];
        self.0.read_into(index as u64 * INDEX_BYTES, &mut value)?;
        Ok(u64::from_le_bytes(value) as usize)
    }

    pub fn range(&self, range: Range<usize>) -> Result<Vec<usize>> {
        let bytes =
            self.0.read(range.start as u64 * INDEX_BYTES..range.end as u64 * INDEX_BYTES)?;
        Ok(bytes.as_chunks().0.iter().map(|&value| u64::from_le_bytes(value) as usize).collect())
    }
}
