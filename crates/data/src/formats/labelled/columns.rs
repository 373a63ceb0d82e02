//! Chooses the columns of the texts and of the labels.

use crate::formats::rows::{Row, find_text_columns};
use crate::io::quoted;

pub(super) const LABEL_NAMES: [&str; 12] = [
    "label",
    "labels",
    "class",
    "category",
    "target",
    "intent",
    "sentiment",
    "topic",
    "tags",
    "score",
    "rating",
    "stars",
];
/// Columns that only number the rows.
const INDEX_NAMES: [&str; 5] = ["", "id", "idx", "index", "unnamed: 0"];

/// The names of the text columns and of the label columns. An empty list is not chosen yet.
pub(super) type Choice = [Vec<String>; 2];

/// Completes the user's choice from that of an earlier run, or else from the columns' names.
pub(super) fn choose(row: &Row, given: &Choice, usual: &Choice) -> Result<Choice, String> {
    let listed = row.listed_names();
    if let Some(name) = given.iter().flatten().find(|name| row.get(name).is_none()) {
        return Err(format!("it has no column {}, only {listed}", quoted(name)));
    }
    let [mut texts, mut labels] = [0, 1].map(|index| {
        let fits =
            given[index].is_empty() && usual[index].iter().all(|name| row.get(name).is_some());
        if fits { usual[index].clone() } else { given[index].clone() }
    });
    if texts.is_empty() {
        texts = find_text_columns(&without(row, &labels)).unwrap_or_default();
    }
    if labels.is_empty() {
        labels.extend(find_label_column(&without(row, &texts)));
    }
    if texts.is_empty() && !labels.is_empty() {
        texts.extend(only_column(&without(row, &labels)));
    } else if labels.is_empty() && !texts.is_empty() {
        labels.extend(only_column(&without(row, &texts)));
    }
    let flags = match (texts.is_empty(), labels.is_empty()) {
        (true, true) => "--text-column and --label-column. The first line must be a header",
        (true, false) => "--text-column",
        (false, true) => "--label-column",
        _ if texts.len() > 2 => return Err("give one --text-column, or two for a pair".into()),
        _ if texts.iter().any(|name| is_among(name, &labels)) => {
            return Err("one column cannot be both --text-column and --label-column".into());
        }
        _ if (1..labels.len()).any(|index| is_among(&labels[index], &labels[..index])) => {
            return Err("--label-column names a column twice".into());
        }
        _ => return Ok([texts, labels]),
    };
    Err(format!("its columns are {listed}. Say which to use with {flags}"))
}

/// The columns that are neither chosen nor only number the rows.
pub(super) fn unused(row: &Row, [texts, labels]: &Choice) -> Vec<String> {
    without(&without(row, texts), labels).names().map(String::from).collect()
}

fn is_among(name: &str, names: &[impl AsRef<str>]) -> bool {
    names.iter().any(|own| own.as_ref().eq_ignore_ascii_case(name))
}

fn without(row: &Row, names: &[String]) -> Row {
    let is_free = |name: &str| !is_among(name, names) && !is_among(name, &INDEX_NAMES);
    Row(row.0.iter().filter(|(name, _)| is_free(name)).cloned().collect())
}

fn find_label_column(row: &Row) -> Option<String> {
    [&LABEL_NAMES[..2], &LABEL_NAMES].into_iter().find_map(|known| {
        only_column(&Row(row.0.iter().filter(|(name, _)| is_among(name, known)).cloned().collect()))
    })
}

fn only_column(row: &Row) -> Option<String> {
    row.0.first().filter(|_| row.0.len() == 1).map(|(name, _)| name.clone())
}
