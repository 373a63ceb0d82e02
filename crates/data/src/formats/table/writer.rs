//! Checks every row of a table and writes it as a record.
//!
//! A record is little-endian `f64`s: each feature's number or category id or else NaN, the label's
//! number or class, and the row's line. The tag is the class. Scaling and filling come later, when
//! the split is known.

use std::collections::{BTreeMap, HashSet};

use super::builder::Options;
use super::cardinality::review;
use super::column_map::{Binding, target_column};
use super::decimal_mark::agreed;
use super::layout::Layout;
use super::profile::Sheet;
use super::rows::{Row, read_together};
use super::scan::Findings;
use super::schema::{Kind, Schema};
use super::statistics::Statistics;
use super::summary::{list, name};
use super::totals::Totals;
use super::values::{CellReader, UNSEEN, Value};
use super::version::Version;
use crate::fingerprint::Fingerprint;
use crate::formats::Scanner;
use crate::io::quoted;
use crate::{DataError, Files, Result};

/// A file, and what is taken from each of its rows.
struct Part<'a> {
    layout: Layout<'a>,
    /// The schema's place of the first column. The others follow it.
    first_place: usize,
    columns: Vec<usize>,
    /// For each column of the file.
    decimal_commas: Vec<bool>,
}

/// Where a file's scan stands.
struct Progress {
    rows: usize,
    totals: Option<Totals>,
}

pub(super) struct RowWriter<'a> {
    reader: CellReader,
    options: &'a Options,
    statistics: Option<Statistics>,
    content: Fingerprint,
    gaps: Vec<usize>,
    /// For each feature that has any, the first category that training did not have.
    unseen: BTreeMap<usize, String>,
    left_out: Option<String>,
}

impl<'a> RowWriter<'a> {
    pub fn new(reader: CellReader, options: &'a Options) -> Self {
        Self {
            statistics: (!reader.is_fixed).then(|| Statistics::new(&reader.schema)),
            content: Fingerprint::default(),
            gaps: vec![0; reader.schema.features.len()],
            unseen: BTreeMap::new(),
            left_out: None,
            reader,
            options,
        }
    }

    pub fn schema(&self) -> &Schema {
        &self.reader.schema
    }

    pub fn write_file(
        &mut self,
        sheet: Sheet,
        labels: Option<Sheet>,
        is_first: bool,
        scanner: &mut Scanner,
    ) -> Result<()> {
        let binding = Binding::new(self.schema(), &sheet.layout)?;
        let (mut columns, features) = (binding.features.clone(), binding.features.len());
        if labels.is_none() && !self.options.unlabelled {
            columns.push(binding.label(&sheet.layout)?);
        }
        if is_first {
            self.left_out = unused_columns(&sheet.layout, &columns);
        }
        let (headings, finds_totals) = (sheet.headings, self.schema().version == Version::Two);
        let part = self.part(sheet, 0, columns, is_first)?;
        let totals = finds_totals.then(|| Totals::new(headings, features + 1));
        let (mut rows, mut progress) = (part.layout.rows()?, Progress { rows: 0, totals });
        if let Some(labels) = labels {
            let wanted = self.options.label_column.as_deref().or(self.schema().label_name());
            let column = target_column(&labels.layout, wanted)?;
            let label = self.part(labels, features, vec![column], false)?;
            read_together(&mut rows, &mut label.layout.rows()?, |row, label_row| {
                self.write_row(&[(&part, row), (&label, label_row)], &mut progress, scanner)
            })?;
            label.layout.close(scanner);
        } else {
            while rows.advance()? {
                self.write_row(&[(&part, &rows.row)], &mut progress, scanner)?;
            }
        }
        part.layout.close(scanner);
        Ok(())
    }

