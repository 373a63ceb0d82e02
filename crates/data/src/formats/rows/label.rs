//! One label in a cell, and its spellings.

use serde_json::Value;
use unicode_normalization_alignments::UnicodeNormalization;

use crate::io::{normal_form, quoted};

/// How spreadsheets, R, pandas and SQL write that a value is missing.
const MISSING: [&str; 7] = ["NA", "N/A", "#N/A", "<NA>", "NaN", "NULL", "\\N"];
const LABEL_LIMIT_BYTES: usize = 256;

/// The label in a cell of `column`.
pub(crate) fn label(value: &Value, column: &str) -> Result<String, String> {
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

/// What two spellings of one label have in common.
pub(crate) fn label_key(label: &str) -> String {
    let plain = String::from_iter(label.nfkc().map(|(character, _)| character));
    let plain = plain
        .strip_suffix('.')
        .filter(|rest| rest.ends_with(char::is_alphabetic))
        .unwrap_or(&plain);
    Vec::from_iter(plain.split_whitespace()).join(" ").to_lowercase()
}

/// Sorts labels by their names, or by their values if all are whole numbers.
pub(crate) fn sort_labels(names: &mut [String]) {
    names.sort();
    if names.iter().all(|name| name.parse::<i64>().is_ok()) {
        names.sort_by_key(|name| name.parse::<i64>().ok());
    }
}
