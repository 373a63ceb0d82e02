//! The texts of a file, one row at a time.

use tealight_sys::warn;

use super::{Columns, Row, RowKind, find_text_columns, text_column_names};
use crate::io::{InputFile, quoted};
use crate::{DataError, Files, Result};

/// A text, or several that belong together, such as a pair.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TextRow {
    /// The line on which the row starts, from 1. In Parquet it is the row's number.
    pub line: u64,
    /// With any white space at their ends. None is blank.
    pub texts: Vec<String>,
}

impl TextRow {
    /// The row at `line`.
    pub fn new(line: u64, texts: Vec<String>) -> Self {
        Self { line, texts }
    }

    /// A line of plain text that holds `count` texts, with tabs between them.
    pub fn parse(line: u64, text: &str, count: usize) -> Result<Self, String> {
        let texts = match count {
            1 => vec![text.to_owned()],
            _ => text.trim_matches('\t').split('\t').map(String::from).collect(),
        };
        match texts.iter().filter(|text| !text.trim().is_empty()).count() {
            found if found == count && texts.len() == count => Ok(Self { line, texts }),
            _ if count == 1 => Err("the text is empty".into()),
            found => {
                Err(format!("expected {count} texts with a tab between them, and found {found}"))
            }
        }
    }
}

/// Streams the texts to predict for: the lines of plain text, or columns of CSV, TSV, JSON Lines or
/// Parquet. Nothing is stored, so memory does not grow with the files.
///
/// ```
/// # use tealight_data::{DataError, Files, TextRows};
/// let mut texts = Vec::new();
/// TextRows::new(Files::from_text("{\"id\": 7, \"text\": \"a wick\"}")).read(|row| {
///     texts.extend(row.texts);
///     Ok::<(), DataError>(())
/// })?;
/// assert_eq!(texts, ["a wick"]);
/// # Ok::<(), DataError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct TextRows {
    files: Files,
    columns: Vec<String>,
    usual_columns: Vec<String>,
    texts_per_row: usize,
    skip_bad_rows: bool,
}

impl TextRows {
    /// One text from each row, in the column whose name says so, such as `text`.
    pub fn new(files: impl Into<Files>) -> Self {
        let (columns, usual_columns) = Default::default();
        Self { files: files.into(), columns, usual_columns, texts_per_row: 1, skip_bad_rows: false }
    }

    /// The columns to read. Default, or with an empty list: they are found by their names.
    pub fn columns(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { columns: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// The columns to read if a file has them all, such as those that a model was trained on.
    pub fn usual_columns(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { usual_columns: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// How many texts a row must have. In plain text, tabs separate them. Default: 1.
    pub fn texts_per_row(self, texts_per_row: usize) -> Self {
        Self { texts_per_row, ..self }
    }

    /// Whether to skip and count bad rows instead of failing. Default: `false`.
    pub fn skip_bad_rows(self, skip_bad_rows: bool) -> Self {
        Self { skip_bad_rows, ..self }
    }

    /// Calls `receive` with each row, in order.
    pub fn read<E: From<DataError>>(
        &self,
        mut receive: impl FnMut(TextRow) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut failure = None;
        let outcome = self.files.inputs.iter().try_for_each(|input| {
            self.read_file(input, &mut |row| {
                failure = receive(row).err();
                failure.as_ref().map_or(Ok(()), |_| Err(DataError::custom("stopped")))
            })
        });
        failure.map_or(outcome.map_err(E::from), Err)
    }

    fn read_file(
        &self,
        input: &InputFile,
        receive: &mut dyn FnMut(TextRow) -> Result<()>,
    ) -> Result<()> {
        let named = self.columns.iter().chain(&self.usual_columns).map(String::as_str);
        // `label` helps to tell a header from a line of text.
        let known = Vec::from_iter(named.chain(text_column_names()).chain(["label"]));
        let header = Columns { known: &known, may_lack_header: false };
        let (kind, path) = (RowKind::of(input, &header)?, &input.path);
        if kind == RowKind::PlainText && !self.columns.is_empty() {
            let problem =
                "plain text has no columns. Leave --text-column out, or name the file .csv or .tsv";
            return Err(DataError::bad_file(path, problem));
        }
        let (mut columns, mut rows, mut skipped) = (Vec::new(), 0, 0);
        kind.walk(input, &header, &mut |line, row| {
            if let (Ok(row), true) = (&row, columns.is_empty() && kind != RowKind::PlainText) {
                columns =
                    self.columns_of(row).map_err(|problem| DataError::bad_file(path, problem))?;
            }
            let row = row.and_then(|row| match kind {
                RowKind::PlainText => TextRow::parse(line, &row.text("text")?, self.texts_per_row),
                _ => {
                    let texts =
                        columns.iter().map(|name| row.text(name)).collect::<Result<_, _>>()?;
                    Ok(TextRow { line, texts })
                }
            });
            rows += 1;
            match row {
                Ok(row) => receive(row),
                Err(_) if self.skip_bad_rows => {
                    skipped += 1;
                    Ok(())
                }
                Err(problem) => Err(DataError::BadRow { path: path.clone(), line, problem }),
            }
        })?;
        if skipped > 0 {
            warn(format_args!("bad rows skipped in {}: {skipped}", path.display()));
        }
        (rows > 0)
            .then_some(())
            .ok_or_else(|| DataError::bad_file(path, "there are no rows of data"))
    }

    fn columns_of(&self, row: &Row) -> Result<Vec<String>, String> {
        let (count, listed) = (self.texts_per_row, row.listed_names());
        if let Some(name) = self.columns.iter().find(|name| row.get(name).is_none()) {
            return Err(format!("it has no column {}, only {listed}", quoted(name)));
        }
        let has_usual = self.usual_columns.iter().all(|name| row.get(name).is_some());
        let found = match (&self.columns[..], &self.usual_columns[..]) {
            ([], usual @ [_, ..]) if has_usual => Some(usual.to_vec()),
            ([], _) => find_text_columns(row),
            (given, _) => Some(given.to_vec()),
        };
        found.filter(|found| found.len() == count).ok_or_else(|| {
            format!(
                "its columns are {listed}. Name {count} of them with --text-column. A file with a \
                 text on each line and no header should end in .txt"
            )
        })
    }
}
