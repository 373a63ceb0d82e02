//! Checks every row of a table and writes it as a record.
//!
//! A record is little-endian `f64`s: each feature's number or category id or else NaN, the label's
//! number or class, and the row's line. The tag is the class. Scaling and imputation come later,
//! when the split is known.

use std::collections::{BTreeMap, HashSet};

use super::builder::TableOptions;
use super::categories::check_cardinality;
use super::column_map::{ColumnMap, target_column};
use super::decimal_mark::agreed;
use super::layout::Layout;
use super::profile::FileProfile;
use super::rows::{Row, read_together};
use super::scan::TableSummary;
use super::schema::{Kind, Schema};
use super::statistics::Statistics;
use super::summary::{list, name};
use super::totals::Totals;
use super::values::{CellReader, CellValue, UNSEEN};
use super::version::Version;
use crate::fingerprint::Fingerprint;
use crate::formats::Scanner;
use crate::io::quoted;
use crate::{DataError, Files, Result};

/// A file, and what is taken from each of its rows.
struct MappedFile<'a> {
    layout: Layout<'a>,
    /// The index in the schema of the first of `columns`. The others follow it.
    first_index: usize,
    columns: Vec<usize>,
    /// Whether each column of the file has a decimal comma.
    decimal_commas: Vec<bool>,
}

/// The state of the scan within one file.
struct Progress {
    rows: usize,
    totals: Option<Totals>,
}

pub(super) struct RowWriter<'a> {
    reader: CellReader,
    options: &'a TableOptions,
    statistics: Option<Statistics>,
    content: Fingerprint,
    gaps: Vec<usize>,
    /// For each feature that has any, the first category that training did not have.
    unseen: BTreeMap<usize, String>,
    left_out: Option<String>,
}

impl<'a> RowWriter<'a> {
    pub fn new(reader: CellReader, options: &'a TableOptions) -> Self {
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
        file: FileProfile,
        labels: Option<FileProfile>,
        is_first: bool,
        scanner: &mut Scanner,
    ) -> Result<()> {
        let map = ColumnMap::new(self.schema(), &file.layout)?;
        let (mut columns, features) = (map.features.clone(), map.features.len());
        if labels.is_none() && !self.options.unlabelled {
            columns.push(map.label(&file.layout)?);
        }
        if is_first {
            self.left_out = unused_columns(&file.layout, &columns);
        }
        let (total_words, finds_totals) = (file.total_words, self.schema().version == Version::Two);
        let part = self.map_file(file, 0, columns, is_first)?;
        let totals = finds_totals.then(|| Totals::new(total_words, features + 1));
        let (mut rows, mut progress) = (part.layout.rows()?, Progress { rows: 0, totals });
        if let Some(labels) = labels {
            let wanted = self.options.label_column.as_deref().or(self.schema().label_name());
            let column = target_column(&labels.layout, wanted)?;
            let label = self.map_file(labels, features, vec![column], false)?;
            read_together(&mut rows, &mut label.layout.rows()?, |row, label_row| {
                self.write_row(&[(&part, row), (&label, label_row)], &mut progress, scanner)
            })?;
            label.layout.warn_of_title(scanner);
        } else {
            while rows.advance()? {
                self.write_row(&[(&part, &rows.row)], &mut progress, scanner)?;
            }
        }
        part.layout.warn_of_title(scanner);
        Ok(())
    }

