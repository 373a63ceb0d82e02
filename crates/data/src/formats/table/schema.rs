//! The schema: how a table's columns become a model's inputs. It is saved with the model.

use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::cells::is_numeric;
use super::statistics::Scale;
use super::version::Version;
use crate::fingerprint::Fingerprint;
use crate::io::{folded, parse_versioned_json, quoted, read_text, write_json};
use crate::{DataError, Result};

/// What options call a label that is in a file of its own.
pub(super) const SEPARATE_LABEL: &str = "label";

/// A column that the model reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Feature {
    pub name: Option<String>,
    /// The column's index in the training file.
    pub column: usize,
    pub encoding: Encoding,
    /// The category that replaces a missing value. A missing number is replaced by the mean.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fill: Option<u32>,
    /// Whether an extra input indicates that the value was missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub marks_gaps: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Encoding {
    Number(Scale),
    /// One input for each value.
    Categories(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Label {
    pub name: Option<String>,
    /// The column's index in the training file; `None` if it came from a file of its own.
    pub column: Option<usize>,
    pub kind: LabelKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum LabelKind {
    /// Classes that are numbers, so that `5.0` is class `5`.
    NumberClasses(Vec<String>),
    WordClasses(Vec<String>),
    Regression(Scale),
}

impl LabelKind {
    /// Sorts the classes that a scan found, and gives the id of each in the order found.
    pub fn sort_classes(&mut self) -> Vec<u32> {
        let is_numbers = matches!(self, Self::NumberClasses(_));
        let (Self::NumberClasses(classes) | Self::WordClasses(classes)) = self else {
            return Vec::new();
        };
        let mut sorted: Vec<(String, usize)> = classes.drain(..).zip(0..).collect();
        let value = |class: &str| class.parse::<f64>().unwrap_or_default();
        match is_numbers {
            true => sorted.sort_by(|left, right| value(&left.0).total_cmp(&value(&right.0))),
            false => sorted.sort(),
        }
        let mut ids = vec![0; sorted.len()];
        for (id, (class, index)) in (0..).zip(sorted) {
            ids[index] = id;
            classes.push(class);
        }
        ids
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Number,
    Category,
    NumberClass,
    WordClass,
}

/// A view of a feature or of the label.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Column<'a> {
    pub kind: Kind,
    pub name: Option<&'a str>,
    /// The column's index in the training file; `None` for a label from a file of its own.
    pub column: Option<usize>,
    pub words: &'a [String],
}

impl Column<'_> {
    pub fn title(&self) -> String {
        title(self.name, self.column.unwrap_or(0))
    }

    /// A flag that names this column, as the user would type it.
    pub fn flag(&self, flag: &str) -> String {
        match self.column {
            Some(column) => format!("{flag} {}", reference(self.name, column)),
            None => format!("{flag} {SEPARATE_LABEL}"),
        }
    }

    /// What to do if the column has too many distinct words.
    pub fn advice(&self) -> String {
        match self.kind {
            Kind::Category => format!("If it holds names or free text, pass {}", self.flag("--ignore")),
            _ => "Check that it is the label (--label-column); to predict a number, pass --regression".into(),
        }
    }
}

/// How messages name a column.
pub(super) fn title(name: Option<&str>, column: usize) -> String {
    format!("column {}", reference(name, column))
}

/// A column's name in quotes, or its number from 1.
pub(super) fn reference(name: Option<&str>, column: usize) -> String {
    name.map_or_else(|| (column + 1).to_string(), quoted)
}

/// A table's columns, categories, classes and scaling, and what fills in missing values.
///
/// Save it with the model, and give it to [`TableBuilder::schema`](crate::TableBuilder::schema)
/// to read a validation or prediction file exactly as the training rows were read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    #[serde(rename = "format")]
    pub(super) version: Version,
    /// The number of columns in the training file.
    pub(super) columns: usize,
    pub(super) features: Vec<Feature>,
    pub(super) label: Option<Label>,
    /// The training file's decimal mark, for files that do not show theirs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) decimal_comma: Option<bool>,
}

