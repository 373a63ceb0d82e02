//! Classifies and parses single cells.

use std::borrow::Cow;

/// How spreadsheets, R, pandas and SQL write that a value is missing.
const MISSING: [&str; 7] = ["", "NA", "N/A", "#N/A", "NaN", "NULL", "?"];
/// More markers, from pandas' nullable types, database dumps, C and non-English spreadsheets.
const ERRORS: [&str; 9] =
    ["<NA>", "\\N", "(null)", "-NaN", "#NA", "#N/A N/A", "#NV", "#N/D", "#Н/Д"];
/// Thousands separators that are valid with either decimal mark.
const GROUP_MARKS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

pub(super) fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

/// Whether a program wrote the cell in place of a value. A spreadsheet's errors have the form of
/// `#DIV/0!` or `#NAME?` in any language.
pub(super) fn is_error(cell: &str) -> bool {
    let name = cell.strip_prefix('#').and_then(|rest| rest.strip_suffix(['!', '?']));
    let code = cell.strip_prefix("Err:");
    name.is_some_and(|name| !name.is_empty() && !name.contains(char::is_lowercase))
        || code.is_some_and(|code| code.parse::<u16>().is_ok())
        || (cell.len() > 4 && cell.bytes().all(|byte| byte == b'#'))
        || ERRORS.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

/// Whether a cell is meant as a number, even if it cannot be read as one, as `12%` and `$5`
/// cannot. Such cells must be refused: as categories they would train without complaint.
pub(super) fn is_numeric(cell: &str) -> bool {
    cell.contains(char::is_numeric)
        && (!cell.contains(char::is_alphabetic) || plain_number(cell, cell.contains(',')).is_some())
}

/// Whether a cell may be a measurement with its unit.
pub(super) fn starts_as_number(cell: &str) -> bool {
    cell.trim_start_matches(['-', '−']).starts_with(char::is_numeric)
}

/// Whether a numeric cell would lose its meaning as a number, as `007` and `18-24` would.
pub(super) fn is_code(cell: &str) -> bool {
    matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..])
        || plain_number(cell, cell.contains(',')).is_none()
}

/// The cell's value, if it is a plain number within the range of `f32`.
pub(super) fn plain_number(cell: &str, decimal_comma: bool) -> Option<f64> {
    if decimal_comma && cell.contains('.') {
        return None;
    }
    let normalized = || {
        let signed = cell.replace('−', "-");
        if decimal_comma { signed.replace(',', ".") } else { signed }.parse()
    };
    let value: f64 = cell.parse().or_else(|_| normalized()).ok()?;
    (value as f32).is_finite().then_some(value)
}

/// The value of a number that has separators between its thousands, or full-width digits.
pub(super) fn grouped_number(cell: &str, decimal_comma: bool) -> Option<f64> {
    let cell = half_width(cell);
    let (decimal_mark, other_mark) = if decimal_comma { (',', '.') } else { ('.', ',') };
    let whole = cell.trim_start_matches(['-', '−', '+']).split(decimal_mark).next()?;
    let Some(separator) = whole.chars().find(|found| !found.is_ascii_digit()) else {
        return plain_number(&cell, decimal_comma);
    };
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let mut groups = whole.split(separator);
    let is_grouped = (separator == other_mark || GROUP_MARKS.contains(&separator))
        && groups.next().is_some_and(|it| (1..=3).contains(&it.len()) && !it.starts_with('0'))
        && groups.all(|group| group.len() == 3 && is_digits(group));
    let joined = || cell.replacen(whole, &whole.replace(separator, ""), 1);
    is_grouped.then(|| plain_number(&joined(), decimal_comma))?
}

/// The cell with ASCII in place of the full-width forms that East Asian keyboards type.
fn half_width(cell: &str) -> Cow<'_, str> {
    let narrow = |found: char| match found {
        '！'..='～' => char::from((found as u32 - '！' as u32) as u8 + b'!'),
        _ => found,
    };
    if cell.is_ascii() { cell.into() } else { cell.chars().map(narrow).collect() }
}