    /// Settles the decimal marks. Those of the first training file go into the schema.
    fn part<'b>(
        &mut self,
        sheet: Sheet<'b>,
        first_place: usize,
        columns: Vec<usize>,
        is_first: bool,
    ) -> Result<Part<'b>> {
        let schema = &mut self.reader.schema;
        let has_numbers =
            |place| matches!(schema.column(place).kind, Kind::Number | Kind::NumberClass);
        let placed = (first_place..).zip(&columns).filter(|(place, _)| has_numbers(*place));
        let numbers = Vec::from_iter(placed.map(|(_, &column)| column));
        let decimal_commas = sheet.decimal_commas(&numbers, schema.decimal_comma)?;
        if is_first && !self.reader.is_fixed && schema.version == Version::Two {
            let marked = numbers.iter().filter(|&&column| sheet.tallies[column].marks.has_any());
            schema.decimal_comma = agreed(marked.map(|&column| decimal_commas[column]));
        }
        Ok(Part { layout: sheet.layout, first_place, columns, decimal_commas })
    }

    fn write_row(
        &mut self,
        parts: &[(&Part, &Row)],
        progress: &mut Progress,
        scanner: &mut Scanner,
    ) -> Result<()> {
        let ((main, row), index) = (parts[0], progress.rows);
        progress.rows += 1;
        let mut values = Vec::with_capacity(self.gaps.len() + 1);
        // Before its cells are checked, since a row of totals often lacks a label.
        let heading = progress.totals.as_ref().and_then(|totals| totals.lone_heading(row, index));
        let is_category = |column| {
            let place = main.columns.iter().position(|&it| it == column);
            place.is_some_and(|place| self.reader.knows(place, row.cell(column)))
        };
        if let Some(column) = heading.filter(|&column| !is_category(column)) {
            let word = quoted(row.cell(column));
            let problem = format!("the row starts with {word}, so it sums up the other rows");
            return scanner.reject(main.layout.path(), row.line, problem);
        }
        for (part, row) in parts {
            if let Err(mut problem) = self.check(part, row, &mut values) {
                if index == 0 && part.layout.names.is_none() && row.fits(part.layout.width) {
                    problem += ". If the row holds the columns' names, pass --header";
                }
                return scanner.reject(part.layout.path(), row.line, problem);
            }
        }
        let numbers = values.iter().enumerate().filter_map(|(place, value)| match value {
            Value::Number(number) => Some((place, *number)),
            _ => None,
        });
        if progress.totals.as_mut().is_some_and(|totals| totals.adds_up(row, index, numbers)) {
            let problem = "the row holds totals of the rows above it".to_owned();
            return scanner.reject(main.layout.path(), row.line, problem);
        }
        self.accept(parts, &values, scanner)
    }

    fn check<'b>(
        &self,
        part: &Part,
        row: &'b Row,
        values: &mut Vec<Value<'b>>,
    ) -> Result<(), String> {
        let layout = &part.layout;
        if !row.fits(layout.width) {
            let others = if layout.names.is_some() { "the header has" } else { "other rows have" };
            let (found, expected, start) = (row.len(), layout.width, quoted(row.cell(0)));
            return Err(format!(
                "found {found} columns, but {others} {expected}. The first is {start}"
            ));
        }
        if layout.is_repeated_header(row) {
            return Err("the row repeats the header".to_owned());
        }
        for (place, &column) in (part.first_place..).zip(&part.columns) {
            values.push(self.reader.check(place, row.cell(column), part.decimal_commas[column])?);
        }
        Ok(())
    }

    fn accept(
        &mut self,
        parts: &[(&Part, &Row)],
        values: &[Value],
        scanner: &mut Scanner,
    ) -> Result<()> {
        let (features, mut numbers) = (self.gaps.len(), Vec::with_capacity(values.len() + 1));
        for (place, value) in values.iter().enumerate() {
            let number = self.reader.accept(place, value).map_err(|problem| {
                let (part, row) = parts[if place < features { 0 } else { parts.len() - 1 }];
                DataError::bad_file(part.layout.path(), format!("line {}: {problem}", row.line))
            })?;
            self.content = match value {
                Value::Number(number) => self.content.number(number.to_bits()),
                Value::Word(word) => {
                    if number == UNSEEN {
                        self.unseen.entry(place).or_insert_with(|| quoted(word));
                    }
                    self.content.text(word)
                }
                Value::Missing => {
                    self.gaps[place] += 1;
                    self.content.text("")
                }
            };
            numbers.push(number);
        }
        self.statistics.iter_mut().for_each(|statistics| statistics.add(&numbers));
        let class = self.schema().classes().and(numbers.get(features)).map_or(0, |&it| it as usize);
        numbers.push(parts[0].1.line as f64);
        let record: Vec<[u8; 8]> = numbers.into_iter().map(f64::to_le_bytes).collect();
        scanner.records.push(record.as_flattened(), class)
    }

    pub fn finish(
        self,
        files: &Files,
        label_files: &Files,
        scanner: &mut Scanner,
    ) -> Result<Findings> {
        match self.reader.is_fixed {
            true => self.warn_of_surprises(files, scanner),
            false => self.review(files, label_files, scanner)?,
        }
        let Self {
            reader: CellReader { mut schema, .. }, statistics, content, gaps, left_out, ..
        } = self;
        let mut class_ids = (0..schema.classes().map_or(0, <[_]>::len) as u32).collect();
        if let Some(statistics) = statistics {
            statistics.write_into(&mut schema);
            schema.features.iter_mut().zip(&gaps).for_each(|(it, &gaps)| it.marks_gaps = gaps > 0);
            class_ids = schema.label.as_mut().map_or(Vec::new(), |label| label.kind.sort_classes());
        }
        Ok(Findings { schema, class_ids, content: content.value(), gaps, left_out })
    }

    /// What the model of a given schema has never seen.
    fn warn_of_surprises(&self, files: &Files, scanner: &mut Scanner) {
        let (schema, path) = (self.schema(), &files.inputs[0].path);
        for (&place, word) in &self.unseen {
            let title = schema.column(place).title();
            let warning = format!(
                "has categories in {title} that training did not, such as {word}. They count as none"
            );
            scanner.warn(path, warning);
        }
        for (place, (feature, &gaps)) in schema.features.iter().zip(&self.gaps).enumerate() {
            if gaps > 0 && !feature.marks_gaps {
                let title = schema.column(place).title();
                let warning = format!(
                    "has missing values in {title}, where training had none. \
                     Rows filled in from the training rows: {gaps}"
                );
                scanner.warn(path, warning);
            }
        }
    }

    fn review(&self, files: &Files, label_files: &Files, scanner: &mut Scanner) -> Result<()> {
        let (schema, rows) = (self.schema(), scanner.records.len());
        if rows == 1 && schema.label.is_some() {
            return Err(files.unusable("there is only one row, which is too few to learn from"));
        }
        for (place, column) in schema.columns().enumerate() {
            let is_label = place == schema.features.len();
            let holder = if is_label { label_files } else { files };
            if let ([only], true) = (column.words, is_label) {
                let (title, only, advice) = (column.title(), quoted(only), column.advice());
                return Err(holder.unusable(format!("{title} has only the class {only}. {advice}")));
            }
            if schema.version == Version::Two
                && !self.reader.declared.contains(&place)
                && let Some(warning) = review(column, rows).map_err(|it| holder.unusable(it))?
            {
                scanner.warn(&holder.inputs[0].path, warning);
            }
        }
        Ok(())
    }
}

fn unused_columns(layout: &Layout, used: &[usize]) -> Option<String> {
    let used: HashSet<&usize> = used.iter().collect();
    let unused = (0..layout.width).filter(|column| !used.contains(column));
    list(unused, |column| name(layout.name(column), column))
}
