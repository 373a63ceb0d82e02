//! A stored picture: its file's hash, three little-endian words (its name's length, its width and
//! its height), its name, and its resized pixels. With a width of 0, the picture's file stands in
//! place of those.

use std::io::Cursor;
use std::path::Path;

use tealight_picture::{Picture, PictureError, Size};

use super::ImageProcessor;
use super::file::{self, Header, PictureFile};
use crate::io::{Cache, IndexWriter, Indices, Records, record_words};

const HASH_BYTES: usize = 8;
const WORDS_BYTES: usize = 12;
/// A file is stored only if decoding it in every epoch is cheap.
const STORED_FILE_PIXELS: u32 = 400_000;
const STORED_FILE_MEMORY_BYTES: usize = 4 << 20;

/// Whether the record holds the file. Its pixels are the same either way.
pub(super) fn stores_file(header: Header, file_bytes: u64) -> bool {
    file_bytes < header.pixel_bytes as u64
        && header.size.width * header.size.height <= STORED_FILE_PIXELS
        && header.memory_bytes <= STORED_FILE_MEMORY_BYTES
}

/// Decodes the picture at `path`, also where that only checks it.
pub(super) fn encode(
    name: &str,
    path: &Path,
    hash: u64,
    stores_file: bool,
    processor: &ImageProcessor,
) -> Result<Vec<u8>, PictureError> {
    let record = |Size { width, height }, content: &[u8]| {
        let words = [name.len() as u32, width, height].map(u32::to_le_bytes);
        [&hash.to_le_bytes(), words.as_flattened(), name.as_bytes(), content].concat()
    };
    if stores_file {
        let content = std::fs::read(path)?;
        file::resized(path, &mut Cursor::new(&content), processor)?;
        return Ok(record(Size { width: 0, height: 0 }, &content));
    }
    let picture = PictureFile::open(path)?.resized(processor)?;
    Ok(record(picture.size(), picture.bytes()))
}

/// The name and the resized picture, unless the record is damaged.
pub(super) fn decode(record: &[u8], processor: &ImageProcessor) -> Option<(String, Picture)> {
    let record = record.get(HASH_BYTES..)?;
    let mut words = record_words(record);
    let (name_len, width, height) = (words.next()?, words.next()?, words.next()?);
    let (name, content) = record[WORDS_BYTES..].split_at_checked(name_len as usize)?;
    let picture = match width {
        0 => file::resized(Path::new(""), &mut Cursor::new(content), processor).ok()?,
        _ => Picture::new(Size { width, height }, content.into())?,
    };
    Some((String::from_utf8_lossy(name).into(), picture))
}

/// The hash of each record's file, in a list that can be read in bulk.
pub(super) fn hashes(records: &Records, cache: &Cache) -> crate::Result<Indices> {
    let mut hashes = IndexWriter::new(cache);
    for index in 0..records.len() {
        hashes.push(u64::from_le_bytes(records.start_of::<HASH_BYTES>(index)?) as usize)?;
    }
    hashes.finish()
}
