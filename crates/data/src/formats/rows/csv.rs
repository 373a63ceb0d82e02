//! Reads a table with a header. Unlike a table of numbers, its cells keep their white space.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Terminator};

use super::json::RowVisitor;
use crate::io::LineReader;
use crate::{DataError, Result};

pub(crate) const DELIMITERS: [u8; 4] = *b",\t;|";
/// A title and notes may come before the header.
pub(crate) const MOST_TITLE_LINES: usize = 10;
const MOST_COLUMNS: usize = 4096;

pub(crate) struct Header {
    pub delimiter: u8,
    /// Whether a space follows each delimiter, as people type it, and is no part of a cell.
    pub is_spaced: bool,
    /// Whether a quotation mark that would join whole rows is text.
    pub has_bare_quotes: bool,
    pub names: Vec<String>,
}

impl Header {
    pub fn split(line: &str, delimiter: u8) -> Self {
        let cells = line.split(char::from(delimiter)).take(MOST_COLUMNS);
        let is_spaced = cells.clone().nth(1).is_some_and(|cell| cell.starts_with(' '));
        let names = Vec::from_iter(cells.map(|name| name.trim().trim_matches('"').to_owned()));
        Self { delimiter, is_spaced, has_bare_quotes: false, names }
    }

    /// Gives `receive` the cells of each row after the current line.
    pub fn walk(
        &self,
        lines: &mut LineReader,
        receive: &mut RowVisitor<Vec<String>>,
    ) -> Result<()> {
        let mut parser = self.parser();
        while lines.advance()? {
            if lines.text().trim().is_empty() {
                continue;
            }
            let (first, mut read_lines) = (lines.number, Vec::new());
            let cells = read_row(lines, &mut parser, self, &mut read_lines)?;
            if self.are_whole_rows(&read_lines) {
                for (line, text) in (first..).zip(&read_lines) {
                    self.give(line, self.bare_cells(text), receive)?;
                }
            } else {
                self.give(first, cells, receive)?;
            }
        }
        Ok(())
    }

    fn give(
        &self,
        line: u64,
        cells: Vec<String>,
        receive: &mut RowVisitor<Vec<String>>,
    ) -> Result<()> {
        // Spreadsheets leave empty rows and cells at the end, and joined files repeat the header.
        let used =
            cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1);
        if used == 0 || cells.iter().map(|cell| cell.trim()).eq(&self.names) {
            return Ok(());
        }
        let named = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let row = match used <= named && named <= cells.len() {
            true => Ok(cells),
            false => Err(format!(
                "found {} cells, but the header has {named}. A cell that holds {:?} needs quotation marks",
                cells.len(),
                char::from(self.delimiter)
            )),
        };
        receive(line, row)
    }

    /// A cell with a real line break leaves its first or last line too few cells, or indents it.
    fn are_whole_rows(&self, lines: &[String]) -> bool {
        let [first, .., last] = lines else { return false };
        let is_whole = |line: &str| self.bare_cells(line).len() == self.names.len();
        self.has_bare_quotes
            && self.names.len() > 1
            && is_whole(first)
            && is_whole(last)
            && !last.starts_with(char::from(self.delimiter))
    }

    fn bare_cells(&self, line: &str) -> Vec<String> {
        line.split(char::from(self.delimiter)).map(String::from).collect()
    }

    /// The cells of the row that starts on the current line.
    pub fn read_current(&self, lines: &mut LineReader) -> Result<Vec<String>> {
        read_row(lines, &mut self.parser(), self, &mut Vec::new())
    }

    fn parser(&self) -> Reader {
        ReaderBuilder::new().delimiter(self.delimiter).terminator(Terminator::Any(b'\n')).build()
    }
}

/// Refuses a current line that is really several.
pub(crate) fn expect_one_line(lines: &LineReader) -> Result<()> {
    let problem = "some of its lines end in CR, and others in LF. Save it with LF or CR LF";
    match lines.text().contains('\r') {
        true => Err(DataError::bad_file(lines.path, problem)),
        false => Ok(()),
    }
}

/// The row's lines are added to `read_lines`.
fn read_row(
    lines: &mut LineReader,
    parser: &mut Reader,
    header: &Header,
    read_lines: &mut Vec<String>,
) -> Result<Vec<String>> {
    let (path, first_line) = (lines.path, lines.number);
    let refuse = |problem: &str| DataError::bad_file(path, format!("line {first_line} {problem}"));
    let unclosed = || refuse("opens a quotation mark that is not closed. Close it, or remove it");
    let (mut cells, mut raw, mut cell, mut row_bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
    loop {
        read_lines.push(lines.text().into());
        let line = [lines.text().as_bytes(), b"\n"].concat();
        let (mut rest, mut output) = (&line[..], vec![0; line.len()]);
        while !rest.is_empty() {
            let (result, read, written) = parser.read_field(rest, &mut output);
            raw.extend_from_slice(&rest[..read]);
            cell.extend_from_slice(&output[..written]);
            rest = &rest[read..];
            if let ReadFieldResult::Field { record_end } = result {
                raw.pop();
                cells.push(checked(&raw, &cell, header.delimiter).ok_or_else(unclosed)?);
                if record_end {
                    return Ok(cells);
                } else if cells.len() >= MOST_COLUMNS {
                    return Err(refuse(&format!(
                        "has over {MOST_COLUMNS} cells. Check its line ends"
                    )));
                }
                (raw, cell) = Default::default();
                rest = rest.strip_prefix(b" ").filter(|_| header.is_spaced).unwrap_or(rest);
            }
        }
        row_bytes += line.len();
        if row_bytes > lines.limit_bytes || !lines.advance()? {
            return Err(unclosed());
        }
    }
}

/// A cell's text. The parser drops a stray quotation mark, and joins rows up to the next one.
fn checked(raw: &[u8], parsed: &[u8], delimiter: u8) -> Option<String> {
    let [raw, parsed] = [raw, parsed].map(String::from_utf8_lossy);
    let is_enclosed = |text: &str| raw.trim_end() == format!("\"{}\"", text.replace('"', "\"\""));
    if !raw.starts_with('"') || is_enclosed(&parsed) || is_enclosed(parsed.trim_end()) {
        return Some(parsed.into());
    }
    // Text that only starts with a quotation, as in a TSV file.
    (!raw.contains(['\n', char::from(delimiter)])).then(|| raw.into())
}
