//! Notices a first row that was taken for data, but may as well be a header.

use super::layout::Layout;
use super::rows::Row;
use super::sniffer::Sample;
use crate::{DataError, Result};

/// Against fewer rows any one may stand out, so only years count.
const FEWEST_ROWS: usize = 10;

/// Asks the user if the first row stands out. `words_are_known` if a schema will check them.
pub(super) fn check_first_row(
    sample: &Sample,
    layout: &Layout,
    words_are_known: bool,
) -> Result<()> {
    let mut rows = sample.full_rows().filter(|row| row.line > layout.last_heading_line);
    let Some(first) = rows.next() else { return Ok(()) };
    let (others, numeric) = (Vec::from_iter(rows), sample.numeric_columns());
    let stands_out = has_odd_numbers(sample, first, &others)
        || (!words_are_known && has_odd_words(sample, layout, first, numeric.is_empty())?);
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

/// As in `2021,2022,2023`: a series that few other rows form, or all far from the rest.
fn has_odd_numbers(sample: &Sample, first: &Row, others: &[&Row]) -> bool {
    let numeric = sample.numeric_columns();
    let number = |row: &Row, column: usize| sample.version.any_number(row.cell(column));
    let numbers = |row: &Row| Vec::from_iter(numeric.iter().filter_map(|&at| number(row, at)));
    let is_far_out = |&column: &usize| {
        let values = || others.iter().filter_map(|row| number(row, column));
        let (low, high) = (values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max));
        number(first, column).is_some_and(|it| it < 2.0 * low - high || it > 2.0 * high - low)
    };
    let alone_has = |form: fn(&[f64]) -> bool| {
        let alike = || others.iter().filter(|row| form(&numbers(row))).count();
        form(&numbers(first)) && 10 * alike() < others.len()
    };
    let are_far_out = || numeric.len() >= 2 && numeric.iter().all(is_far_out);
    alone_has(are_years)
        || (others.len() >= FEWEST_ROWS && (alone_has(rise_evenly) || are_far_out()))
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

/// As in `2023,2024,grade`: where other words recur, the row's never do, in the whole file.
fn has_odd_words(sample: &Sample, layout: &Layout, first: &Row, all_words: bool) -> Result<bool> {
    let (mut lone, recurring) = sample.lone_words(first, 4);
    let enough = if all_words { recurring.div_ceil(2) } else { recurring }.max(1);
    if lone.len() < enough {
        return Ok(false);
    }
    let mut rows = layout.rows()?;
    while lone.len() >= enough && rows.advance()? {
        if rows.row.line > first.line {
            lone.retain(|&column| rows.row.cell(column) != first.cell(column));
        }
    }
    Ok(lone.len() >= enough)
}
