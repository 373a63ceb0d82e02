//! What one cell holds.

/// How spreadsheets, R, pandas and SQL write that a value is missing.
const MISSING: [&str; 7] = ["", "NA", "N/A", "#N/A", "NaN", "NULL", "?"];

pub(super) fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

/// Whether a cell is meant as a number, even if it cannot be read as one, as `12%` and `1 200`
/// cannot. Such cells must be refused: as categories they would train without complaint.
pub(super) fn is_numeric(cell: &str) -> bool {
    cell.contains(char::is_numeric)
        && (!cell.contains(char::is_alphabetic) || number(cell, cell.contains(',')).is_some())
}

/// Whether a numeric cell would lose its meaning as a number, as `007` and `18-24` would.
pub(super) fn is_code(cell: &str) -> bool {
    matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..]) || number(cell, cell.contains(',')).is_none()
}

/// The cell's value, if it is a plain number within the range of `f32`.
pub(super) fn number(cell: &str, decimal_comma: bool) -> Option<f64> {
    if decimal_comma && cell.contains('.') {
        return None;
    }
    let respelt = || {
        let signed = cell.replace('−', "-");
        if decimal_comma { signed.replace(',', ".") } else { signed }.parse()
    };
    let value: f64 = cell.parse().or_else(|_| respelt()).ok()?;
    (value as f32).is_finite().then_some(value)
}

/// Counts the signs of each decimal mark in a file.
#[derive(Default)]
pub(super) struct DecimalMarks {
    points: usize,
    commas: usize,
    /// Cells such as `1,234`, whose comma may as well separate thousands.
    unclear_commas: usize,
}

impl DecimalMarks {
    pub fn add(&mut self, cell: &str) {
        match cell.trim_start_matches(['-', '−', '+']).split_once(',') {
            None => self.points += usize::from(cell.contains('.')),
            Some(_) if number(cell, true).is_none() => {}
            Some((whole, part)) if whole.len() <= 3 && whole != "0" && part.len() == 3 => {
                self.unclear_commas += 1;
            }
            Some(_) => self.commas += 1,
        }
    }

    /// Spreadsheets separate cells by semicolons where the comma is the decimal mark, so there an
    /// unclear comma is decimal. Elsewhere it is left to be refused.
    pub fn is_comma(&self, semicolons: bool) -> bool {
        self.commas > self.points || (semicolons && self.unclear_commas > 0 && self.points == 0)
    }
}
