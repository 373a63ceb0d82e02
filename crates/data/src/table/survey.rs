//! A first pass over a file, to see what its columns hold.

use super::cells::{DecimalMarks, is_code, is_missing, is_numeric};
use super::layout::Layout;
use crate::Result;

/// The cells of one column that hold numbers, and those that hold words.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    numbers: usize,
    words: usize,
    /// Those of the numbers that read like codes.
    codes: usize,
}

impl Tally {
    /// The majority decides, so that a stray word is an error and not a thousand categories.
    pub fn is_numeric(self) -> bool {
        self.numbers >= self.words
    }

    /// Whether, as classes, the cells should keep their spelling. A few codes are more likely
    /// slips of the hand.
    pub fn keeps_spelling(self) -> bool {
        !self.is_numeric() || 10 * self.codes > self.numbers
    }

    pub fn has_numbers(self) -> bool {
        self.numbers > 0
    }

    pub fn is_empty(self) -> bool {
        self.numbers + self.words == 0
    }
}

/// A file with its layout and the kinds of its cells.
pub(super) struct Sheet<'a> {
    pub layout: Layout<'a>,
    pub tallies: Vec<Tally>,
    pub decimal_comma: bool,
}

impl<'a> Sheet<'a> {
    pub fn survey(layout: Layout<'a>, decimal_comma: Option<bool>) -> Result<Self> {
        let mut tallies = vec![Tally::default(); layout.width];
        let (mut rows, mut marks) = (layout.rows()?, DecimalMarks::default());
        while rows.advance()? {
            if !rows.row.fits(layout.width) {
                continue;
            }
            for (tally, cell) in tallies.iter_mut().zip(rows.row.cells()) {
                if is_numeric(cell) {
                    tally.numbers += 1;
                    tally.codes += usize::from(is_code(cell));
                    marks.add(cell);
                } else if !is_missing(cell) {
                    tally.words += 1;
                }
            }
        }
        let decimal_comma = decimal_comma.unwrap_or(marks.is_comma(layout.delimiter == b';'));
        Ok(Self { layout, tallies, decimal_comma })
    }
}
