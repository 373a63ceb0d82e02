//! What a scan has read, in a few lines.

use super::scan::Findings;
use super::schema::{Kind, title};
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

/// `record` is the first row's: its features, its label if that was read, and its line.
pub(super) fn summary(findings: &Findings, rows: usize, skipped: usize, record: &[f64]) -> String {
    let Findings { schema, class_ids, gaps, left_out, .. } = findings;
    let (features, (line, values)) =
        (schema.features.len(), record.split_last().unwrap_or((&0.0, &[])));
    let name = |place: usize| {
        let column = schema.column(place);
        name(column.name, column.column.unwrap_or(0))
    };
    let described = |place: usize| {
        let count = schema.column(place).words.len();
        let values = (count > 0).then(|| format!("{count} values"));
        let missing = (gaps[place] > 0).then(|| format!("{} missing", gaps[place]));
        match Vec::from_iter(values.into_iter().chain(missing)).join(", ") {
            notes if notes.is_empty() => name(place),
            notes => format!("{} ({notes})", name(place)),
        }
    };
    let of_kind =
        |kind| list((0..features).filter(|&at| schema.column(at).kind == kind), described);
    let value = |(place, &number): (usize, &f64)| {
        let column = schema.column(place);
        let id = match place == features {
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
    let example = list(values.iter().enumerate().take(features), |(place, number)| {
        format!("{} = {}", name(place), value((place, number)))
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
