//! A first pass over a file, to see what its columns hold.

use std::collections::HashSet;
use std::num::Saturating;

use super::cells::{is_code, is_numeric, starts_as_number};
use super::decimal_mark::{ColumnMarks, FileMarks, agreed, both_readings};
use super::identifiers::{Counting, Variety, is_identifier_name};
use super::layout::Layout;
use super::totals::Headings;
use super::version::Version;
use crate::io::quoted;
use crate::{DataError, Result};

/// What the cells of one column hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    numbers: Saturating<u32>,
    words: Saturating<u32>,
    /// Those of the numbers that read like codes.
    codes: Saturating<u32>,
    /// Whether a word does not start as a number, as one with a unit does.
    pub has_plain_words: bool,
    pub has_identifier_name: bool,
    pub marks: ColumnMarks,
    pub counting: Counting,
    /// Of the words, and of the numbers too under an identifier's name.
    pub variety: Variety,
}

impl Tally {
    /// The majority decides, so that a stray word is an error and not a thousand categories.
    pub fn is_numeric(&self) -> bool {
        self.numbers >= self.words
    }

    /// Whether, as classes, the cells should keep their spelling. A few codes are more likely
    /// slips of the hand.
    pub fn keeps_spelling(&self) -> bool {
        !self.is_numeric() || self.codes.0 > self.numbers.0 / 10
    }

    pub fn has_numbers(&self) -> bool {
        self.numbers.0 > 0
    }

    pub fn is_empty(&self) -> bool {
        (self.numbers + self.words).0 == 0
    }
}

/// A file with its layout and the kinds of its cells.
pub(super) struct Sheet<'a> {
    pub layout: Layout<'a>,
    pub tallies: Vec<Tally>,
    pub headings: Headings,
    /// The user's choice, or else what most of the file's numbers suggest.
    pub decimal_comma: bool,
    is_mark_chosen: bool,
}

impl<'a> Sheet<'a> {
    pub fn survey(layout: Layout<'a>, decimal_comma: Option<bool>) -> Result<Self> {
        let tally = |column| Tally {
            has_identifier_name: layout.name(column).is_some_and(is_identifier_name),
            ..Tally::default()
        };
        let mut tallies = Vec::from_iter((0..layout.width).map(tally));
        let (mut rows, mut marks) = (layout.rows()?, FileMarks::default());
        let (mut headings, mut remembered) = (Headings::default(), HashSet::new());
        while rows.advance()? {
            headings.add(&rows.row);
            if !rows.row.fits(layout.width) || layout.is_repeated_header(&rows.row) {
                continue;
            }
            for (column, (tally, cell)) in tallies.iter_mut().zip(rows.row.cells()).enumerate() {
                if layout.version.is_missing(cell) {
                    continue;
                }
                let is_numeric = is_numeric(cell);
                if is_numeric {
                    tally.numbers += 1;
                    tally.codes += u32::from(is_code(cell));
                    tally.marks.add(cell);
                    tally.counting.add(cell);
                    marks.add(cell);
                } else {
                    tally.words += 1;
                    tally.has_plain_words |= !starts_as_number(cell);
                }
                if !is_numeric || tally.has_identifier_name {
                    tally.variety.add(column, cell, &mut remembered);
                }
            }
        }
        Ok(Self {
            decimal_comma: decimal_comma.unwrap_or(marks.is_comma(layout.delimiter == b';')),
            is_mark_chosen: decimal_comma.is_some(),
            layout,
            tallies,
            headings,
        })
    }

    /// Whether the comma is the decimal mark in each column of the file. Only `number_columns`
    /// count, so that dates and version numbers have no say.
    pub fn decimal_commas(
        &self,
        number_columns: &[usize],
        training: Option<bool>,
    ) -> Result<Vec<bool>> {
        let mut commas = vec![self.decimal_comma; self.layout.width];
        if self.is_mark_chosen || self.layout.version == Version::One {
            return Ok(commas);
        }
        let marks = |column: usize| self.tallies[column].marks;
        let file = agreed(number_columns.iter().filter_map(|&column| marks(column).shown()));
        for &column in number_columns {
            match marks(column).decide(file, training, self.layout.delimiter) {
                Some(comma) => commas[column] = comma,
                None => self.ask_for_decimal_mark(column)?,
            }
        }
        Ok(commas)
    }

    fn ask_for_decimal_mark(&self, column: usize) -> Result<()> {
        let mut rows = self.layout.rows()?;
        while rows.advance()? {
            let cell = rows.row.cell(column);
            if let Some([point, comma]) = both_readings(cell) {
                let (line, cell, title) = (rows.row.line, quoted(cell), self.layout.title(column));
                let problem = format!(
                    "line {line} has {cell} in {title}, which can be read in two ways. Say which: \
                     it is {point} with --decimal-mark point, and {comma} with --decimal-mark comma"
                );
                return Err(DataError::bad_file(self.layout.path(), problem));
            }
        }
        Ok(())
    }
}
