//! Finds out what kind of file this is, and gives its rows.

use serde::Serialize;

use super::layout::Row;
use super::{csv, json};
use crate::formats::Scanner;
use crate::io::{InputFile, LineReader, is_parquet, walk_parquet};
use crate::{DataError, Files, Result};

/// What kind of file it is. That depends on its name too, so it is part of the cache's key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) enum Kind {
    JsonLines,
    Json,
    Table { is_tsv: bool },
    Parquet,
    PlainText,
}

/// Why a row was not used.
pub(super) enum Fault {
    /// Only this row is wrong, so it can be skipped.
    Row(String),
    All(DataError),
}

impl Fault {
    pub fn of_row(error: DataError) -> Self {
        Self::Row(error.to_string())
    }

    /// Fails, unless this is a bad row and those are skipped.
    pub fn report(self, input: &InputFile, line: u64, scanner: &mut Scanner) -> Result<()> {
        match self {
            Self::Row(problem) => scanner.reject(&input.path, line, problem),
            Self::All(error) => Err(error),
        }
    }
}

impl From<DataError> for Fault {
    fn from(error: DataError) -> Self {
        Self::All(error)
    }
}

impl Kind {
    pub fn of_each(files: &Files) -> Result<Vec<Self>> {
        files.inputs.iter().map(Self::of).collect()
    }

    fn of(input: &InputFile) -> Result<Self> {
        if is_parquet(input)? {
            return Ok(Self::Parquet);
        }
        let name = input.path.to_string_lossy().to_lowercase();
        let extension = name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, last)| last);
        let (first, is_whole, start) = opening(input)?;
        let is_json = ["{\"", "[{"].iter().any(|sign| start.starts_with(sign))
            || matches!(extension, "json" | "jsonl" | "ndjson");
        let goes_on = first.starts_with('{') && is_whole && first.ends_with(['{', '[', ',']);
        let has_header = csv::Header::parse(&first).is_some_and(|it| it.is_unmistakable());
        Ok(match extension {
            _ if is_json && (first.starts_with('[') || goes_on) => Self::Json,
            _ if is_json => Self::JsonLines,
            "csv" | "tsv" => Self::Table { is_tsv: extension == "tsv" },
            _ if has_header => Self::Table { is_tsv: false },
            _ => Self::PlainText,
        })
    }

    /// Calls `receive` with each row, and rejects those that are bad or change the layout. Plain
    /// text has no rows.
    pub fn walk(
        self,
        input: &InputFile,
        scanner: &mut Scanner,
        receive: &mut dyn FnMut(u64, Row, &mut Scanner) -> Result<(), Fault>,
    ) -> Result<()> {
        let mut first = None;
        let mut visit = |line, object: Result<minijinja::Value, String>| {
            let row = object.and_then(|object| Row::parse(&object)).and_then(|row| {
                match *first.get_or_insert((row.layout, line)) {
                    (layout, _) if layout == row.layout => Ok(row),
                    (layout, earlier) => Err(format!(
                        "the row has {}, but line {earlier} has {}, and a file must keep to one layout",
                        row.layout.name(),
                        layout.name()
                    )),
                }
            });
            let received = row.map_err(Fault::Row).and_then(|row| receive(line, row, scanner));
            received.or_else(|fault| fault.report(input, line, scanner))
        };
        match self {
            Self::JsonLines => json::walk_lines(input, &mut visit),
            Self::Json => json::walk_stream(input, &mut visit),
            Self::Table { is_tsv } => csv::walk(input, is_tsv, &mut visit),
            Self::Parquet => {
                walk_parquet(&input.path, &mut |number, row| visit(number, json::parse(row)))
            }
            Self::PlainText => Ok(()),
        }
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
