//! The format of a scan: records, their index, a summary in JSON, and a trailer.
//!
//! `docs/reference/formats.md` gives the layout. Readers define what a record and its tag mean.

use std::io;
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::Xxh3;

use super::blob::Blob;
use super::{BlobWriter, Cache};
use crate::fingerprint::Fingerprint;
use crate::{DataError, Result};

/// Ends in the format's version. Raise it when the layout or any reader's output changes.
pub(super) const MAGIC: &[u8; 8] = b"tealsc02";
/// A record's start (`u64`) and its tag (`u32`).
const ENTRY_BYTES: usize = 12;
/// The index's start, the summary's start, the content's hash, the magic and the checksum.
const TRAILER_BYTES: u64 = 40;
const CHECKSUM_BYTES: u64 = 8;

pub(crate) struct RecordWriter {
    output: BlobWriter,
    index: BlobWriter,
    checksum: Xxh3,
}

impl RecordWriter {
    pub(super) fn new(output: BlobWriter, cache: &Cache) -> Self {
        Self { output, index: BlobWriter::new(cache), checksum: Xxh3::new() }
    }

    pub fn len(&self) -> usize {
        (self.index.len() / ENTRY_BYTES as u64) as usize
    }

    /// Adds a record. Its tag, a length or a class, can be read without reading the record.
    pub fn push(&mut self, record: &[u8], tag: usize) -> Result<()> {
        self.push_entry(u32::try_from(tag).unwrap_or(u32::MAX))?;
        self.checksum.update(record);
        self.output.write(record)
    }

    pub(super) fn finish(mut self, summary: &impl Serialize) -> Result<Records> {
        let (len, index_start) = (self.len(), self.output.len());
        // A last entry marks the last record's end.
        self.push_entry(0)?;
        let index = self.index.finish()?;
        let (mut output, mut checksum) = (self.output, self.checksum);
        for piece in index.pieces(index.len()) {
            let piece = piece?;
            checksum.update(&piece);
            output.write(&piece)?;
        }
        let content_hash = checksum.digest();
        let mut ending = serde_json::to_vec(summary)
            .map_err(|cause| DataError::storage(io::Error::from(cause)))?;
        ending.extend([index_start, output.len(), content_hash].map(u64::to_le_bytes).concat());
        ending.extend(MAGIC);
        checksum.update(&ending);
        ending.extend(checksum.digest().to_le_bytes());
        output.write(&ending)?;
        Ok(Records { blob: output.finish()?, index_start, len, content_hash })
    }

    fn push_entry(&mut self, tag: u32) -> Result<()> {
        self.index.write(&self.output.len().to_le_bytes())?;
        self.index.write(&tag.to_le_bytes())
    }
}

/// A finished scan. It holds nothing in memory for each record.
pub(crate) struct Records {
    blob: Blob,
    index_start: u64,
    len: usize,
    content_hash: u64,
}

impl Records {
    /// Opens a saved scan, or gives `None` if it is damaged or of another version.
    pub(super) fn open<S: DeserializeOwned>(blob: Blob) -> Option<(Self, S)> {
        let trailer_start = blob.len().checked_sub(TRAILER_BYTES)?;
        let trailer = blob.read(trailer_start..blob.len()).ok()?;
        let &[index_start, summary_start, content_hash, magic, checksum] =
            trailer.as_chunks::<8>().0
        else {
            return None;
        };
        let mut found = Xxh3::new();
        for piece in blob.pieces(blob.len() - CHECKSUM_BYTES) {
            found.update(&piece.ok()?);
        }
        if magic != *MAGIC || found.digest() != u64::from_le_bytes(checksum) {
            return None;
        }
        let [index_start, summary_start, content_hash] =
            [index_start, summary_start, content_hash].map(u64::from_le_bytes);
        let summary =
            serde_json::from_slice(&blob.read(summary_start..trailer_start).ok()?).ok()?;
        let entries = summary_start.checked_sub(index_start)? / ENTRY_BYTES as u64;
        let len = usize::try_from(entries.checked_sub(1)?).ok()?;
        Some((Self { blob, index_start, len, content_hash }, summary))
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// A hash of the records and their tags, independent of the input's compression and encoding.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::default().number(self.content_hash)
    }

    pub fn get(&self, index: usize) -> Result<Vec<u8>> {
        let mut entries = [[0; ENTRY_BYTES]; 2];
        self.blob.read_into(self.entry_start(index), entries.as_flattened_mut())?;
        let [(start, _), (end, _)] = entries.map(parse_entry);
        self.blob.read(start..end)
    }

    /// The first bytes of a record, which must have so many.
    pub fn start_of<const LEN: usize>(&self, index: usize) -> Result<[u8; LEN]> {
        let mut bytes = [0; LEN];
        self.blob.read_into(self.bytes_before(index)?, &mut bytes).map(|()| bytes)
    }

    /// The bytes in all records before `index`, which may be [`len`](Self::len).
    pub fn bytes_before(&self, index: usize) -> Result<u64> {
        let mut entry = [0; ENTRY_BYTES];
        self.blob.read_into(self.entry_start(index), &mut entry).map(|()| parse_entry(entry).0)
    }

    pub fn tags(&self, range: Range<usize>) -> Result<Vec<usize>> {
        let bytes = self.blob.read(self.entry_start(range.start)..self.entry_start(range.end))?;
        Ok(bytes.as_chunks().0.iter().map(|&entry| parse_entry(entry).1 as usize).collect())
    }

    fn entry_start(&self, index: usize) -> u64 {
        self.index_start + index as u64 * ENTRY_BYTES as u64
    }
}

fn parse_entry([start @ .., first, second, third, fourth]: [u8; ENTRY_BYTES]) -> (u64, u32) {
    (u64::from_le_bytes(start), u32::from_le_bytes([first, second, third, fourth]))
}

/// Reads a record as little-endian 32-bit words.
pub(crate) fn record_words(record: &[u8]) -> impl Iterator<Item = u32> {
    record.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}
