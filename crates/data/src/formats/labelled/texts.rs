//! The stored examples, and what was found in the files.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{LabelType, TextSchema};
use crate::dataset::Indexed;
use crate::fingerprint::Fingerprint;
use crate::formats::Scan;
use crate::io::{Records, quoted, record_words};
use crate::{DataError, Dataset, Example, Field, IdLimits, Result};

/// Texts, or pairs of texts, with one label, several labels or a number each, from CSV, TSV, JSON
/// Lines or Parquet.
///
/// ```no_run
/// # use tealight_data::{LabelledTexts, PretrainedTokenizer};
/// let tokenizer = PretrainedTokenizer::load("bert")?;
/// let reviews = LabelledTexts::builder().label_columns(["stars"]).open("reviews.csv", &tokenizer)?;
/// let (train, validation) = reviews.examples().split(0.2);
/// println!("{:?}", reviews.schema().labels);
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone)]
pub struct LabelledTexts {
    pub(super) scan: Scan,
    pub(super) totals: Totals,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Totals {
    pub schema: TextSchema,
    unused_columns: Vec<String>,
    is_type_inferred: bool,
    /// The rows of each label.
    counts: Vec<usize>,
    /// The least and the greatest number.
    range: Option<[f32; 2]>,
    tokens: usize,
    id_limits: IdLimits,
}

/// Stored as little-endian 32-bit words: the count of tokens, their ids, their segments, the target.
pub(super) struct Record {
    pub inputs: [Field; 2],
    /// The labels' ids, or the number's bits.
    pub target: Vec<u32>,
}

impl Record {
    pub fn encode(&self) -> Vec<u8> {
        let inputs = self.inputs.iter().filter_map(Field::as_ids).flatten();
        let count = [self.inputs[0].row_count() as u32];
        count.iter().chain(inputs).chain(&self.target).flat_map(|word| word.to_le_bytes()).collect()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let words = Vec::from_iter(record_words(bytes));
        let (&count, rest) = words.split_first()?;
        let (ids, rest) = rest.split_at_checked(count as usize)?;
        let (segments, target) = rest.split_at_checked(count as usize)?;
        Some(Self { inputs: [ids, segments].map(Field::id_sequence), target: target.into() })
    }

    fn target(&self, schema: &TextSchema) -> Option<Field> {
        Some(match schema.label_type {
            LabelType::Class => Field::id(*self.target.first()?),
            LabelType::Number => Field::floats([f32::from_bits(*self.target.first()?)]),
            LabelType::Several => {
                let mut flags = vec![0.0; schema.labels.len()];
                for &id in &self.target {
                    *flags.get_mut(id as usize)? = 1.0;
                }
                Field::floats(flags)
            }
        })
    }
}

impl Totals {
    pub fn new(schema: TextSchema, unused_columns: Vec<String>, is_type_inferred: bool) -> Self {
        let (counts, id_limits) = (vec![0; schema.labels.len()], IdLimits::default());
        Self { schema, unused_columns, is_type_inferred, counts, range: None, tokens: 0, id_limits }
    }

    pub fn add(&mut self, record: &Record) {
        self.tokens += record.inputs[0].row_count();
        self.id_limits.include(&record.inputs, record.target(&self.schema).as_slice());
        for &word in &record.target {
            if self.schema.label_type == LabelType::Number {
                let value = f32::from_bits(word);
                let [least, most] = self.range.unwrap_or([value; 2]);
                self.range = Some([least.min(value), most.max(value)]);
            } else {
                self.counts[word as usize] += 1;
            }
        }
    }
}

impl LabelledTexts {
    /// The examples in the files' order: ids and segments as inputs, and the [`LabelType`]'s target.
    /// A [`split`](Dataset::split) holds out the same share of each class.
    pub fn examples(&self) -> Dataset {
        let schema = self.schema().clone();
        let view =
            Fingerprint::default().json(&schema.label_type).number(schema.labels.len() as u64);
        let examples = Examples { records: self.scan.records.clone(), schema };
        Dataset { id_limits: self.totals.id_limits.clone(), ..self.scan.dataset(examples, view) }
    }

    /// The columns that were read, and the labels.
    pub fn schema(&self) -> &TextSchema {
        &self.totals.schema
    }

    /// The least and the greatest label, if the labels are numbers.
    pub fn range(&self) -> Option<[f32; 2]> {
        self.totals.range
    }

    /// What was read, what was chosen, and how to choose otherwise.
    pub fn summary(&self) -> String {
        let Totals { schema, unused_columns, counts, .. } = &self.totals;
        let list = |names: &[String]| {
            let more = if names.len() > 6 { ", …" } else { "" };
            Vec::from_iter(names.iter().take(6).map(|name| quoted(name))).join(", ") + more
        };
        let (rows, labels) = (self.scan.records.len(), &schema.labels);
        let mut text = format!(
            "{rows} rows of {} tokens on average. Text: {} (--text-column). Labels: {} (--label-column).",
            self.totals.tokens.div_ceil(rows.max(1)),
            list(&schema.text_columns),
            list(&schema.label_columns),
        );
        if !unused_columns.is_empty() {
            text += &format!(" Not used: {}.", list(unused_columns));
        }
        let [fewest, most] =
            [counts.iter().min(), counts.iter().max()].map(|own| own.unwrap_or(&0));
        let least = if fewest < most { format!("{fewest} to ") } else { String::new() };
        let each = format!("with {least}{most} rows each: {}", list(labels));
        text += &match (schema.label_type, self.range()) {
            (_, Some([least, most])) => format!("\nA number to predict, from {least} to {most}."),
            (LabelType::Several, _) => format!("\nAny of {} labels, {each}.", labels.len()),
            _ => format!("\nOne of {} classes, {each}.", labels.len()),
        };
        let are_numbers = labels.iter().all(|label| label.parse::<f64>().is_ok());
        text + match (schema.label_type, self.totals.is_type_inferred) {
            (LabelType::Class, true) if are_numbers => {
                " Whole numbers are taken as classes. To predict a number, pass --label-type number."
            }
            (LabelType::Number, true) => " If they name classes, pass --label-type class.",
            _ => "",
        }
    }
}

struct Examples {
    records: Arc<Records>,
    schema: TextSchema,
}

impl Examples {
    fn record(&self, index: usize) -> Result<Record> {
        Record::decode(&self.records.get(index)?).ok_or_else(DataError::changed_cache)
    }
}

impl Indexed for Examples {
    fn len(&self) -> usize {
        self.records.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        let record = self.record(index)?;
        let target = record.target(&self.schema).ok_or_else(DataError::changed_cache)?;
        Ok(Example::from_fields(record.inputs, [target]))
    }

    fn lengths(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.records.tags(range)
    }

    fn groups(&self, range: Range<usize>) -> Result<Vec<usize>> {
        let class = |index| Ok(self.record(index)?.target.first().map_or(0, |&id| id as usize));
        match self.schema.label_type {
            LabelType::Class => range.map(class).collect(),
            _ => Ok(vec![0; range.len()]),
        }
    }
}
