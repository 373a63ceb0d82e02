//! Looks over the categories and classes that a scan has learnt, for columns that hold neither.

use super::cells::starts_as_number;
use super::schema::{Column, Kind};
use crate::io::quoted;

/// Fewer rows or values tell too little.
const FEWEST_TO_JUDGE: usize = 20;

pub(super) enum Verdict {
    Sound,
    /// It trains, but the user may have meant something else.
    Odd(String),
    Wrong(String),
}

/// For a column that the user has not declared to hold categories.
pub(super) fn review(column: Column, rows: usize) -> Verdict {
    let (words, count) = (column.words, column.words.len());
    let seldom_recur = rows >= FEWEST_TO_JUDGE && 2 * count > rows;
    if column.kind == Kind::Category {
        let measurements = || words.iter().filter(|word| starts_as_number(word));
        return match measurements().next() {
            Some(first) if measurements().count() >= FEWEST_TO_JUDGE.max(count / 2) => {
                Verdict::Wrong(format!(
                    "{} has {count} different values such as {}, beside or with words. If they are \
                     measurements, remove the units and words. If not, pass {} or {}",
                    column.title(),
                    quoted(first),
                    column.flag("--categories"),
                    column.flag("--ignore")
                ))
            }
            _ if seldom_recur => Verdict::Odd(format!(
                "has {count} different values in {rows} rows of {}. {}",
                column.title(),
                column.advice()
            )),
            _ => Verdict::Sound,
        };
    }
    let has_fractions =
        column.kind == Kind::NumberClass && words.iter().any(|word| word.contains('.'));
    if seldom_recur || (has_fractions && count >= FEWEST_TO_JUDGE) {
        return Verdict::Wrong(format!(
            "the label, {}, has {count} different values in {rows} rows. {}. \
             If they are all classes, pass {}",
            column.title(),
            column.advice(),
            column.flag("--categories")
        ));
    }
    match has_fractions {
        true => Verdict::Odd(format!(
            "has fractions as classes in {}. {}",
            column.title(),
            column.advice()
        )),
        false => Verdict::Sound,
    }
}
