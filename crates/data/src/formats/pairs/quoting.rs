//! Detects whether a file is quoted by a spreadsheet, or is raw text with quotation marks.
//!
//! A spreadsheet quotes each cell that has a quotation mark, a tab or a line break, and doubles the
//! marks inside. Some also quote every cell with a comma, or every cell. No other quotation mark is
//! left in the file.

use crate::io::{InputFile, LineReader};
use crate::{DataError, Result};

/// A file is raw once its raw cells outnumber those with doubled quotes by this many.
const ENOUGH_RAW_CELLS: u64 = 100;
/// In fewer cells, a comma inside quotation marks may be chance.
const FEWEST_WITH_COMMAS: u64 = 3;

#[derive(Default)]
struct QuoteCounts {
    /// Cells with letters and no quotation mark.
    plain: u64,
    /// Cells enclosed in quotes, and how many of them have doubled quotes inside.
    enclosed: u64,
    doubled: u64,
    /// Cells that have a comma and are not enclosed, or are enclosed and have no comma.
    against_commas: u64,
    /// Cells with a quotation mark that no spreadsheet would write, and the line of the first.
    raw: u64,
    first_raw_line: Option<u64>,
    /// Possible fragments of a quoted cell, and how many of them were matched with their other end.
    parts: u64,
    joined_parts: u64,
    /// The line of a fragment that opens a quoted cell, until something else follows.
    opening: Option<Line>,
}

#[derive(Clone, Copy)]
struct Line {
    number: u64,
    /// 0 in a file that has no columns.
    cells: usize,
}

impl QuoteCounts {
    fn add(&mut self, cell: &str, line: Line) {
        let opening = self.opening.take();
        if !cell.contains('"') {
            self.opening = opening.filter(|_| line.cells == 1);
            self.plain += u64::from(cell.contains(char::is_alphabetic));
            self.against_commas += u64::from(cell.contains(','));
            return;
        }
        let are_doubled = |text: &str| !text.replace("\"\"", "").contains('"');
        let (opened, closed) = (cell.strip_prefix('"'), cell.strip_suffix('"'));
        match opened.and_then(|rest| rest.strip_suffix('"')) {
            Some(inside) if are_doubled(inside) => {
                self.enclosed += 1;
                self.doubled += u64::from(inside.contains('"'));
                self.against_commas += u64::from(!inside.contains(','));
            }
            // A part of a cell that has a tab or a line break in it, or else raw text.
            _ if [opened, closed, Some(cell)].into_iter().flatten().any(are_doubled) => {
                self.parts += 1;
                self.opening = opened.map(|_| line);
                // Read raw, the two ends would leave a row with too many cells or too few.
                let is_one_cell = |first: Line| match first.number == line.number {
                    true => line.cells > 2,
                    false => first.cells == 1 || line.cells == 1,
                };
                if closed.is_some() && opening.is_some_and(is_one_cell) {
                    self.joined_parts += 2;
                }
            }
            _ => {
                self.raw += 1;
                self.first_raw_line.get_or_insert(line.number);
            }
        }
    }

    fn look_quoted(&self) -> bool {
        self.doubled > self.raw
            || (self.enclosed > 1 && self.enclosed > 9 * (self.plain + self.raw))
            || (self.enclosed >= FEWEST_WITH_COMMAS
                && self.against_commas + self.raw + self.parts == 0)
            || (self.parts > 0 && self.joined_parts == self.parts && self.raw == 0)
    }
}

/// Whether a file's cells are quoted. In a file that has no columns, a cell is a whole line.
pub(super) fn is_quoted(input: &InputFile, has_columns: bool) -> Result<bool> {
    let (mut lines, mut cells) = (LineReader::open(input)?, QuoteCounts::default());
    // A read error is left for the scan to report, if the scan gets that far.
    while cells.raw < ENOUGH_RAW_CELLS + cells.doubled && lines.advance().unwrap_or(false) {
        let row = lines.text().splitn(if has_columns { usize::MAX } else { 1 }, '\t');
        let line =
            Line { number: lines.number, cells: if has_columns { row.clone().count() } else { 0 } };
        row.for_each(|cell| cells.add(cell.trim(), line));
    }
    match cells.first_raw_line {
        Some(line) if cells.look_quoted() => Err(DataError::bad_file(
            &input.path,
            format!(
                "it is quoted as a spreadsheet saves it, but line {line} has a quotation mark that \
                 is not. Mend the line, or say whether to take the quoting off: --quoted true or false"
            ),
        )),
        _ => Ok(cells.look_quoted()),
    }
}
