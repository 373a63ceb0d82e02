//! Column statistics, from a first pass over a file.

use std::collections::HashSet;
use std::num::Saturating;

use super::cells::{is_code, is_numeric, starts_as_number};
use super::decimal_mark::{ColumnMarks, FileMarks, agreed, ambiguous_values};
use super::identifiers::{Increments, Uniqueness, is_identifier_name};
use super::layout::Layout;
use super::totals::TotalWords;
use super::version::Version;
use crate::io::quoted;
use crate::{DataError, Result};

/// What the cells of one column hold.
#[derive(Clone, Copy, Default)]
pub(super) struct ColumnProfile {
    numbers: Saturating<u32>,
    words: Saturating<u32>,
    /// The numbers that look like codes, such as `007`.
    codes: Saturating<u32>,
    /// Whether some word does not start with a digit, and so is not a number with a unit.
    pub has_plain_words: bool,
    pub has_identifier_name: bool,
    pub marks: ColumnMarks,
    pub increments: Increments,
    /// Tracks the words, and also the numbers if the column has an identifier's name.
    pub uniqueness: Uniqueness,
}

impl ColumnProfile {
    /// The majority decides, so that a stray word is an error and not a thousand categories.
    pub fn is_numeric(&self) -> bool {
        self.numbers >= self.words
    }

    /// Whether, as classes, the cells should keep their spelling. A few codes are more likely
    /// typos.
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

/// A file's layout and column statistics.
pub(super) struct FileProfile<'a> {
    pub layout: Layout<'a>,
    pub profiles: Vec<ColumnProfile>,
    pub total_words: TotalWords,
    /// The user's choice, or else what most of the file's numbers suggest.
    pub decimal_comma: bool,
    is_mark_chosen: bool,
}

impl<'a> FileProfile<'a> {
    pub fn new(layout: Layout<'a>, decimal_comma: Option<bool>) -> Result<Self> {
        let profile = |column| ColumnProfile {
            has_identifier_name: layout.name(column).is_some_and(is_identifier_name),
            ..ColumnProfile::default()
        };
        let mut profiles = Vec::from_iter((0..layout.width).map(profile));
        let (mut rows, mut marks) = (layout.rows()?, FileMarks::default());
        let (mut total_words, mut remembered) = (TotalWords::default(), HashSet::new());
        while rows.advance()? {
            total_words.add(&rows.row);
            if !rows.row.fits(layout.width) || layout.is_repeated_header(&rows.row) {
                continue;
            }
            for (column, (profile, cell)) in profiles.iter_mut().zip(rows.row.cells()).enumerate() {
                if layout.version.is_missing(cell) {
                    continue;
                }
                let is_numeric = is_numeric(cell);
                if is_numeric {
                    profile.numbers += 1;
                    profile.codes += u32::from(is_code(cell));
                    profile.marks.add(cell);
                    profile.increments.add(cell);
                    marks.add(cell);
                } else {
                    profile.words += 1;
                    profile.has_plain_words |= !starts_as_number(cell);
                }
                if !is_numeric || profile.has_identifier_name {
                    profile.uniqueness.add(column, cell, &mut remembered);
                }
            }
        }
        Ok(Self {
            decimal_comma: decimal_comma.unwrap_or(marks.is_comma(layout.delimiter == b';')),
            is_mark_chosen: decimal_comma.is_some(),
            layout,
            profiles,
            total_words,
        })
    }

    /// Whether the comma is the decimal mark in each column of the file. Only `number_columns`
    /// count, so that dates and version numbers are ignored.
    pub fn decimal_commas(
        &self,
        number_columns: &[usize],
        training: Option<bool>,
    ) -> Result<Vec<bool>> {
        let mut commas = vec![self.decimal_comma; self.layout.width];
        if self.is_mark_chosen || self.layout.version == Version::One {
            return Ok(commas);
        }
        let marks = |column: usize| self.profiles[column].marks;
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
            if let Some([point, comma]) = ambiguous_values(cell) {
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