impl Schema {
    /// Reads a file that [`save`](Self::save) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(&read_text(path.as_ref())?, path.as_ref())
    }

    /// Reads what [`to_json`](Self::to_json) gave.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::parse(json, Path::new("<text>"))
    }

    /// The schema as JSON, to attach to a run's checkpoints.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a schema is plain data")
    }

    /// Writes the schema as JSON.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_json(path.as_ref(), self)
    }

    /// The width of the model's input: one for each column of numbers, one for each category, and
    /// one for each column that had missing values.
    pub fn input_width(&self) -> usize {
        let width = |feature: &Feature| match &feature.encoding {
            Encoding::Number(_) => 1,
            Encoding::Categories(values) => values.len(),
        };
        self.features.iter().map(|feature| width(feature) + usize::from(feature.marks_gaps)).sum()
    }

    /// The classes in the order of their ids, which is sorted; `None` for regression.
    pub fn classes(&self) -> Option<&[String]> {
        match &self.label.as_ref()?.kind {
            LabelKind::NumberClasses(classes) | LabelKind::WordClasses(classes) => Some(classes),
            LabelKind::Regression(_) => None,
        }
    }

    /// The mean and the deviation of a regression's targets, which keep their own units. A model
    /// learns them fastest if it ends with `output · deviation + mean`.
    pub fn target_mean_and_deviation(&self) -> Option<(f32, f32)> {
        match self.label.as_ref()?.kind {
            LabelKind::Regression(scale) => Some((scale.mean as f32, scale.divisor() as f32)),
            _ => None,
        }
    }

    /// The name of the label's column, if it has one.
    pub fn label_name(&self) -> Option<&str> {
        self.label.as_ref()?.name.as_deref()
    }

    fn parse(json: &str, path: &Path) -> Result<Self> {
        let schema: Self = parse_versioned_json(json, path, "a table schema", "tealight-table", 2)?;
        let Some(problem) = schema.inconsistency() else { return Ok(schema) };
        let problem = format!("{problem}. Give the file that was saved with the model");
        Err(DataError::bad_file(path, problem))
    }

    /// Finds damage that no scan would have written, and that would make a scan misread rows.
    pub(super) fn inconsistency(&self) -> Option<&'static str> {
        let mut columns = self.columns().filter_map(|it| it.column);
        let mut seen = HashSet::new();
        let has_valid_words = |(index, column): (usize, Column)| {
            // Every value may have been in a row that was skipped.
            let may_be_empty = self.features.get(index).is_some_and(|it| it.marks_gaps);
            (column.kind == Kind::Number || may_be_empty || !column.words.is_empty())
                && HashSet::<&String>::from_iter(column.words).len() == column.words.len()
        };
        let has_valid_fill = |(feature, column): (&Feature, Column)| {
            feature.fill.is_none_or(|id| (id as usize) < column.words.len())
        };
        if self.features.is_empty() {
            Some("it has no column to learn from")
        } else if !columns.all(|column| column < self.columns && seen.insert(column)) {
            Some("it uses a column twice, or one that its table lacks")
        } else if !self.columns().enumerate().all(has_valid_words) {
            Some("a list of categories or classes is empty, or has a value twice")
        } else if !self.features.iter().zip(self.columns()).all(has_valid_fill) {
            Some("it fills gaps with a category that it lacks")
        } else {
            None
        }
    }

    /// Whether both schemas give the same records for a file. Scaling and imputation may differ.
    pub(super) fn reads_like(&self, other: &Self) -> bool {
        let form = |it: &Self| (it.version, it.columns, it.features.len(), it.decimal_comma);
        form(self) == form(other) && self.columns().eq(other.columns())
    }

    pub(super) fn imputes(&self) -> bool {
        self.version == Version::Two
    }

    /// The feature at `index`. The index after the last feature is the label's.
    pub(super) fn column(&self, index: usize) -> Column<'_> {
        if let Some(Feature { name, column, encoding, .. }) = self.features.get(index) {
            let (kind, words) = match encoding {
                Encoding::Number(_) => (Kind::Number, &[][..]),
                Encoding::Categories(words) => (Kind::Category, &words[..]),
            };
            return Column { kind, name: name.as_deref(), column: Some(*column), words };
        }
        let (kind, words) = match self.label.as_ref().map(|label| &label.kind) {
            Some(LabelKind::NumberClasses(words)) => (Kind::NumberClass, &words[..]),
            Some(LabelKind::WordClasses(words)) => (Kind::WordClass, &words[..]),
            Some(LabelKind::Regression(_)) | None => (Kind::Number, &[][..]),
        };
        let column = self.label.as_ref().and_then(|label| label.column);
        Column { kind, name: self.label_name(), column, words }
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = Column<'_>> {
        (0..self.features.len() + usize::from(self.label.is_some())).map(|index| self.column(index))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.columns().filter_map(|column| column.name)
    }

    /// The index of the column that an option names, by name or by its number in the training file.
    pub(super) fn index_of(&self, wanted: &str) -> Option<usize> {
        let named = |form: fn(&str) -> String| {
            let wanted = Some(form(wanted.trim())).filter(|form| !form.is_empty())?;
            self.columns().position(|it| it.name.is_some_and(|name| form(name) == wanted))
        };
        // Where names are numbers, `wanted` may be the name of a column that was left out.
        let number = wanted.trim().parse::<usize>().ok().filter(|_| !self.names().any(is_numeric));
        let numbered = |it: Column| match it.column {
            Some(column) => number == Some(column + 1),
            None => wanted == SEPARATE_LABEL,
        };
        named(str::to_owned).or_else(|| named(folded)).or_else(|| self.columns().position(numbered))
    }

    pub(super) fn add_word(&mut self, index: usize, word: &str) {
        let words = match (self.features.get_mut(index), self.label.as_mut().map(|it| &mut it.kind))
        {
            (Some(Feature { encoding: Encoding::Categories(words), .. }), _) => words,
            (None, Some(LabelKind::NumberClasses(words) | LabelKind::WordClasses(words))) => words,
            _ => return,
        };
        words.push(word.to_owned());
    }

    /// Hashes what determines the model's inputs, in the layout of version 1. Checkpoints hold this
    /// hash, so a table that both versions read alike must keep the same one.
    pub(super) fn hash_into(&self, fingerprint: Fingerprint) -> Fingerprint {
        #[derive(Serialize)]
        struct HashedFeature<'a> {
            name: &'a Option<String>,
            column: usize,
            encoding: &'a Encoding,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            marks_gaps: bool,
        }
        #[derive(Serialize)]
        struct HashedSchema<'a> {
            format: Version,
            columns: usize,
            features: Vec<HashedFeature<'a>>,
            label: &'a Option<Label>,
        }
        let features =
            self.features.iter().map(|Feature { name, column, encoding, marks_gaps, .. }| {
                HashedFeature { name, column: *column, encoding, marks_gaps: *marks_gaps }
            });
        let (columns, features, label) = (self.columns, features.collect(), &self.label);
        fingerprint.json(&HashedSchema { format: Version::One, columns, features, label })
    }
}