    /// Decides the file's decimal marks. Those of the first training file go into the schema.
    fn map_file<'b>(
        &mut self,
        file: FileProfile<'b>,
        first_index: usize,
        columns: Vec<usize>,
        is_first: bool,
    ) -> Result<MappedFile<'b>> {
        let schema = &mut self.reader.schema;
        let has_numbers =
            |index| matches!(schema.column(index).kind, Kind::Number | Kind::NumberClass);
        let indexed = (first_index..).zip(&columns).filter(|(index, _)| has_numbers(*index));
        let numbers = Vec::from_iter(indexed.map(|(_, &column)| column));
        let decimal_commas = file.decimal_commas(&numbers, schema.decimal_comma)?;
        if is_first && !self.reader.is_fixed && schema.version == Version::Two {
            let marked = numbers.iter().filter(|&&column| file.profiles[column].marks.has_any());
            schema.decimal_comma = agreed(marked.map(|&column| decimal_commas[column]));
        }
        Ok(MappedFile { layout: file.layout, first_index, columns, decimal_commas })
    }

    fn write_row(
        &mut self,
        parts: &[(&MappedFile, &Row)],
        progress: &mut Progress,
        scanner: &mut Scanner,
    ) -> Result<()> {
        let ((main, row), row_index) = (parts[0], progress.rows);
        progress.rows += 1;
        let mut values = Vec::with_capacity(self.gaps.len() + 1);
        // Look for totals before checking the cells, since a row of totals often lacks a label.
        let total_word =
            progress.totals.as_ref().and_then(|totals| totals.total_word_column(row, row_index));
        let is_category = |column| {
            let index = main.columns.iter().position(|&it| it == column);
            index.is_some_and(|index| self.reader.knows(index, row.cell(column)))
        };
        if let Some(column) = total_word.filter(|&column| !is_category(column)) {
            let word = quoted(row.cell(column));
            let problem = format!("the row starts with {word}, so it sums up the other rows");
            return scanner.reject(main.layout.path(), row.line, problem);
        }
        for (part, row) in parts {
            if let Err(mut problem) = self.check(part, row, &mut values) {
                if row_index == 0 && part.layout.names.is_none() && row.fits(part.layout.width) {
                    problem += ". If the row holds the columns' names, pass --header";
                }
                return scanner.reject(part.layout.path(), row.line, problem);
            }
        }
        let numbers = values.iter().enumerate().filter_map(|(index, value)| match value {
            CellValue::Number(number) => Some((index, *number)),
            _ => None,
        });
        if progress.totals.as_mut().is_some_and(|totals| totals.adds_up(row, row_index, numbers)) {
            let problem = "the row holds totals of the rows above it".to_owned();
            return scanner.reject(main.layout.path(), row.line, problem);
        }
        self.accept(parts, &values, scanner)
    }

    fn check<'b>(
        &self,
        part: &MappedFile,
        row: &'b Row,
        values: &mut Vec<CellValue<'b>>,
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
        for (index, &column) in (part.first_index..).zip(&part.columns) {
            values.push(self.reader.check(index, row.cell(column), part.decimal_commas[column])?);
        }
        Ok(())
    }

    fn accept(
        &mut self,
        parts: &[(&MappedFile, &Row)],
        values: &[CellValue],
        scanner: &mut Scanner,
    ) -> Result<()> {
        let (features, mut numbers) = (self.gaps.len(), Vec::with_capacity(values.len() + 1));
        for (index, value) in values.iter().enumerate() {
            let number = self.reader.accept(index, value).map_err(|problem| {
                let (part, row) = parts[if index < features { 0 } else { parts.len() - 1 }];
                DataError::bad_file(part.layout.path(), format!("line {}: {problem}", row.line))
            })?;
            self.content = match value {
                CellValue::Number(number) => self.content.number(number.to_bits()),
                CellValue::Word(word) => {
                    if number == UNSEEN {
                        self.unseen.entry(index).or_insert_with(|| quoted(word));
                    }
                    self.content.text(word)
                }
                CellValue::Missing => {
                    self.gaps[index] += 1;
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
        labels: &Files,
        scanner: &mut Scanner,
    ) -> Result<TableSummary> {
        match self.reader.is_fixed {
            true => self.warn_of_unseen_values(files, scanner),
            false => self.check_learnt(files, labels, scanner)?,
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
        Ok(TableSummary { schema, class_ids, content: content.value(), gaps, left_out })
    }

    /// Warns of categories and missing values that a given schema's training table did not have.
    fn warn_of_unseen_values(&self, files: &Files, scanner: &mut Scanner) {
        let (schema, path) = (self.schema(), &files.inputs[0].path);
        for (&index, word) in &self.unseen {
            let title = schema.column(index).title();
            let warning = format!(
                "has categories in {title} that training did not, such as {word}. They count as none"
            );
            scanner.warn(path, warning);
        }
        for (index, (feature, &gaps)) in schema.features.iter().zip(&self.gaps).enumerate() {
            if gaps > 0 && !feature.marks_gaps {
                let title = schema.column(index).title();
                let warning = format!(
                    "has missing values in {title}, where training had none. \
                     Rows filled in from the training rows: {gaps}"
                );
                scanner.warn(path, warning);
            }
        }
    }

    fn check_learnt(&self, files: &Files, labels: &Files, scanner: &mut Scanner) -> Result<()> {
        let (schema, rows) = (self.schema(), scanner.records.len());
        if rows == 1 && schema.label.is_some() {
            return Err(files.unusable("there is only one row, which is too few to learn from"));
        }
        for (index, column) in schema.columns().enumerate() {
            let is_label = index == schema.features.len();
            let owner = if is_label { labels } else { files };
            if let ([only], true) = (column.words, is_label) {
                let (title, only, advice) = (column.title(), quoted(only), column.advice());
                return Err(owner.unusable(format!("{title} has only the class {only}. {advice}")));
            }
            if schema.version == Version::Two
                && !self.reader.declared.contains(&index)
                && let Some(warning) =
                    check_cardinality(column, rows).map_err(|it| owner.unusable(it))?
            {
                scanner.warn(&owner.inputs[0].path, warning);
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
