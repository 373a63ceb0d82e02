//! Takes a table's files through the steps of a scan.

use serde::{Deserialize, Serialize};

use super::builder::Options;
use super::header::Hints;
use super::inference::draft;
use super::layout::Layout;
use super::profile::Sheet;
use super::rows::SPACES;
use super::schema::Schema;
use super::sniffer::DELIMITERS;
use super::values::CellReader;
use super::version::Version;
use super::writer::RowWriter;
use crate::formats::Scanner;
use crate::{Files, Result};

/// What a scan keeps beside its records.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Findings {
    pub schema: Schema,
    /// Records number the classes as they first appear. This gives each its id in sorted order.
    pub class_ids: Vec<u32>,
    /// A hash of the rows' values. Unlike the records, it is the same if the schema was given.
    pub content: u64,
    /// The number of missing values in each feature.
    pub gaps: Vec<usize>,
    /// The first file's columns that are not read, as a list for the user.
    pub left_out: Option<String>,
}

pub(super) fn scan(
    files: &Files,
    targets: Option<&Files>,
    options: &Options,
    scanner: &mut Scanner,
) -> Result<Findings> {
    let (sheet, labels) = survey(files, targets, 0, options, options.schema.as_ref())?;
    let reader = match &options.schema {
        Some(schema) => {
            let declared = options.categories.iter().filter_map(|name| schema.place_of(name));
            CellReader::new(schema.clone(), true, declared.collect())
        }
        None => {
            let (schema, declared) = draft(&sheet, labels.as_ref(), options, scanner)?;
            CellReader::new(schema, false, declared)
        }
    };
    let mut writer = RowWriter::new(reader, options);
    writer.write_file(sheet, labels, true, scanner)?;
    for place in 1..files.inputs.len() {
        let learnt = (options.version() == Version::Two).then_some(writer.schema());
        let known = options.schema.as_ref().or(learnt);
        let (sheet, labels) = survey(files, targets, place, options, known)?;
        writer.write_file(sheet, labels, false, scanner)?;
    }
    writer.finish(files, targets.unwrap_or(files), scanner)
}

/// Looks over one file, and the file of its labels.
fn survey<'a>(
    files: &'a Files,
    targets: Option<&'a Files>,
    place: usize,
    options: &Options,
    schema: Option<&Schema>,
) -> Result<(Sheet<'a>, Option<Sheet<'a>>)> {
    let (header, label_column) = (options.header, options.label_column.as_deref());
    let survey = |files: &'a Files, delimiters: &[u8], header_likely| {
        let hints = Hints { delimiters, header, header_likely, schema, label_column };
        let layout = Layout::detect(&files.inputs[place], options.version(), &hints)?;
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
