//! Lines of text or JSON, made into examples by the user's own closure.

use std::error::Error;

use serde::de::DeserializeOwned;

use super::examples::{ExampleWriter, read_examples};
use super::{Scan, impl_reader};
use crate::fingerprint::Fingerprint;
use crate::io::LineReader;
use crate::{Dataset, Example, Files, IdLimits, Result};

/// The result of your closure for one line. Any error type works, and so does `"a message".into()`.
pub type LineResult = Result<Example, Box<dyn Error + Send + Sync>>;

/// Files with one example on each line that is not blank: plain text, or JSON Lines.
///
/// Your closure runs on every line during the scan, so its errors come with a file and a line,
/// before training starts. The examples that it makes are kept on disk.
///
/// ```
/// # use tealight_data::{Example, Field, Files, Lines};
/// #[derive(serde::Deserialize)]
/// struct Row {
///     features: Vec<f32>,
///     label: u32,
/// }
///
/// let file = Files::from_text(r#"{"features": [0.5, 2], "label": 1}"#);
/// let rows = Lines::builder().open_json(file, |row: Row| {
///     Ok(Example::new(Field::floats(row.features), Field::id(row.label)))
/// })?;
/// assert_eq!(rows.examples().len(), Some(1));
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone)]
pub struct Lines {
    scan: Scan,
    id_limits: IdLimits,
}

impl Lines {
    /// The examples, in the order of the lines.
    pub fn examples(&self) -> Dataset {
        read_examples(&self.scan, &self.id_limits)
    }
}

impl_reader!(Lines, LinesBuilder);

/// The options of [`Lines`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LinesBuilder {
    skip_bad_rows: bool,
    version: Option<String>,
}

impl LinesBuilder {
    /// Lets the scan be cached under a name for your closure. Code cannot be hashed, so you must
    /// change the name when the closure changes. Default: scan every time.
    pub fn cache_as(self, version: &str) -> Self {
        Self { version: Some(version.to_owned()), ..self }
    }

    /// Scans lines of text. `parse` gets each line without its line end.
    pub fn open(
        &self,
        files: impl Into<Files>,
        mut parse: impl FnMut(&str) -> LineResult,
    ) -> Result<Lines> {
        let files = files.into();
        let settings =
            self.version.as_ref().map(|name| Fingerprint::default().text("lines").text(name));
        let (scan, id_limits) = Scan::run(&[&files], settings, self.skip_bad_rows, |scanner| {
            let mut writer = ExampleWriter::default();
            for input in &files.inputs {
                let mut lines = LineReader::open(input)?;
                while lines.advance()? {
                    if !lines.text().trim().is_empty() {
                        writer.write(parse(lines.text()), lines.path, lines.number, scanner)?;
                    }
                }
            }
            Ok(writer.id_limits)
        })?;
        Ok(Lines { scan, id_limits })
    }

    /// Scans JSON Lines. `convert` gets each line as a `Row`.
    pub fn open_json<Row: DeserializeOwned>(
        &self,
        files: impl Into<Files>,
        mut convert: impl FnMut(Row) -> LineResult,
    ) -> Result<Lines> {
        self.open(files, |line| {
            convert(serde_json::from_str(line).map_err(|error| json_problem(&error, line))?)
        })
    }
}

/// The parser sees one line at a time, so its "line 1" would mislead.
fn json_problem(error: &serde_json::Error, line: &str) -> String {
    let message = error.to_string().replace(" at line 1 column ", " at column ");
    let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    // Python's `json` module writes these two by default.
    match ["NaN", "Infinity"].into_iter().find(|word| rest.starts_with(word)) {
        _ if error.is_data() => message,
        Some(word) => format!("found {word} at column {}, which is no number", error.column()),
        None => format!("{message}; JSON Lines has one whole JSON value on each line"),
    }
}
