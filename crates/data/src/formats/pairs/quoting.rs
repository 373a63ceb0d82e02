//! Tells a spreadsheet's quoting from a raw file's own quotation marks.
//!
//! A spreadsheet puts marks around each cell that has one, a tab or a line break, and doubles those
//! inside. Some also quote every cell with a comma, or every cell. No other mark is left anywhere in the file.

use crate::io::{Input, LineReader};
use crate::{DataError, Result};

/// So many marks of its own, and no more doubled ones, settle that a file is raw.
const ENOUGH_RAW_CELLS: u64 = 100;
/// In fewer cells, a comma inside quotation marks may be chance.
const FEWEST_WITH_COMMAS: u64 = 3;

#[derive(Default)]
struct Cells {
    /// Those with letters and no mark.
    plain: u64,
    /// Those with marks around them, and those of them with doubled marks inside.
    enclosed: u64,
    doubled: u64,
    /// Those that have a comma and no marks around them, or the other way round.
    against_commas: u64,
    /// Those with a mark that no spreadsheet would leave, and the line of the first.
    raw: u64,
    first_raw_line: Option<u64>,
    /// Those that may be a part of a quoted cell, and those of them whose other end has been found.
    parts: u64,
    joined_parts: u64,
    /// The line of a part that opens a cell, until something else follows.
    opening: Option<Line>,
}

#[derive(Clone, Copy)]
struct Line {
    number: u64,
    /// 0 in a file that has no columns.
    cells: usize,
}

impl Cells {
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
pub(super) fn is_quoted(input: &Input, has_columns: bool) -> Result<bool> {
    let (mut lines, mut cells) = (LineReader::open(input)?, Cells::default());
    // A fault is for the scan to report, if it reads so far.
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
