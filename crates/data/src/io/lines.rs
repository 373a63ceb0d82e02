//! Reads a file line by line, in bounded memory.

use std::io::{BufRead, Read};
use std::ops::Range;
use std::path::Path;

use super::encoding::{Decoded, decode};
use super::files::InputFile;
use crate::{DataError, Result};

/// Where running text can be cut without cutting a word, also in scripts without spaces.
const WORD_ENDS: [&str; 6] = [" ", "\t", "。", "，", "、", "។"];

/// A line that may be cut comes in pieces of about this size, so that it takes little memory.
const PIECE_BYTES: usize = 64 << 10;

/// The lines of one file, without their line ends or byte-order marks.
pub(crate) struct LineReader<'a> {
    pub path: &'a Path,
    /// The current line's number, from 1.
    pub number: u64,
    /// Whether the current text is the last piece of its line.
    pub ends_line: bool,
    pub limit_bytes: usize,
    file: Decoded,
    /// Bytes that are read but not yet returned: the rest of a line that was cut.
    bytes: Vec<u8>,
    text: String,
    /// The range of `text` without line ends and byte-order marks.
    content: Range<usize>,
}

impl<'a> LineReader<'a> {
    pub fn open(input: &'a InputFile) -> Result<Self> {
        Ok(Self {
            path: &input.path,
            number: 0,
            ends_line: true,
            limit_bytes: input.line_limit_bytes,
            file: decode(input)?,
            bytes: Vec::new(),
            text: String::new(),
            content: 0..0,
        })
    }

    /// Moves to the next line; `false` at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        self.read(usize::MAX, |_| None)
    }

    /// As [`advance`](Self::advance), but a long line comes in pieces, cut between words.
    pub fn advance_in_pieces(&mut self) -> Result<bool> {
        self.read(PIECE_BYTES, |bytes| {
            let after = |end: &str| Some(memchr::memmem::rfind(bytes, end.as_bytes())? + end.len());
            WORD_ENDS.into_iter().filter_map(after).max()
        })
    }

    pub fn text(&self) -> &str {
        &self.text[self.content.clone()]
    }

    /// Reads up to a line's end, or for about `piece_bytes` and on to where it can be `cut`.
    fn read(&mut self, piece_bytes: usize, cut: impl Fn(&[u8]) -> Option<usize>) -> Result<bool> {
        let starts_line = self.ends_line;
        let line = self.number + u64::from(starts_line);
        let end = loop {
            // Two bytes more than the limit leave room for CR LF.
            let room = self.limit_bytes.saturating_add(2) - self.bytes.len();
            let wanted = room.min(piece_bytes.max(self.bytes.len()));
            let mut piece = self.file.reader.by_ref().take(wanted as u64);
            let read = piece.read_until(self.file.line_end, &mut self.bytes);
            let count = read.map_err(|cause| DataError::io("read", self.path, cause))?;
            if self.bytes.is_empty() {
                return Ok(false);
            }
            self.ends_line = count < wanted || self.bytes.last() == Some(&self.file.line_end);
            match if self.ends_line { Some(self.bytes.len()) } else { cut(&self.bytes) } {
                Some(end) => break end,
                None if wanted == room => return Err(self.too_long(line)),
                None => {}
            }
        };
        self.number = line;
        let whole = self.checked(&self.bytes[..end], line)?;
        let mut text = std::mem::take(&mut self.text);
        whole.clone_into(&mut text);
        let kept = text.trim_end_matches(['\n', '\r', '\x1a']);
        // Concatenated files have a byte-order mark at the start of each part.
        let content = if starts_line { kept.trim_start_matches(['\u{feff}', '\n']) } else { kept };
        self.content = kept.len() - content.len()..kept.len();
        self.text = text;
        self.bytes.drain(..end);
        Ok(true)
    }

    /// Decodes a line. An invalid one is never skipped as a bad row: in the wrong encoding, the
    /// remaining lines would be wrong or few.
    fn checked<'b>(&self, bytes: &'b [u8], line: u64) -> Result<&'b str> {
        if memchr::memchr(0, bytes).is_some() {
            let problem = format!(
                "line {line} has a NUL byte, as binary data does. Remove it, or give a text file. \
                 If this is UTF-16 without a byte-order mark, pass --encoding utf-16le or utf-16be"
            );
            return Err(DataError::bad_file(self.path, problem));
        }
        str::from_utf8(bytes).map_err(|_| {
            let (encoding, advice) = (self.file.encoding.name(), self.file.advice);
            DataError::bad_file(self.path, format!("line {line} is not valid {encoding}{advice}"))
        })
    }

    /// In the wrong encoding a line may only seem too long, so an encoding error is reported first.
    fn too_long(&self, line: u64) -> DataError {
        // The limit may have cut the last character in two.
        let cut = str::from_utf8(&self.bytes).err().filter(|error| error.error_len().is_none());
        let whole = &self.bytes[..cut.map_or(self.bytes.len(), |error| error.valid_up_to())];
        self.checked(whole, line).err().unwrap_or_else(|| DataError::LineTooLong {
            path: self.path.to_owned(),
            line,
            limit_bytes: self.limit_bytes,
        })
    }
}
