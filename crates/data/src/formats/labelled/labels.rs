//! Reads the labels of one row.

use serde_json::Value;

use crate::formats::rows::{Row, label, label_key};
use crate::io::quoted;

/// A row's labels, as they are spelt.
pub(super) enum Labels {
    One(String),
    List(Vec<String>),
    /// Whether each column is 1.
    Flags(Vec<bool>),
}

impl Labels {
    pub fn of(row: &Row, columns: &[String], separator: Option<&str>) -> Result<Self, String> {
        let [column] = columns else {
            let flags = columns.iter().map(|name| flag(row.value(name)?, name));
            return flags.collect::<Result<_, _>>().map(Self::Flags);
        };
        let value = row.value(column)?;
        let text = value.as_str().map(str::trim);
        // pandas writes a list into a table's cell as Python prints it.
        let printed = text.and_then(|text| text.strip_prefix('[')?.strip_suffix(']'));
        let printed =
            printed.filter(|inner| !inner.starts_with(char::is_alphabetic) || inner.contains(','));
        let split = |text: &str, separator: &str| -> Vec<Value> {
            let parts = text.split(separator).map(|part| part.trim().trim_matches(['\'', '"']));
            parts.filter(|part| !part.is_empty()).map(Value::from).collect()
        };
        let items = match (value, printed, text.zip(separator)) {
            (Value::Array(items), ..) => items.clone(),
            (_, Some(text), _) => match (printed_items(text), separator) {
                (Some(items), None) => items.into_iter().map(Value::from).collect(),
                (Some(items), Some(separator)) => {
                    items.into_iter().flat_map(|item| split(item, separator)).collect()
                }
                (None, _) => split(text, separator.unwrap_or(",")),
            },
            (_, _, Some((text, separator))) => split(text, separator),
            _ => return label(value, column).map(Self::One),
        };
        let names = items.iter().map(|item| label(item, column)).collect::<Result<Vec<_>, _>>()?;
        if names.len() > 2 && names.iter().all(|name| name == "0" || name == "1") {
            return Err(format!(
                "{} is a list of 0 and 1. List the labels that apply, or give each label a column",
                quoted(column)
            ));
        }
        Ok(Self::List(names))
    }

    pub fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::List(names) => names,
            Self::Flags(_) => &[],
        }
    }
}

/// The items of a list that are all quoted, or all numbers. NumPy prints no commas between them.
fn printed_items(list: &str) -> Option<Vec<&str>> {
    if list.split_whitespace().all(|item| number(item).is_some()) {
        return Some(list.split_whitespace().map(|item| item.trim_end_matches('.')).collect());
    }
    let (mut items, mut rest) = (Vec::new(), list.trim());
    while let Some(mark) = rest.chars().next() {
        let (item, after) = rest.strip_prefix(['\'', '"'])?.split_once(mark)?;
        items.extend(Some(item).filter(|item| !item.is_empty()));
        rest = after.trim_start_matches(|own: char| own == ',' || own.is_whitespace());
    }
    Some(items)
}

pub(super) fn number(label: &str) -> Option<f32> {
    label.replace('−', "-").parse().ok().filter(|value: &f32| value.is_finite())
}

fn flag(value: &Value, column: &str) -> Result<bool, String> {
    match label_key(&label(value, column)?).as_str() {
        "1" | "true" | "yes" => Ok(true),
        "0" | "false" | "no" => Ok(false),
        other => Err(format!(
            "{} is {}, but each of several label columns must be 0 or 1",
            quoted(column),
            quoted(other)
        )),
    }
}
