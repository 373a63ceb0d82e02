//! A scanned table, and its rows as examples.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use super::scan::TableSummary;
use super::schema::Encoding;
use super::statistics::{Scale, Statistics};
use super::summary::describe;
use super::{PredictionWriter, Schema};
use crate::dataset::{Indexed, Selection, Subset, blocks, sample};
use crate::fingerprint::Fingerprint;
use crate::formats::Scan;
use crate::io::Records;
use crate::{DataError, Dataset, Example, Field, Files, HoldOut, IdLimits, Result};

/// Rows of numbers and categories with a label. They stay on disk.
///
/// An example's input is `[schema.input_width()]` floats: each column of numbers scaled to mean 0
/// and deviation 1, and each column of words one-hot. A missing value is filled in with the mean or
/// the most frequent category, and marked by one more input. The target is a class id, or `[1]`
/// float for regression.
///
/// ```
/// # use tealight_data::{Files, Table};
/// let file = "size;colour;kind\n1,5;red;apple\n2;red;apple\n7;green;melon\n8,5;green;melon";
/// let (train, validation, schema) = Table::open(Files::from_text(file))?.split(0.5)?;
///
/// assert_eq!((train.len(), validation.len()), (Some(2), Some(2)));
/// assert_eq!(schema.input_width(), 1 + 2);
/// assert_eq!(schema.classes().unwrap(), ["apple", "melon"]);
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone)]
pub struct Table {
    pub(super) scan: Scan,
    pub(super) summary: TableSummary,
    /// Whether the schema was given, and so must stay as it is.
    pub(super) fixed_schema: bool,
    pub(super) labelled: bool,
}

impl Table {
    /// Scans a file, or several [`Files`], with the default options: classes in the last column.
    pub fn open(files: impl Into<Files>) -> Result<Self> {
        Self::builder().open(files)
    }

    /// The schema that was given, or else the one learnt from all the rows.
    pub fn schema(&self) -> &Schema {
        &self.summary.schema
    }

    /// All the rows, read by [`schema`](Self::schema). To hold some out, use
    /// [`split`](Self::split), which keeps them out of the scaling too.
    pub fn examples(&self) -> Dataset {
        self.dataset(self.rows(self.schema()), self.schema(), Fingerprint::default())
    }

    /// Returns the training rows, a fixed random `held_out` share of each class, and the schema of
    /// both. Unless a schema was given, scaling and imputation are learnt from the training rows
    /// alone.
    pub fn split(&self, held_out: impl Into<HoldOut>) -> Result<(Dataset, Dataset, Schema)> {
        let held_out_share = held_out.into().fraction_of(self.scan.records.len());
        let (mut schema, rows) = (self.schema().clone(), self.rows(self.schema()));
        let [kept, held_out] =
            sample(rows.len(), move |range| rows.groups(range), held_out_share, &self.scan.cache)?;
        if !self.fixed_schema && held_out.len() > 0 {
            let mut statistics = Statistics::new(&schema);
            for block in blocks(kept.len()) {
                for index in kept.range(block)? {
                    statistics.add(&numbers(&self.scan.records, index)?);
                }
            }
            statistics.write_into(&mut schema);
        }
        let parent = Arc::new(self.rows(&schema));
        let part = |indices, name| {
            let view = Fingerprint::default().text(name).number(held_out_share.to_bits());
            let subset = Subset { parent: parent.clone(), selection: Selection::List(indices) };
            self.dataset(subset, &schema, view)
        };
        Ok((part(kept, "train"), part(held_out, "validation"), schema))
    }

