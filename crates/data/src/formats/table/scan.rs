//! Runs the steps of a table's scan.

use serde::{Deserialize, Serialize};

use super::builder::TableOptions;
use super::header::Hints;
use super::inference::infer_schema;
use super::layout::Layout;
use super::profile::FileProfile;
use super::rows::SPACES;
use super::schema::Schema;
use super::sniffer::DELIMITERS;
use super::values::CellReader;
use super::version::Version;
use super::writer::RowWriter;
use crate::formats::Scanner;
use crate::{Files, Result};

/// What a scan stores in addition to its records.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TableSummary {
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
    options: &TableOptions,
    scanner: &mut Scanner,
) -> Result<TableSummary> {
    let (file, labels) = profile(files, targets, 0, options, options.schema.as_ref())?;
    let reader = match &options.schema {
        Some(schema) => {
            let declared = options.categories.iter().filter_map(|name| schema.index_of(name));
            CellReader::new(schema.clone(), true, declared.collect())
        }
        None => {
            let (schema, declared) = infer_schema(&file, labels.as_ref(), options, scanner)?;
            CellReader::new(schema, false, declared)
        }
    };
    let mut writer = RowWriter::new(reader, options);
    writer.write_file(file, labels, true, scanner)?;
    for index in 1..files.inputs.len() {
        let learnt = (options.version() == Version::Two).then_some(writer.schema());
        let known = options.schema.as_ref().or(learnt);
        let (file, labels) = profile(files, targets, index, options, known)?;
        writer.write_file(file, labels, false, scanner)?;
    }
    writer.finish(files, targets.unwrap_or(files), scanner)
}

/// Profiles the file at `index`, and the file of its labels.
fn profile<'a>(
    files: &'a Files,
    targets: Option<&'a Files>,
    index: usize,
    options: &TableOptions,
    schema: Option<&Schema>,
) -> Result<(FileProfile<'a>, Option<FileProfile<'a>>)> {
    let (header, label_column) = (options.header, options.label_column.as_deref());
    let profile = |files: &'a Files, delimiters: &[u8], header_likely| {
        let hints = Hints { delimiters, header, header_likely, schema, label_column };
        let layout = Layout::detect(&files.inputs[index], options.version(), &hints)?;
        FileProfile::new(layout, options.decimal_comma)
    };
    let file = profile(files, &DELIMITERS, true)?;
    // A single label may hold a space, or a decimal comma if its table does.
    let in_label =
        |delimiter: &u8| *delimiter == SPACES || (*delimiter == b',' && file.decimal_comma);
    let delimiters: Vec<u8> = DELIMITERS.into_iter().filter(|it| !in_label(it)).collect();
    let labels = targets
        .map(|files| profile(files, &delimiters, file.layout.names.is_some()))
        .transpose()?;
    Ok((file, labels))
}
