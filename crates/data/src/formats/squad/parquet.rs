//! The flat rows of the hub's Parquet files.

use std::fs::File;
use std::path::Path;

use parquet::errors::ParquetError;
use parquet::file::reader::SerializedFileReader;
use parquet::record::{Field, Row};
use serde_json::Value;

use super::rows::{Object, RowVisitor};
use crate::error::catch_panic;
use crate::{DataError, Result};

/// Calls `receive` with each row, with its number from 1.
pub(super) fn walk(path: &Path, receive: &mut RowVisitor) -> Result<()> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        let problem = format!(
            "cannot read this as Parquet: {cause}. Get a whole copy, uncompressed or in Snappy, \
             or export it as JSON Lines"
        );
        DataError::bad_file(path, problem)
    };
    let failed = |cause: ParquetError| unreadable(&cause);
    let file = File::open(path).map_err(|cause| DataError::io("open", path, cause))?;
    // The row reader panics on some damaged files.
    let walked = catch_panic(|| {
        let rows = SerializedFileReader::new(file).map_err(failed)?.into_iter();
        rows.zip(1..).try_for_each(|(row, number)| receive(number, &object(&row.map_err(failed)?)))
    });
    walked.map_err(|error| match error {
        DataError::Panicked { message } => unreadable(&message),
        error => error,
    })
}

fn object(row: &Row) -> Object {
    row.get_column_iter().map(|(name, field)| (name.clone(), value(field))).collect()
}

fn value(field: &Field) -> Value {
    match field {
        Field::Str(text) => text.as_str().into(),
        Field::Bool(flag) => (*flag).into(),
        Field::Short(number) => (*number).into(),
        Field::Int(number) => (*number).into(),
        Field::Long(number) => (*number).into(),
        Field::UInt(number) => (*number).into(),
        Field::ULong(number) => (*number).into(),
        Field::Double(number) => (*number).into(),
        Field::Group(row) => object(row).into(),
        Field::ListInternal(list) => list.elements().iter().map(value).collect(),
        _ => Value::Null,
    }
}
