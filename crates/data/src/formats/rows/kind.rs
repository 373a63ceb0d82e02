//! Finds out what kind of file this is.

use serde::Serialize;

use crate::Result;
use crate::io::{InputFile, LineReader, is_parquet};

/// What kind of file it is. That depends on its name too, so it is part of the cache's key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) enum RowKind {
    JsonLines,
    Json,
    Table { is_tsv: bool },
    Parquet,
    PlainText,
}

impl RowKind {
    /// `is_header` says whether a first line makes a table of a file that is not named as one.
    pub fn detect(input: &InputFile, is_header: impl Fn(&str) -> bool) -> Result<Self> {
        if is_parquet(input)? {
            return Ok(Self::Parquet);
        }
        let name = input.path.to_string_lossy().to_lowercase();
        let extension = name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, last)| last);
        let (first, is_whole, start) = opening(input)?;
        let is_json = ["{\"", "[{"].iter().any(|sign| start.starts_with(sign))
            || matches!(extension, "json" | "jsonl" | "ndjson");
        let goes_on = first.starts_with('{') && is_whole && first.ends_with(['{', '[', ',']);
        Ok(match extension {
            _ if is_json && (first.starts_with('[') || goes_on) => Self::Json,
            _ if is_json => Self::JsonLines,
            "csv" | "tsv" => Self::Table { is_tsv: extension == "tsv" },
            _ if is_header(&first) => Self::Table { is_tsv: false },
            _ => Self::PlainText,
        })
    }
}

/// The start of the first line that is not blank, whether that is all of it, and the file's first
/// two characters other than white space.
fn opening(input: &InputFile) -> Result<(String, bool, String)> {
    let mut lines = LineReader::open(input)?;
    let (mut first, mut is_whole, mut start) = (String::new(), false, Vec::new());
    while start.len() < 2 && lines.advance_in_pieces()? {
        if first.is_empty() {
            (first, is_whole) = (lines.text().trim().into(), lines.ends_line);
        }
        start.extend(lines.text().chars().filter(|character| !character.is_whitespace()).take(2));
    }
    Ok((first, is_whole, String::from_iter(start)))
}
