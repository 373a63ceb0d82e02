//! Feeds a file to a JSON parser, with line numbers and a limit on the size of one row.

use std::cell::{Cell, RefCell};
use std::io::{self, Read};

use super::{InputFile, LineReader};
use crate::{DataError, Result};

/// A paragraph or a row is held whole. It may be this large, or as long as a line may be.
const OBJECT_LIMIT_BYTES: usize = 4 << 20;

/// State that the reader and the visitor share, since serde passes none between them.
#[derive(Default)]
pub(crate) struct ParseState {
    pub line: Cell<u64>,
    /// The bytes read of the innermost object or list, without its nested objects and lists.
    pub own_bytes: Cell<usize>,
    pub failure: RefCell<Option<DataError>>,
}

impl ParseState {
    pub fn fail(&self, error: DataError) -> &'static str {
        self.failure.borrow_mut().get_or_insert(error);
        "stopped"
    }
}

/// Adapts the line reader to `Read`. A file may be one line of many megabytes.
pub(crate) struct TextBytes<'a> {
    lines: LineReader<'a>,
    /// The bytes read of the current piece. `None` when the next piece is due.
    position: Option<usize>,
    state: &'a ParseState,
    /// What the file should hold, for messages.
    expected: &'static str,
}

impl Read for TextBytes<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.read_piece(buffer)?;
        self.state.own_bytes.update(|bytes| bytes + count);
        let limit_bytes = self.lines.limit_bytes.max(OBJECT_LIMIT_BYTES);
        if self.state.own_bytes.get() > limit_bytes {
            let problem = format!(
                "by line {}, one paragraph or row is over the limit of {limit_bytes} bytes. Check \
                 that this is {}, or raise `Files::line_limit_bytes`",
                self.lines.number, self.expected
            );
            let error = DataError::bad_file(self.lines.path, problem);
            return Err(io::Error::other(self.state.fail(error)));
        }
        Ok(count)
    }
}

impl<'a> TextBytes<'a> {
    pub fn open(
        input: &'a InputFile,
        state: &'a ParseState,
        expected: &'static str,
    ) -> Result<Self> {
        Ok(Self { lines: LineReader::open(input)?, position: None, state, expected })
    }

    fn read_piece(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let Some(position) = self.position else {
                let advanced = self.lines.advance_in_pieces();
                if !advanced.map_err(|error| io::Error::other(self.state.fail(error)))? {
                    return Ok(0);
                }
                self.state.line.set(self.lines.number);
                self.position = Some(0);
                continue;
            };
            let mut rest = &self.lines.text().as_bytes()[position..];
            if !rest.is_empty() {
                let count = rest.read(buffer)?;
                self.position = Some(position + count);
                return Ok(count);
            }
            self.position = None;
            if self.lines.ends_line {
                return b"\n".as_slice().read(buffer);
            }
        }
    }
}
