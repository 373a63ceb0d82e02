//! Refuses a first row that was taken for data, but could equally be a header.

use super::layout::Layout;
use super::rows::Row;
use super::sniffer::RowSample;
use crate::{DataError, Result};

/// Among fewer rows, any row may stand out by chance, so only years count.
const FEWEST_ROWS: usize = 10;

/// Fails if the first row stands out, so that the user decides. `words_are_known` says that a
/// schema will check the row's words.
pub(super) fn check_first_row(
    sample: &RowSample,
    layout: &Layout,
    words_are_known: bool,
) -> Result<()> {
    let mut rows = sample.full_rows().filter(|row| row.line > layout.last_preamble_line);
    let Some(first) = rows.next() else { return Ok(()) };
    let (others, numeric) = (Vec::from_iter(rows), sample.numeric_columns());
    let stands_out = has_header_numbers(sample, first, &others)
        || (!words_are_known && has_name_words(sample, layout, first, numeric.is_empty())?);
    if stands_out {
        let problem = format!(
            "line {} is unlike the rows below it, and may hold the columns' names. \
             Pass --header if it does, and --no-header if it is data",
            first.line
        );
        return Err(DataError::bad_file(layout.path(), problem));
    }
    Ok(())
}

/// Detects a header like `2021,2022,2023`: a series that few other rows form, or all outliers.
fn has_header_numbers(sample: &RowSample, first: &Row, others: &[&Row]) -> bool {
    let numeric = sample.numeric_columns();
    let number = |row: &Row, column: usize| sample.version.any_number(row.cell(column));
    let numbers = |row: &Row| Vec::from_iter(numeric.iter().filter_map(|&at| number(row, at)));
    let is_outlier = |&column: &usize| {
        let values = || others.iter().filter_map(|row| number(row, column));
        let (low, high) = (values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max));
        number(first, column).is_some_and(|it| it < 2.0 * low - high || it > 2.0 * high - low)
    };
    let alone_has = |form: fn(&[f64]) -> bool| {
        let alike = || others.iter().filter(|row| form(&numbers(row))).count();
        form(&numbers(first)) && 10 * alike() < others.len()
    };
    let are_outliers = || numeric.len() >= 2 && numeric.iter().all(is_outlier);
    alone_has(are_years)
        || (others.len() >= FEWEST_ROWS && (alone_has(rise_evenly) || are_outliers()))
}

fn are_years(numbers: &[f64]) -> bool {
    let is_year = |number: &f64| number.fract() == 0.0 && (1900.0..=2100.0).contains(number);
    let in_order = numbers.is_sorted_by(|a, b| a < b) || numbers.is_sorted_by(|a, b| a > b);
    numbers.len() >= 2 && numbers.iter().all(is_year) && in_order
}

fn rise_evenly(numbers: &[f64]) -> bool {
    let is_even = |three: &[f64]| three[0] < three[1] && three[1] - three[0] == three[2] - three[1];
    numbers.len() >= 3 && numbers.windows(3).all(is_even)
}

/// Detects a header like `2023,2024,grade`: in columns whose words recur, this row's never do.
fn has_name_words(
    sample: &RowSample,
    layout: &Layout,
    first: &Row,
    all_words: bool,
) -> Result<bool> {
    let (mut unique, recurring) = sample.unique_words(first, 4);
    let enough = if all_words { recurring.div_ceil(2) } else { recurring }.max(1);
    if unique.len() < enough {
        return Ok(false);
    }
    let mut rows = layout.rows()?;
    while unique.len() >= enough && rows.advance()? {
        if rows.row.line > first.line {
            unique.retain(|&column| rows.row.cell(column) != first.cell(column));
        }
    }
    Ok(unique.len() >= enough)
}
