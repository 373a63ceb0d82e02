//! Splits a file into rows of cells.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder, Terminator};

use super::version::Version;
use crate::io::{InputFile, LineReader};
use crate::{DataError, Result};

/// As a delimiter, this stands for any run of spaces and tabs.
pub(super) const SPACES: u8 = b' ';
/// A scan takes memory for each column. A higher limit on lines raises this limit in proportion.
const COLUMN_LIMIT: usize = 1 << 17;
const LINE_BYTES_PER_COLUMN: usize = 32;

/// A row's cells, without their quotes or the white space around them.
#[derive(Clone, Default)]
pub(super) struct Row {
    /// The line on which the row starts.
    pub line: u64,
    text: String,
    ends: Vec<usize>,
}

impl Row {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.ends[..])
    }

    /// The cell in `column`; empty past the row's end.
    pub fn cell(&self, column: usize) -> &str {
        let Some(&end) = self.ends.get(column) else { return "" };
        &self.text[column.checked_sub(1).map_or(0, |before| self.ends[before])..end]
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|column| self.cell(column))
    }

    /// The number of cells, without the empty ones that spreadsheets leave at the end.
    pub fn used_len(&self) -> usize {
        (0..self.len()).rfind(|&column| !self.cell(column).is_empty()).map_or(0, |last| last + 1)
    }

    pub fn fits(&self, width: usize) -> bool {
        self.used_len() <= width && width <= self.len()
    }

    /// A copy with at most `cell_bytes` of each cell.
    pub fn clipped(&self, cell_bytes: usize) -> Self {
        let mut copy = Self { line: self.line, ..Self::default() };
        copy.ends.reserve_exact(self.len());
        for cell in self.cells() {
            copy.text.push_str(&cell[..cell.floor_char_boundary(cell_bytes)]);
            copy.ends.push(copy.text.len());
        }
        copy
    }

    fn push(&mut self, cell: &str) {
        let trimmed = cell.trim();
        // The parser takes a quote for a quote only at the very start of a cell.
        let spaced_quotes = trimmed.strip_prefix('"').filter(|_| cell.starts_with(' '));
        self.text
            .push_str(spaced_quotes.and_then(|rest| rest.strip_suffix('"')).unwrap_or(trimmed));
        self.ends.push(self.text.len());
    }
}

/// The rows of a file that are not empty.
///
/// The CSV parser is fed line by line, so that encodings, line numbers and the limit on length
/// are the same as for every other reader.
pub(super) struct RowReader<'a> {
    pub lines: LineReader<'a>,
    pub row: Row,
    /// How many empty rows have been skipped.
    pub empty_rows: u64,
    /// Whether a row has been refused for its number of cells.
    pub is_too_wide: bool,
    parser: Reader,
    delimiter: u8,
    column_limit: usize,
    version: Version,
    output: Vec<u8>,
    ends: Vec<usize>,
}

impl<'a> RowReader<'a> {
    pub fn open(input: &'a InputFile, version: Version, delimiter: u8) -> Result<Self> {
        Ok(Self {
            lines: LineReader::open(input)?,
            row: Row::default(),
            empty_rows: 0,
            is_too_wide: false,
            parser: ReaderBuilder::new()
                .delimiter(delimiter)
                .terminator(Terminator::Any(b'\n'))
                .build(),
            delimiter,
            column_limit: match version {
                Version::One => usize::MAX,
                Version::Two => COLUMN_LIMIT.max(input.line_limit_bytes / LINE_BYTES_PER_COLUMN),
            },
            version,
            output: Vec::new(),
            ends: Vec::new(),
        })
    }

