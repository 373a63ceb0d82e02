//! What a scan has read, in a few lines.

use super::scan::TableSummary;
use super::schema::{Kind, title};
use crate::formats::Scan;
use crate::io::quoted;

/// The most items that a line shows.
const SHOWN: usize = 12;

/// The first items, and how many more there are; `None` if there are none.
pub(super) fn list<T>(
    mut items: impl Iterator<Item = T>,
    show: impl Fn(T) -> String,
) -> Option<String> {
    let shown = Vec::from_iter(items.by_ref().take(SHOWN).map(show));
    match (shown.is_empty(), items.count()) {
        (true, _) => None,
        (_, 0) => Some(shown.join(", ")),
        (_, more) => Some(format!("{} and {more} more", shown.join(", "))),
    }
}

pub(super) fn name(name: Option<&str>, column: usize) -> String {
    name.map_or_else(|| title(None, column), quoted)
}

/// `record` holds the first row's features, its label if that was read, and its line number.
pub(super) fn describe(summary: &TableSummary, scan: &Scan, record: &[f64]) -> String {
    let (rows, skipped) = (scan.records.len(), scan.skipped_rows);
    let TableSummary { schema, class_ids, gaps, left_out, .. } = summary;
    let (features, (line, values)) =
        (schema.features.len(), record.split_last().unwrap_or((&0.0, &[])));
    let name = |index: usize| {
        let column = schema.column(index);
        name(column.name, column.column.unwrap_or(0))
    };
    let described = |index: usize| {
        let count = schema.column(index).words.len();
        let values = (count > 0).then(|| format!("{count} values"));
        let missing = (gaps[index] > 0).then(|| format!("{} missing", gaps[index]));
        match Vec::from_iter(values.into_iter().chain(missing)).join(", ") {
            notes if notes.is_empty() => name(index),
            notes => format!("{} ({notes})", name(index)),
        }
    };
    let of_kind =
        |kind| list((0..features).filter(|&at| schema.column(at).kind == kind), described);
    let value = |(index, &number): (usize, &f64)| {
        let column = schema.column(index);
        let id = match index == features {
            true => class_ids.get(number as usize).map(|&id| id as usize),
            false => (number >= 0.0).then_some(number as usize),
        };
        match id.and_then(|id| column.words.get(id)) {
            _ if number.is_nan() => "missing".to_owned(),
            _ if column.kind == Kind::Number => format!("{number:?}").trim_end_matches(".0").into(),
            Some(word) => quoted(word),
            None => "unknown".to_owned(),
        }
    };
    let label = (values.len() > features).then(|| match schema.classes() {
        Some(classes) => {
            let shown = list(classes.iter(), |class| quoted(class)).unwrap_or_default();
            format!("{}, with {} classes: {shown}", name(features), classes.len())
        }
        None => format!("{}, a number", name(features)),
    });
    let example = list(values.iter().enumerate().take(features), |(index, number)| {
        format!("{} = {}", name(index), value((index, number)))
    });
    let answer = values.iter().enumerate().nth(features).map(|it| format!("; label {}", value(it)));
    let skipped = if skipped > 0 { format!(", and {skipped} skipped") } else { String::new() };
    let lines = [
        ("rows", Some(format!("{rows}{skipped}"))),
        ("label", label),
        ("numbers", of_kind(Kind::Number)),
        ("categories", of_kind(Kind::Category)),
        ("left out", left_out.clone()),
        (&format!("line {line}"), example.map(|inputs| inputs + &answer.unwrap_or_default())),
    ];
    let lines = lines.into_iter().filter_map(|(key, text)| Some(format!("{key:<11} {}", text?)));
    Vec::from_iter(lines).join("\n")
}
