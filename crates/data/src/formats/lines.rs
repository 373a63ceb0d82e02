//! Lines of text or JSON, made into examples by the user's own closure.

use std::error::Error;
use std::fmt;

use serde::de::DeserializeOwned;

use super::examples as stored;
use crate::fingerprint::Fingerprint;
use crate::formats::{Job, Scan, Scanner};
use crate::io::LineReader;
use crate::{Batch, Dataset, Example, Field, Files, IdLimits, Result};

/// What your closure makes of a line. Any error will do, and so will `"a message".into()`.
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
    /// Options for the scan, and the ways to start it.
    pub fn builder() -> LinesBuilder {
        LinesBuilder::default()
    }

    /// The examples, in the order of the lines.
    pub fn examples(&self) -> Dataset {
        let source = stored::StoredExamples(self.scan.records.clone());
        self.scan.dataset(source, Fingerprint::default()).with_id_limits(self.id_limits.clone())
    }

    /// How many bad lines were skipped.
    pub fn skipped_rows(&self) -> usize {
        self.scan.skipped_rows
    }

    /// The warnings that the scan printed to standard error.
    pub fn warnings(&self) -> &[String] {
        &self.scan.warnings
    }
}

impl fmt::Debug for Lines {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Lines")
            .field("len", &self.scan.records.len())
            .finish_non_exhaustive()
    }
}

/// The options of [`Lines`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LinesBuilder {
    skip_bad_rows: bool,
    version: Option<String>,
}

impl LinesBuilder {
    /// Whether to skip and count bad lines, and not stop at the first. Default: `false`.
    pub fn skip_bad_rows(self, skip_bad_rows: bool) -> Self {
        Self { skip_bad_rows, ..self }
    }

    /// Lets the scan be cached under a name for your closure. Code cannot be hashed, so you must
    /// change the name when the closure changes. Default: scan every time.
    pub fn cache_as(self, version: &str) -> Self {
        Self { version: Some(version.to_owned()), ..self }
    }

    /// Scans lines of text. `parse` gets each without its line end.
    pub fn open(
        &self,
        files: impl Into<Files>,
        mut parse: impl FnMut(&str) -> LineResult,
    ) -> Result<Lines> {
        let files = files.into();
        let recipe =
            self.version.as_ref().map(|name| Fingerprint::default().text("lines").text(name));
        let job = Job { files: &[&files], recipe, skip_bad_rows: self.skip_bad_rows };
        let (scan, id_limits) = job.run(|scanner| scan(&files, &mut parse, scanner))?;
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

fn scan(
    files: &Files,
    parse: &mut dyn FnMut(&str) -> LineResult,
    scanner: &mut Scanner,
) -> Result<IdLimits> {
    let (mut id_limits, mut first) = (IdLimits::default(), None);
    for input in &files.inputs {
        let mut lines = LineReader::open(input, files.line_limit_bytes)?;
        while lines.advance()? {
            if lines.text().trim().is_empty() {
                continue;
            }
            match parse(lines.text()).and_then(|example| check(example, &mut first)) {
                Ok(example) => {
                    id_limits.include(example.inputs(), example.targets());
                    scanner.records.push(&stored::encode(&example), example.tokens())?;
                }
                Err(problem) => {
                    scanner.reject(lines.path(), lines.number(), problem.to_string())?
                }
            }
        }
    }
    Ok(id_limits)
}

/// Finds now what would otherwise spoil a batch hours later.
fn check(example: Example, first: &mut Option<Batch>) -> LineResult {
    let fields = example.inputs().iter().chain(example.targets());
    if let Some(value) =
        fields.filter_map(Field::as_floats).flatten().find(|value| !value.is_finite())
    {
        return Err(format!("a value is {value} as a 32-bit float").into());
    }
    match first {
        Some(first) => first.check_fits(example.clone())?,
        None => *first = Some(Batch::from_one(example.clone())?),
    }
    Ok(example)
}

/// The parser sees one line at a time, so its "line 1" would mislead.
fn json_problem(error: &serde_json::Error, line: &str) -> String {
    let message = error.to_string().replace(" at line 1 column ", " at column ");
    let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    // Python writes these two without being asked.
    match ["NaN", "Infinity"].into_iter().find(|word| rest.starts_with(word)) {
        _ if error.is_data() => message,
        Some(word) => format!("found {word} at column {}, which is no number", error.column()),
        None => format!("{message}; JSON Lines has one whole JSON value on each line"),
    }
}
