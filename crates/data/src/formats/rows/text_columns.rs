//! The usual names of the columns that hold texts.

use super::Row;

const SINGLE: [&str; 14] = [
    "text",
    "sentence",
    "review",
    "comment",
    "comment_text",
    "content",
    "message",
    "tweet",
    "body",
    "document",
    "utterance",
    "query",
    "question",
    "sms",
];
const PAIRS: [[&str; 2]; 10] = [
    ["sentence1", "sentence2"],
    ["sentence_a", "sentence_b"],
    ["premise", "hypothesis"],
    ["text1", "text2"],
    ["text_a", "text_b"],
    ["text", "text_pair"],
    ["question1", "question2"],
    ["question", "sentence"],
    ["question", "passage"],
    ["query", "passage"],
];

pub(crate) fn text_column_names<'a>() -> impl Iterator<Item = &'a str> {
    SINGLE.into_iter().chain(PAIRS.into_iter().flatten())
}

/// The column of a text, or the two of a pair, if their names leave no doubt.
pub(crate) fn find_text_columns(row: &Row) -> Option<Vec<String>> {
    let find =
        |name: &str| row.names().find(|own| own.eq_ignore_ascii_case(name)).map(String::from);
    let pairs = Vec::from_iter(PAIRS.iter().filter_map(|[a, b]| Some(vec![find(a)?, find(b)?])));
    let singles = Vec::from_iter(SINGLE.into_iter().filter_map(find));
    match (&pairs[..], &singles[..]) {
        ([pair], _) => Some(pair.clone()),
        ([], [only]) => Some(vec![only.clone()]),
        ([], _) => find("text").map(|name| vec![name]),
        _ => None,
    }
}
