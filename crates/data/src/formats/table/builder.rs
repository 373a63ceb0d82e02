//! The options of a table's scan.

use serde::Serialize;

use super::scan::{TableSummary, scan};
use super::schema::Kind;
use super::version::Version;
use super::{Schema, Table};
use crate::fingerprint::Fingerprint;
use crate::formats::{Scan, Scanner, impl_reader};
use crate::io::quoted;
use crate::{DataError, Files, Result};

/// The options that change the result of a scan. Their JSON is part of the cache key.
#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct TableOptions {
    pub label_column: Option<String>,
    pub regression: bool,
    pub unlabelled: bool,
    pub ignore: Vec<String>,
    pub categories: Vec<String>,
    pub numbers: Vec<String>,
    pub header: Option<bool>,
    pub decimal_comma: Option<bool>,
    #[serde(skip)]
    pub schema: Option<Schema>,
    #[serde(skip)]
    schema_version: Option<u32>,
}

impl TableOptions {
    pub fn version(&self) -> Version {
        match (&self.schema, self.schema_version) {
            (Some(schema), _) => schema.version,
            (None, Some(1)) => Version::One,
            (None, _) => Version::Two,
        }
    }

    fn check(&self) -> Result<()> {
        if let Some(version @ (0 | 3..)) = self.schema_version {
            let problem = format!("there is no version {version}. Give 1 or 2");
            return Err(DataError::bad_option("schema_version", problem));
        }
        let Some(schema) = &self.schema else { return Ok(()) };
        if !self.unlabelled && schema.label.is_none() {
            let problem = "has no label. Read the table as unlabelled";
            return Err(DataError::bad_option("schema", problem));
        }
        if let Some(inconsistency) = schema.inconsistency() {
            return Err(DataError::bad_option("schema", inconsistency));
        }
        // A schema fixes the columns, so an option that contradicts it would do nothing.
        let is_in_table = schema.label.as_ref().is_some_and(|label| label.column.is_some());
        let label = if is_in_table { self.label_column.as_slice() } else { &[] };
        for (option, columns, agrees_with) in [
            ("--label-column", label, None),
            ("--ignore", &self.ignore, None),
            ("--categories", &self.categories, Some(Kind::Category)),
            ("--numbers", &self.numbers, Some(Kind::Number)),
        ] {
            let contradicts = |wanted: &&String| {
                let feature = schema.index_of(wanted).filter(|&at| at < schema.features.len());
                feature.is_some_and(|index| Some(schema.column(index).kind) != agrees_with)
            };
            if let Some(wanted) = columns.iter().find(contradicts) {
                let problem = format!(
                    "the saved model or run reads column {} in another way, and keeps to that. \
                     Leave the option out, or start a new run",
                    quoted(wanted)
                );
                return Err(DataError::bad_option(option, problem));
            }
        }
        Ok(())
    }
}

/// The options of a [`Table`].
///
/// A column is given by its name, in any letter case, or by its number from 1, such as `"3"`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TableBuilder {
    options: TableOptions,
    targets: Option<Files>,
    skip_bad_rows: bool,
}

impl_reader!(Table, TableBuilder);

impl TableBuilder {
    /// The column to predict. Default: the last that is not [ignored](Self::ignore).
    pub fn label_column<'a>(mut self, column: impl Into<Option<&'a str>>) -> Self {
        self.options.label_column = column.into().map(str::to_owned);
        self
    }

    /// Takes the labels from a file of their own, row for row. If it has several columns,
    /// [`label_column`](Self::label_column) chooses among them.
    pub fn targets(self, files: impl Into<Files>) -> Self {
        Self { targets: Some(files.into()), ..self }
    }

    /// Whether the label is a number to predict, and not a class. Default: `false`.
    pub fn regression(mut self, regression: bool) -> Self {
        self.options.regression = regression;
        self
    }

    /// Whether to read no labels, as for prediction. With a [`schema`](Self::schema), the label's
    /// column may be there or not. Default: `false`.
    pub fn unlabelled(mut self, unlabelled: bool) -> Self {
        self.options.unlabelled = unlabelled;
        self
    }

    /// Leaves columns out. Default: those that are empty, or only number or name the rows.
    pub fn ignore(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.ignore.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Reads columns as categories, spelt as they are: postal codes, say, or regions of which one
    /// is `NA`. The label's classes can be declared so too; a label in a file of its own is called
    /// `"label"`. Default: a column holds categories if most of its cells are words.
    pub fn categories(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.categories.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Reads columns as numbers, even if they count up as row numbers do: years, say.
    pub fn numbers(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.numbers.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Whether there is a row of column names. Default: detect it in the first rows, or else fail.
    pub fn header(mut self, header: impl Into<Option<bool>>) -> Self {
        self.options.header = header.into();
        self
    }

    /// Whether one and a half is `1,5`, and so a thousand may be `1.000`. Default: detect it from
    /// the file's numbers, or else fail.
    pub fn decimal_comma(mut self, decimal_comma: impl Into<Option<bool>>) -> Self {
        self.options.decimal_comma = decimal_comma.into();
        self
    }

    /// Reads the file as a training table was read. The schema then fixes the label, the columns
    /// and the scaling. Default: learn a schema from the file.
    pub fn schema(mut self, schema: &Schema) -> Self {
        self.options.schema = Some(schema.clone());
        self
    }

    /// The version of the rules by which a schema is learnt. Give 1 to resume a run that tealight
    /// 0.1 began, whose checkpoints have no schema. Default: 2.
    pub fn schema_version(mut self, version: u32) -> Self {
        self.options.schema_version = Some(version);
        self
    }

    /// Scans a file, or several [`Files`] with the same columns.
    pub fn open(&self, files: impl Into<Files>) -> Result<Table> {
        let (files, options) = (files.into(), &self.options);
        let labelled = !options.unlabelled;
        options.check()?;
        let targets = self.targets.as_ref().filter(|_| labelled);
        targets.map(|targets| files.check_matches(targets)).transpose()?;
        let all_files = Vec::from_iter([&files].into_iter().chain(targets));
        let settings = Fingerprint::default().text("table").json(&options.version()).json(options);
        let run = |schema: Option<&Schema>, scan: &dyn Fn(&mut Scanner) -> Result<TableSummary>| {
            Scan::run(&all_files, Some(settings.json(&schema)), self.skip_bad_rows, scan)
        };
        // A resumed run has a schema, but can reuse the cached scan that learnt that schema.
        let learnt = options.schema.as_ref().filter(|_| labelled).and_then(|schema| {
            let (scan, summary) = run(None, &|_| Err(DataError::changed_cache())).ok()?;
            let is_same = summary.schema.reads_like(schema);
            is_same.then(|| (scan, TableSummary { schema: schema.clone(), ..summary }))
        });
        let (scan, summary) = match learnt {
            Some(learnt) => learnt,
            None => {
                run(options.schema.as_ref(), &|scanner| scan(&files, targets, options, scanner))?
            }
        };
        Ok(Table { scan, summary, fixed_schema: options.schema.is_some(), labelled })
    }
}
