//! Finds out what kind of file this is, and gives its rows.

use std::cell::Cell;

use serde::Serialize;

use super::csv;
use super::layout::{Layout, Row};
use crate::formats::Scanner;
use crate::formats::rows::{RowKind, json};
use crate::io::{InputFile, walk_parquet};
use crate::{DataError, Files, Result};

/// What kind of file it is. That depends on its name too, so it is part of the cache's key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Kind(RowKind);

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
    pub const PLAIN_TEXT: Self = Self(RowKind::PlainText);

    pub fn of_each(files: &Files) -> Result<Vec<Self>> {
        files.inputs.iter().map(Self::of).collect()
    }

    fn of(input: &InputFile) -> Result<Self> {
        let is_python = Cell::new(false);
        let kind = RowKind::detect(input, |line| {
            is_python.set(Layout::is_python_row(line));
            csv::parse_header(line).is_some_and(|it| csv::is_unmistakable(&it))
        })?;
        if is_python.get() {
            let problem = "its rows are Python's dicts, with single quotation marks, and not JSON. \
                           Write each with `json.dumps`";
            return Err(DataError::bad_file(&input.path, problem));
        }
        Ok(Self(kind))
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
        match self.0 {
            RowKind::JsonLines => json::walk_lines(input, &mut visit),
            RowKind::Json => json::walk_stream(input, &mut visit),
            RowKind::Table { is_tsv } => csv::walk(input, is_tsv, &mut visit),
            RowKind::Parquet => {
                walk_parquet(&input.path, &mut |number, row| visit(number, json::parse(row)))
            }
            RowKind::PlainText => Ok(()),
        }
    }
}
