//! Checks every row of a table and writes it as a record.
//!
//! A record is little-endian `f64`s: each feature's number or category id, the label's number or
//! class, and the row's line. The tag is the class. Scaling comes later, when the split is known.

use serde::{Deserialize, Serialize};

use super::builder::Options;
use super::columns::{Binding, draft, find_all, target_column};
use super::header::Hints;
use super::layout::Layout;
use super::rows::{Row, SPACES, read_together};
use super::sample::DELIMITERS;
use super::scaling::Moments;
use super::schema::{Encoding, LabelKind, Schema};
use super::survey::Sheet;
use super::values::{ColumnReader, Kind, VALUE_LIMIT, Value};
use crate::fingerprint::Fingerprint;
use crate::input::Scanner;
use crate::{DataError, Files, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Summary {
    pub schema: Schema,
    /// Records number the classes as they first appear. This gives each its id in sorted order.
    pub class_ids: Vec<u32>,
    /// A hash of the rows' values. Unlike the records, it is the same if the schema was given.
    pub content: u64,
}

pub(super) fn scan(
    files: &Files,
    targets: Option<&Files>,
    options: &Options,
    scanner: &mut Scanner,
) -> Result<Summary> {
    let (sheet, labels) = survey(files, targets, 0, options)?;
    let mut writer = match &options.schema {
        Some(schema) => RowWriter::new(schema.clone(), options, &[]),
        None => {
            let schema = draft(&sheet, labels.as_ref(), options, scanner)?;
            RowWriter::new(schema, options, &find_all(&sheet.layout, &options.categories)?)
        }
    };
    writer.write_file(&sheet, labels.as_ref(), scanner)?;
    for place in 1..files.inputs.len() {
        let (sheet, labels) = survey(files, targets, place, options)?;
        writer.write_file(&sheet, labels.as_ref(), scanner)?;
    }
    writer.finish(files, targets.unwrap_or(files), scanner)
}

/// Looks over one file, and the file of its labels.
fn survey<'a>(
    files: &'a Files,
    targets: Option<&'a Files>,
    place: usize,
    options: &Options,
) -> Result<(Sheet<'a>, Option<Sheet<'a>>)> {
    let known = options.schema.iter().flat_map(Schema::names);
    let names: Vec<&str> = known.chain(options.label_column.as_deref()).collect();
    let survey = |files: &'a Files, delimiters: &[u8], header_likely| {
        let hints = Hints { delimiters, header: options.header, header_likely, names: &names };
        let layout = Layout::detect(&files.inputs[place], files.line_limit_bytes, &hints)?;
        Sheet::survey(layout, options.decimal_comma)
    };
    let sheet = survey(files, &DELIMITERS, true)?;
    // A lone label may hold a space, or a decimal comma if its table does.
    let in_label =
        |delimiter: &u8| *delimiter == SPACES || (*delimiter == b',' && sheet.decimal_comma);
    let delimiters: Vec<u8> = DELIMITERS.into_iter().filter(|it| !in_label(it)).collect();
    let labels = targets
        .map(|files| survey(files, &delimiters, sheet.layout.names.is_some()))
        .transpose()?;
    Ok((sheet, labels))
}

/// A row with the file that it is in, and the columns to take from it.
struct Part<'a> {
    sheet: &'a Sheet<'a>,
    row: &'a Row,
    columns: &'a [usize],
}

impl<'a> Part<'a> {
    fn check(&self, readers: &[ColumnReader], values: &mut Vec<Value<'a>>) -> Result<(), String> {
        let (row, layout) = (self.row, &self.sheet.layout);
        if !row.fits(layout.width) {
            let others = if layout.names.is_some() { "the header has" } else { "other rows have" };
            return Err(format!("found {} columns, but {others} {}", row.len(), layout.width));
        }
        for (reader, &column) in readers.iter().zip(self.columns) {
            values.push(reader.check(row.cell(column), self.sheet.decimal_comma)?);
        }
        Ok(())
    }
}

struct RowWriter<'a> {
    schema: Schema,
    options: &'a Options,
    /// One for each feature, and then one for the label if it is read.
    readers: Vec<ColumnReader>,
    moments: Moments,
    content: Fingerprint,
}

