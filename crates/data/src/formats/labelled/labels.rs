//! Reads the labels of one row.

use serde_json::Value;
use unicode_normalization_alignments::UnicodeNormalization;

use crate::formats::rows::Row;
use crate::io::{normal_form, quoted};

/// How spreadsheets, R, pandas and SQL write that a value is missing.
const MISSING: [&str; 7] = ["NA", "N/A", "#N/A", "<NA>", "NaN", "NULL", "\\N"];
const LABEL_LIMIT_BYTES: usize = 256;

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

/// What two spellings of one label have in common.
pub(super) fn key(label: &str) -> String {
    let plain = String::from_iter(label.nfkc().map(|(character, _)| character));
    let plain = plain
        .strip_suffix('.')
        .filter(|rest| rest.ends_with(char::is_alphabetic))
        .unwrap_or(&plain);
    Vec::from_iter(plain.split_whitespace()).join(" ").to_lowercase()
}

pub(super) fn number(label: &str) -> Option<f32> {
    label.replace('−', "-").parse().ok().filter(|value: &f32| value.is_finite())
}

fn label(value: &Value, column: &str) -> Result<String, String> {
    let column = quoted(column);
    let text = match value {
        Value::String(text) => normal_form(text).into_owned(),
        Value::Null => String::new(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ => return Err(format!("{column} holds {}, and no label", quoted(&value.to_string()))),
    };
    // A column of whole numbers with a gap in it comes out of pandas as 1.0, 2.0.
    let whole = text.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok());
    match whole.unwrap_or(&text) {
        "" => Err(format!("the label in {column} is missing")),
        text if MISSING.iter().any(|mark| mark.eq_ignore_ascii_case(text)) => Err(format!(
            "the label in {column} is {text}, which stands for a missing one. If it is a class, rename it"
        )),
        text if text.len() > LABEL_LIMIT_BYTES => Err(format!(
            "the label in {column} is over {LABEL_LIMIT_BYTES} bytes long. Check --label-column"
        )),
        text => Ok(text.into()),
    }
}

fn flag(value: &Value, column: &str) -> Result<bool, String> {
    match key(&label(value, column)?).as_str() {
        "1" | "true" | "yes" => Ok(true),
        "0" | "false" | "no" => Ok(false),
        other => Err(format!(
            "{} is {}, but each of several label columns must be 0 or 1",
            quoted(column),
            quoted(other)
        )),
    }
}