    /// Starts a CSV of the model's answers for these rows.
    pub fn prediction_writer<W: Write>(&self, output: W) -> Result<PredictionWriter<'_, W>> {
        PredictionWriter::new(self, output)
    }

    /// A few lines on what was read, for the user to check: the rows, the label, each column's
    /// kind, and the first row's values.
    pub fn summary(&self) -> Result<String> {
        Ok(describe(&self.summary, &self.scan, &numbers(&self.scan.records, 0)?))
    }

    /// The line on which a row starts in its file.
    pub(super) fn line(&self, index: usize) -> Result<u64> {
        let line = numbers(&self.scan.records, index)?.pop();
        line.map(|line| line as u64).ok_or_else(DataError::changed_cache)
    }

    fn rows(&self, schema: &Schema) -> TableExamples {
        let inputs = schema.features.iter().map(|feature| {
            let input = match &feature.encoding {
                Encoding::Number(scale) => Transform::Scaled(*scale),
                Encoding::Categories(values) => {
                    Transform::OneHot { width: values.len(), fill: feature.fill }
                }
            };
            (input, feature.marks_gaps)
        });
        TableExamples {
            records: self.scan.records.clone(),
            inputs: inputs.collect(),
            has_classes: schema.classes().is_some(),
            class_ids: self.summary.class_ids.clone(),
            labelled: self.labelled,
        }
    }

    fn dataset(&self, rows: impl Indexed + 'static, schema: &Schema, view: Fingerprint) -> Dataset {
        let largest = self.summary.class_ids.iter().copied().max();
        let id_limits = IdLimits::new([None], Vec::from_iter(self.labelled.then_some(largest)));
        let fingerprint = schema.hash_into(view.number(self.summary.content));
        Dataset { cache: self.scan.cache.clone(), id_limits, ..Dataset::indexed(rows, fingerprint) }
    }
}

fn numbers(records: &Records, index: usize) -> Result<Vec<f64>> {
    Ok(records.get(index)?.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect())
}

/// How a feature's stored value becomes model inputs.
#[derive(Clone, Copy)]
enum Transform {
    Scaled(Scale),
    OneHot { width: usize, fill: Option<u32> },
}

struct TableExamples {
    records: Arc<Records>,
    /// Each feature's transform, and whether it has an indicator for missing values.
    inputs: Vec<(Transform, bool)>,
    has_classes: bool,
    class_ids: Vec<u32>,
    labelled: bool,
}

impl Indexed for TableExamples {
    fn len(&self) -> usize {
        self.records.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        let mut numbers = numbers(&self.records, index)?.into_iter();
        let mut input = Vec::with_capacity(self.inputs.len());
        for (&(kind, marks_gaps), number) in self.inputs.iter().zip(&mut numbers) {
            let is_missing = number.is_nan();
            match kind {
                Transform::Scaled(_) if is_missing => input.push(0.0),
                Transform::Scaled(scale) => input.push(scale.apply(number)),
                Transform::OneHot { width, fill } => {
                    let chosen = fill.filter(|_| is_missing).map_or(number, f64::from);
                    input.extend((0..width).map(|id| f32::from(id as f64 == chosen)));
                }
            }
            input.extend(marks_gaps.then_some(f32::from(is_missing)));
        }
        if !self.labelled {
            return Ok(Example::unlabelled(Field::floats(input)));
        }
        let target = numbers.next().and_then(|label| match self.has_classes {
            true => self.class_ids.get(label as usize).copied().map(Field::id),
            false => Some(Field::floats([label as f32])),
        });
        Ok(Example::new(Field::floats(input), target.ok_or_else(DataError::changed_cache)?))
    }

    fn example_bytes(&self) -> Option<usize> {
        let widths = self.inputs.iter().map(|&(kind, marks_gaps)| match kind {
            Transform::Scaled(_) => 1 + usize::from(marks_gaps),
            Transform::OneHot { width, .. } => width + usize::from(marks_gaps),
        });
        Some((widths.sum::<usize>() + 1) * size_of::<f32>())
    }

    fn lengths(&self, range: Range<usize>) -> Result<Vec<usize>> {
        Ok(vec![1; range.len()])
    }

    fn groups(&self, range: Range<usize>) -> Result<Vec<usize>> {
        // By sorted id, so that the same rows are held out whether the schema was learnt or given.
        let id = |tag: usize| self.class_ids.get(tag).map_or(0, |&id| id as usize);
        Ok(self.records.tags(range)?.into_iter().map(id).collect())
    }
}