impl<'a> RowWriter<'a> {
    fn new(schema: Schema, options: &'a Options, declared: &[usize]) -> Self {
        let features = schema.features.iter().map(|feature| {
            let (kind, words) = match &feature.encoding {
                Encoding::Number(_) => (Kind::Number, &[][..]),
                Encoding::Categories(words) => (Kind::Category, &words[..]),
            };
            ColumnReader::new(kind, feature.name.as_deref(), feature.column, words)
        });
        let label = schema.label.iter().filter(|_| !options.unlabelled).map(|label| {
            let (kind, words) = match &label.kind {
                LabelKind::Regression(_) => (Kind::Number, &[][..]),
                LabelKind::NumberClasses(words) => (Kind::NumberClass, &words[..]),
                LabelKind::WordClasses(words) => (Kind::WordClass, &words[..]),
            };
            ColumnReader::new(kind, label.name.as_deref(), label.column.unwrap_or(0), words)
        });
        let mut readers: Vec<ColumnReader> = features.chain(label).collect();
        let columns = schema.features.iter().map(|feature| feature.column);
        let label_column = schema.label.as_ref().and_then(|label| label.column);
        for (reader, column) in readers.iter_mut().zip(columns.chain(label_column)) {
            reader.declared = declared.contains(&column);
        }
        let (moments, content) = (Moments::new(schema.features.len() + 1), Fingerprint::default());
        Self { schema, options, readers, moments, content }
    }

    fn write_file(
        &mut self,
        sheet: &Sheet,
        labels: Option<&Sheet>,
        scanner: &mut Scanner,
    ) -> Result<()> {
        let binding = Binding::new(&self.schema, &sheet.layout)?;
        let mut columns = binding.features.clone();
        let mut rows = sheet.layout.rows()?;
        if let Some(labels) = labels {
            let wanted = self.options.label_column.as_deref().or(self.schema.label_name());
            let label = [target_column(&labels.layout, wanted)?];
            let mut label_rows = labels.layout.rows()?;
            read_together(&mut rows, &mut label_rows, |row, label_row| {
                let features = Part { sheet, row, columns: &columns };
                let label = Part { sheet: labels, row: label_row, columns: &label };
                self.write_row(&[features, label], scanner)
            })?;
            labels.layout.close(scanner);
        } else {
            if self.readers.len() > columns.len() {
                columns.push(binding.label(&sheet.layout)?);
            }
            while rows.advance()? {
                self.write_row(&[Part { sheet, row: &rows.row, columns: &columns }], scanner)?;
            }
        }
        sheet.layout.close(scanner);
        Ok(())
    }

    fn write_row(&mut self, parts: &[Part], scanner: &mut Scanner) -> Result<()> {
        let mut values = Vec::with_capacity(self.readers.len());
        for part in parts {
            if let Err(problem) = part.check(&self.readers[values.len()..], &mut values) {
                return scanner.reject(&part.sheet.layout.input.path, part.row.line, problem);
            }
        }
        self.content = values.iter().fold(self.content, |hash, value| match value {
            Value::Number(number) => hash.number(number.to_bits()),
            Value::Word(word) => hash.text(word),
        });
        let accepted =
            self.readers.iter_mut().zip(values).map(|(reader, value)| reader.accept(value));
        let mut numbers: Vec<f64> = accepted.collect();
        if let Some(reader) = self.readers.iter().find(|reader| reader.is_overfull()) {
            let (title, advice) = (&reader.title, reader.advice());
            let problem = format!("{title} has more than {VALUE_LIMIT} different values. {advice}");
            return Err(DataError::bad_file(&parts[0].sheet.layout.input.path, problem));
        }
        self.moments.add(&numbers);
        let label = numbers.get(self.schema.features.len());
        let class = self.schema.classes().and(label).map_or(0, |&class| class as usize);
        numbers.push(parts[0].row.line as f64);
        let record: Vec<[u8; 8]> = numbers.into_iter().map(f64::to_le_bytes).collect();
        scanner.records.push(record.as_flattened(), class)
    }

    fn finish(self, files: &Files, label_files: &Files, scanner: &mut Scanner) -> Result<Summary> {
        let (mut schema, rows, content) =
            (self.schema, scanner.records.len(), self.content.value());
        for (place, reader) in self.readers.iter().enumerate() {
            let holder = if place < schema.features.len() { files } else { label_files };
            if let Some(warning) = reader.warning(rows) {
                scanner.warn(&holder.inputs[0].path, warning);
            }
        }
        if self.options.schema.is_some() {
            let class_ids = (0..schema.classes().map_or(0, <[_]>::len) as u32).collect();
            return Ok(Summary { schema, class_ids, content });
        }
        schema.rescale(self.moments.finish());
        let mut readers = self.readers.into_iter();
        for (feature, reader) in schema.features.iter_mut().zip(&mut readers) {
            if let Encoding::Categories(words) = &mut feature.encoding {
                *words = reader.words;
            }
        }
        let (Some(label), Some(reader)) = (&mut schema.label, readers.next()) else {
            return Ok(Summary { schema, class_ids: Vec::new(), content });
        };
        if rows == 1 {
            return Err(files.unusable("there is only one row, which is too few to learn from"));
        }
        if let [only] = &reader.words[..] {
            let (title, advice) = (&reader.title, reader.advice());
            return Err(
                label_files.unusable(format!("{title} has only the class {only:?}. {advice}"))
            );
        }
        let class_ids = label.kind.learn_classes(reader.words);
        Ok(Summary { schema, class_ids, content })
    }
}
