//! Tells from a file's first bytes how to read it.

use std::io::{self, Cursor, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::files::Input;
use crate::{DataError, Result};

const SAMPLE_BYTES: u64 = 64 << 10;
/// UTF-16 in any script has a space, a digit or a line end at least this often.
const BYTES_PER_PLAIN_CHARACTER: usize = 400;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// The first bytes of files that are often mistaken for text, and what to do about each.
const NOT_TEXT: &[(&[u8], &str)] = &[
    (
        b"PK\x03\x04",
        "this is a zip archive or an Office file. Unpack it, or save it as text or CSV",
    ),
    (b"\xd0\xcf\x11\xe0", "this is an Office file. Save it as text or CSV"),
    (b"%PDF-", "this is a PDF file. Save its content as text"),
    (b"\xfd7zXZ\0", "this is compressed with xz. Unpack it, or use gzip"),
    (b"\x28\xb5\x2f\xfd", "this is compressed with zstd. Unpack it, or use gzip"),
    (b"\xff\xfe\0\0", "this is UTF-32. Save it as UTF-8"),
    (b"\0\0\xfe\xff", "this is UTF-32. Save it as UTF-8"),
    (b"version https://git-lfs", "this is a Git LFS pointer. Run `git lfs pull` to get the data"),
];
const BINARY: &str = "this is binary data, not text. Give a text file, plain or gzipped";

/// A file's bytes, unpacked, and in UTF-8 but for any stray bytes.
pub(super) struct Decoded {
    pub reader: Box<dyn Read>,
    pub encoding: &'static Encoding,
    pub line_end: u8,
}

pub(super) fn decode(input: &Input) -> Result<Decoded> {
    let peek = |reader| peek(reader).map_err(|cause| DataError::io("read", &input.path, cause));
    let (mut sample, mut reader) = peek(input.open()?)?;
    if sample.starts_with(GZIP_MAGIC) {
        (sample, reader) = peek(Box::new(MultiGzDecoder::new(reader)))?;
    }
    let encoding = match &input.encoding {
        Some(name) => Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
            DataError::bad_option("encoding", format!("there is none named {name}"))
        })?,
        None => detect(&sample).map_err(|problem| DataError::bad_file(&input.path, problem))?,
    };
    if encoding != UTF_8 {
        let decoder = DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(reader);
        (sample, reader) = peek(Box::new(decoder))?;
    }
    Ok(Decoded { reader, encoding, line_end: line_end(&sample) })
}

/// The first bytes, and a reader that still starts with them.
fn peek(mut reader: Box<dyn Read>) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut sample = Vec::new();
    reader.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    Ok((sample.clone(), Box::new(Cursor::new(sample).chain(reader))))
}

fn detect(sample: &[u8]) -> Result<&'static Encoding, &'static str> {
    if let Some((_, problem)) = NOT_TEXT.iter().find(|(magic, _)| sample.starts_with(magic)) {
        return Err(problem);
    }
    if let Some((encoding, _)) = Encoding::for_bom(sample) {
        return Ok(encoding);
    }
    let controls = sample.iter().filter(|&&byte| is_binary(char::from(byte)));
    // Plain text with a stray NUL would pass for Chinese in UTF-16. Its line is refused later.
    let is_utf8 = str::from_utf8(sample).err().is_none_or(|error| error.error_len().is_none());
    if controls.count() > 1 + sample.len() / 20 || (sample.contains(&0) && !is_utf8) {
        return unmarked_utf16(sample).ok_or(BINARY);
    }
    let (mut sound, mut stray) = (0, 0);
    for chunk in sample.utf8_chunks() {
        sound += chunk.valid().chars().filter(|character| !character.is_ascii()).count();
        stray += chunk.invalid().len();
    }
    // The sample's end may cut a character in two.
    let allowance = if sample.len() as u64 == SAMPLE_BYTES { 3 } else { 0 };
    if stray <= sound + allowance {
        return Ok(UTF_8);
    }
    // Western text has accents among plain letters; other scripts have whole words of high bytes.
    let in_runs = sample.windows(3).filter(|run| run.iter().all(|byte| !byte.is_ascii())).count();
    if in_runs > 4 + stray / 4 {
        return Err("this is not UTF-8, UTF-16 or Windows-1252. Save it as UTF-8");
    }
    Ok(WINDOWS_1252)
}

/// The byte order in which the sample reads as text, with spaces, digits or line ends in it.
fn unmarked_utf16(sample: &[u8]) -> Option<&'static Encoding> {
    let plain_characters = |encoding: &'static Encoding| {
        let (text, _) = encoding.decode_without_bom_handling(sample);
        // The sample's end may cut a surrogate pair in two.
        let text = text.strip_suffix(char::REPLACEMENT_CHARACTER).unwrap_or(&text);
        let sound =
            !text.contains(|found| found == char::REPLACEMENT_CHARACTER || is_binary(found));
        let plain = text.chars().filter(char::is_ascii).count();
        (sound && plain > sample.len() / BYTES_PER_PLAIN_CHARACTER).then_some((plain, encoding))
    };
    let candidates = [UTF_16BE, UTF_16LE].into_iter().filter_map(plain_characters);
    candidates.max_by_key(|(plain, _)| *plain).map(|(_, encoding)| encoding)
}

/// Control characters, but for white space, the end-of-file mark of DOS and escape.
fn is_binary(character: char) -> bool {
    character.is_ascii_control() && !matches!(character, '\t'..='\r' | '\x1a' | '\x1b')
}

/// CR ends lines only where LF is all but absent. Elsewhere a lone CR is part of its line.
fn line_end(sample: &[u8]) -> u8 {
    let count = |byte| memchr::memchr_iter(byte, sample).count();
    if count(b'\r') > 8 * count(b'\n') { b'\r' } else { b'\n' }
}
