//! Detects columns that were read as categories or classes, but have too many distinct values.

use super::cells::starts_as_number;
use super::schema::{Column, Kind};
use crate::io::quoted;

/// Fewer rows or values are too few to judge a column by.
const FEWEST_SAMPLES: usize = 20;

/// Checks a column that the user has not declared to hold categories. Returns a warning if it can
/// be trained on but the user may have meant something else.
pub(super) fn check_cardinality(column: Column, rows: usize) -> Result<Option<String>, String> {
    let (words, count) = (column.words, column.words.len());
    let (title, advice, declare) = (column.title(), column.advice(), column.flag("--categories"));
    let seldom_recur = rows >= FEWEST_SAMPLES && 2 * count > rows;
    if column.kind == Kind::Category {
        let measurements = Vec::from_iter(words.iter().filter(|word| starts_as_number(word)));
        if measurements.len() >= FEWEST_SAMPLES.max(count / 2) {
            let (first, ignore) = (quoted(measurements[0]), column.flag("--ignore"));
            return Err(format!(
                "{title} has {count} different values such as {first}, beside or with words. If \
                 they are measurements, remove the units and words. If not, pass {declare} or {ignore}"
            ));
        }
        let warning = format!("has {count} different values in {rows} rows of {title}. {advice}");
        return Ok(seldom_recur.then_some(warning));
    }
    let has_fractions =
        column.kind == Kind::NumberClass && words.iter().any(|word| word.contains('.'));
    if seldom_recur || (has_fractions && count >= FEWEST_SAMPLES) {
        return Err(format!(
            "the label, {title}, has {count} different values in {rows} rows. {advice}. \
             If they are all classes, pass {declare}"
        ));
    }
    Ok(has_fractions.then(|| format!("has fractions as classes in {title}. {advice}")))
}