    /// Moves to the next row; `false` at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        while self.lines.advance()? {
            if !self.lines.text().trim().is_empty() {
                self.parse_row()?;
                if self.row.used_len() > 0 {
                    return Ok(true);
                }
            }
            self.empty_rows += 1;
        }
        Ok(false)
    }

    fn parse_row(&mut self) -> Result<()> {
        self.row.line = self.lines.number;
        let (mut written, mut cells) = (0, 0);
        while !self.parse_line(&mut written, &mut cells)? {
            let is_full = cells >= self.column_limit;
            if is_full && self.lines.number == self.row.line {
                self.is_too_wide = true;
                let problem = format!(
                    "line {} has more than {} columns. Check the file's line ends, or raise \
                     `Files::line_limit_bytes`, which allows a column for every \
                     {LINE_BYTES_PER_COLUMN} bytes",
                    self.row.line, self.column_limit
                );
                return Err(DataError::bad_file(self.lines.path, problem));
            }
            let is_too_long = is_full || written + cells > self.lines.limit_bytes;
            if is_too_long || !self.lines.advance()? || self.opens_quote() {
                let problem = format!(
                    "line {} opens a quotation mark that is not closed. Close it or remove it",
                    self.row.line
                );
                return Err(DataError::bad_file(self.lines.path, problem));
            }
        }
        self.row.text.clear();
        self.row.ends.clear();
        let mut start = 0;
        for &end in &self.ends[..cells] {
            if end > start || self.delimiter != SPACES {
                self.row.push(&String::from_utf8_lossy(&self.output[start..end]));
            }
            start = end;
        }
        Ok(())
    }

    /// Whether a line inside a quoted cell has a quotation mark that opens another cell. The parser
    /// would take it for the closing mark, and join several rows into one.
    fn opens_quote(&self) -> bool {
        let unescaped = self.lines.text().replace("\"\"", "");
        let next = unescaped.split_once('"').and_then(|(_, rest)| rest.bytes().next());
        next.is_some_and(|byte| byte != self.delimiter && !byte.is_ascii_whitespace())
    }

    /// Feeds the parser one line; `false` if it ends inside quotes, or has too many cells.
    fn parse_line(&mut self, written: &mut usize, cells: &mut usize) -> Result<bool> {
        let (line, spaces) = (self.lines.text(), self.delimiter == SPACES);
        // With room for all that a line can hold, the parser never stops halfway.
        let tab = if spaces { b'\t' } else { self.delimiter };
        let delimiters = memchr::memchr2_iter(self.delimiter, tab, line.as_bytes()).count();
        self.output.resize(*written + line.len() + 2, 0);
        self.ends.resize((*cells + delimiters + 2).min(self.column_limit), 0);
        let mut feed = |text: &str| {
            // To the parser, no input is the end of the file.
            if text.is_empty() {
                return false;
            }
            let (output, ends) = (&mut self.output[*written..], &mut self.ends[*cells..]);
            let (result, _, more_bytes, more_cells) =
                self.parser.read_record(text.as_bytes(), output, ends);
            *written += more_bytes;
            *cells += more_cells;
            result == ReadRecordResult::Record
        };
        // Only in a file whose lines end in CR can a line hold an LF, at which the parser stops.
        let ends_early = match spaces {
            true => (line.split('\t').enumerate())
                .any(|(index, piece)| (index > 0 && feed(" ")) || feed(piece)),
            false => feed(line),
        };
        if ends_early && self.version == Version::Two {
            let problem = format!(
                "line {} has an LF in it, but the file's lines end in CR. Make the line ends alike",
                self.lines.number
            );
            return Err(DataError::bad_file(self.lines.path, problem));
        }
        Ok(ends_early || feed("\n"))
    }
}

/// Visits the rows of two files that belong together one for one.
pub(super) fn read_together(
    left: &mut RowReader,
    right: &mut RowReader,
    mut visit: impl FnMut(&Row, &Row) -> Result<()>,
) -> Result<()> {
    let unequal = |longer: &RowReader, shorter: &RowReader| {
        Err(DataError::unequal_files(longer.lines.path, longer.row.line, shorter.lines.path))
    };
    let mut first_shifted = None;
    loop {
        match (left.advance()?, right.advance()?) {
            (false, false) => break,
            (true, false) => return unequal(left, right),
            (false, true) => return unequal(right, left),
            (true, true) => visit(&left.row, &right.row)?,
        }
        if left.empty_rows != right.empty_rows {
            first_shifted.get_or_insert(left.row.line);
        }
    }
    // The files would then also match with their empty rows counted, but in different pairs.
    if let Some(line) = first_shifted.filter(|_| left.empty_rows == right.empty_rows) {
        let problem = format!(
            "it and {} have empty rows in different places, so from line {line} it is unclear \
             which rows belong together. Remove the empty rows",
            right.lines.path.display()
        );
        return Err(DataError::bad_file(left.lines.path, problem));
    }
    Ok(())
}
