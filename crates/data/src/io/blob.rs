//! Write-once bytes with random access: in memory while small, else in a file.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;

use tealight_sys::platform;

use super::{Cache, MemoryCharge};
use crate::{DataError, Result};

/// The most bytes that a [`BlobWriter`] holds in memory.
const BUFFER_BYTES: usize = 1 << 20;
/// The size of a piece in a sequential read.
const PIECE_BYTES: usize = 128 << 10;

/// Finished bytes, readable from many threads.
pub(crate) enum Blob {
    Memory { bytes: Vec<u8>, _charge: MemoryCharge },
    File { file: File, len: u64 },
}

impl Blob {
    pub fn len(&self) -> u64 {
        match self {
            Self::Memory { bytes, .. } => bytes.len() as u64,
            Self::File { len, .. } => *len,
        }
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        if range.start > range.end || range.end > self.len() {
            return Err(DataError::changed_cache());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_into(range.start, &mut bytes).map(|()| bytes)
    }

    pub fn read_into(&self, start: u64, bytes: &mut [u8]) -> Result<()> {
        match self {
            Self::Memory { bytes: all, .. } => {
                let found = all.get(start as usize..start as usize + bytes.len());
                found.map(|found| bytes.copy_from_slice(found)).ok_or_else(DataError::changed_cache)
            }
            Self::File { file, .. } => {
                platform().read_at(file, start, bytes).map_err(DataError::storage)
            }
        }
    }

    /// The bytes before `end`, in pieces of bounded size.
    pub fn pieces(&self, end: u64) -> impl Iterator<Item = Result<Vec<u8>>> {
        let starts = (0..end).step_by(PIECE_BYTES);
        starts.map(move |start| self.read(start..end.min(start + PIECE_BYTES as u64)))
    }
}

/// Writes a [`Blob`], and spills to an unnamed temporary file when its buffer is full.
pub(crate) struct BlobWriter {
    cache: Cache,
    /// If set from the start, all bytes go to this file.
    pub(super) file: Option<File>,
    buffer: Vec<u8>,
    len: u64,
}

impl BlobWriter {
    pub fn new(cache: &Cache) -> Self {
        Self { cache: cache.clone(), file: None, buffer: Vec::new(), len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.buffer.len() + bytes.len() > BUFFER_BYTES {
            self.flush().map_err(DataError::storage)?;
        }
        self.buffer.extend_from_slice(bytes);
        self.len += bytes.len() as u64;
        Ok(())
    }

    pub fn finish(self) -> Result<Blob> {
        let Some(mut file) = self.file else {
            let _charge = MemoryCharge::new(self.buffer.len());
            return Ok(Blob::Memory { bytes: self.buffer, _charge });
        };
        file.write_all(&self.buffer).map_err(DataError::storage)?;
        Ok(Blob::File { file, len: self.len })
    }

    fn flush(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(self.cache.temporary_file()?),
        };
        file.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}
