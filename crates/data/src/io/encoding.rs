//! Decompresses and decodes a file: by its byte-order mark, else the named encoding, else as UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use flate2::read::MultiGzDecoder;

use super::files::InputFile;
use crate::{DataError, Result};

const SAMPLE_BYTES: u64 = 64 << 10;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// UTF-8 never has this byte.
const INVALID: u8 = 0xff;

const BOM_ADVICE: &str =
    ", which the file's byte-order mark names. Mend the line, or get an undamaged copy of the file";
const NAMED_ADVICE: &str = ". Mend the line, or give another --encoding (`Files::encoding`)";
const UTF_8_ADVICE: &str = ". Save the file as UTF-8, or name its encoding with --encoding \
    (`Files::encoding`), such as gbk, big5, shift_jis, windows-1252 or utf-16le";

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

/// A file's text. It is valid UTF-8 up to the first bytes that are not valid in its encoding.
pub(super) struct Decoded {
    pub reader: BufReader<Box<dyn Read>>,
    pub line_end: u8,
    pub encoding: &'static Encoding,
    /// Ends the message about a line that is not valid in `encoding`.
    pub advice: &'static str,
}

pub(super) fn decode(input: &InputFile) -> Result<Decoded> {
    let peek = |reader| peek(reader).map_err(|cause| DataError::io("read", &input.path, cause));
    let named = input.named_encoding()?;
    let (mut sample, mut reader) = peek(input.open()?)?;
    if sample.starts_with(GZIP_MAGIC) {
        (sample, reader) = peek(Box::new(MultiGzDecoder::new(reader)))?;
    }
    if let Some((_, problem)) = NOT_TEXT.iter().find(|(magic, _)| sample.starts_with(magic)) {
        return Err(DataError::bad_file(&input.path, *problem));
    }
    let (encoding, advice) = match (Encoding::for_bom(&sample), named) {
        (Some((marked, _)), _) => (marked, BOM_ADVICE),
        (None, Some(named)) => (named, NAMED_ADVICE),
        (None, None) => (UTF_8, UTF_8_ADVICE),
    };
    if encoding != UTF_8 {
        (sample, reader) = peek(Box::new(Decoding::new(reader, encoding)))?;
    }
    let reader = BufReader::with_capacity(1 << 16, reader);
    Ok(Decoded { reader, line_end: line_end(&sample), encoding, advice })
}

/// The first bytes, and a reader that still starts with them.
fn peek(mut reader: Box<dyn Read>) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut sample = Vec::new();
    reader.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    Ok((sample.clone(), Box::new(Cursor::new(sample).chain(reader))))
}

/// Transcodes to UTF-8. Invalid bytes end the output with [`INVALID`], so that the line reader
/// reports the error with its line number.
struct Decoding {
    source: BufReader<Box<dyn Read>>,
    /// `None` once the text has ended.
    decoder: Option<Decoder>,
    text: Cursor<Vec<u8>>,
}

impl Decoding {
    const PIECE_BYTES: usize = 16 << 10;

    fn new(source: Box<dyn Read>, encoding: &'static Encoding) -> Self {
        let decoder = Some(encoding.new_decoder_without_bom_handling());
        Self { source: BufReader::new(source), decoder, text: Cursor::default() }
    }
}

impl Read for Decoding {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let (bytes, mut text) = (self.source.fill_buf()?, vec![0; Self::PIECE_BYTES]);
            let is_last = bytes.is_empty();
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(bytes, &mut text, is_last);
            self.source.consume(read);
            text.truncate(written);
            let is_invalid = matches!(result, DecoderResult::Malformed(..));
            text.extend(is_invalid.then_some(INVALID));
            self.decoder.take_if(|_| is_last || is_invalid);
            self.text = Cursor::new(text);
        }
        self.text.read(buffer)
    }
}

/// CR ends lines only where LF is almost absent. Elsewhere a lone CR is part of its line.
fn line_end(sample: &[u8]) -> u8 {
    let count = |byte| memchr::memchr_iter(byte, sample).count();
    if count(b'\r') > 8 * count(b'\n') { b'\r' } else { b'\n' }
}
