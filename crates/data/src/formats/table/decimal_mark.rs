//! Detects the decimal mark: whether `1.869` is below two, or nearly two thousand.

use std::num::Saturating;

use super::cells::plain_number;
use super::rows::SPACES;
use super::version::Version;

/// The values of a cell with the point and with the comma as its decimal mark, if they differ.
pub(super) fn ambiguous_values(cell: &str) -> Option<[f64; 2]> {
    let [point, comma] = [false, true].map(|comma| Version::Two.number(cell, comma));
    Some([point?, comma?]).filter(|[point, comma]| point != comma)
}

/// What the numbers of one column show about their decimal mark.
#[derive(Clone, Copy, Default)]
pub(super) struct ColumnMarks {
    /// The cells that parse only with a decimal point, and those that parse only with a comma.
    clear: [Saturating<u32>; 2],
    /// The cells like `1.869`, and those like `1,869`.
    ambiguous: [Saturating<u32>; 2],
    has_whole_numbers: bool,
}

impl ColumnMarks {
    pub fn add(&mut self, cell: &str) {
        if !cell.contains(['.', ',', '．', '，']) {
            self.has_whole_numbers = true;
            return;
        }
        match [false, true].map(|comma| Version::Two.number(cell, comma).is_some()) {
            [true, true] => self.ambiguous[usize::from(cell.contains([',', '，']))] += 1,
            [true, false] => self.clear[0] += 1,
            [false, true] => self.clear[1] += 1,
            [false, false] => {}
        }
    }

    pub fn has_any(self) -> bool {
        self.clear.iter().chain(&self.ambiguous).any(|count| count.0 > 0)
    }

    /// Whether the decimal mark is the comma, if this column alone shows it.
    pub fn shown(self) -> Option<bool> {
        let [points, commas] = self.clear.map(|count| count.0);
        (points > 0 || commas > 0).then_some(commas > points)
    }

    /// Whether the decimal mark is the comma, given what the file's other columns show and what
    /// the training file had. `None` if the column can be read both ways.
    pub fn decide(self, file: Option<bool>, training: Option<bool>, delimiter: u8) -> Option<bool> {
        const FEWEST_FOR_A_PATTERN: u32 = 3;
        let ambiguous = self.ambiguous.map(|count| count.0);
        if self.shown().is_some() || ambiguous == [0, 0] {
            return Some(self.shown().or(file).or(training).unwrap_or(false));
        }
        if let Some(comma) = file.filter(|_| file != training) {
            // Exactly three decimals or none suggests thousands, whatever the other columns have.
            let is_odd = ambiguous[usize::from(comma)] >= FEWEST_FOR_A_PATTERN;
            return (!(is_odd && self.has_whole_numbers)).then_some(comma);
        }
        // Programs that separate by commas or spaces write a fixed number of decimals, with a point.
        let is_fixed_point = ambiguous[1] == 0 && !self.has_whole_numbers;
        training.or((is_fixed_point && [b',', SPACES].contains(&delimiter)).then_some(false))
    }
}

/// The decimal mark that all of `marks` agree on. `None` if they differ or there are none.
pub(super) fn agreed(mut marks: impl Iterator<Item = bool>) -> Option<bool> {
    let first = marks.next()?;
    marks.all(|mark| mark == first).then_some(first)
}

/// Counts the evidence for each decimal mark in a whole file, which decides in [`Version::One`].
#[derive(Default)]
pub(super) struct FileMarks {
    points: usize,
    commas: usize,
    /// Cells such as `1,234`, whose comma may as well separate thousands.
    ambiguous_commas: usize,
}

impl FileMarks {
    pub fn add(&mut self, cell: &str) {
        match cell.trim_start_matches(['-', '−', '+']).split_once(',') {
            None => self.points += usize::from(cell.contains('.')),
            Some(_) if plain_number(cell, true).is_none() => {}
            Some((whole, part)) if whole.len() <= 3 && whole != "0" && part.len() == 3 => {
                self.ambiguous_commas += 1;
            }
            Some(_) => self.commas += 1,
        }
    }

    /// Spreadsheets separate cells by semicolons where the comma is the decimal mark.
    pub fn is_comma(&self, semicolons: bool) -> bool {
        self.commas > self.points || (semicolons && self.ambiguous_commas > 0 && self.points == 0)
    }
}
