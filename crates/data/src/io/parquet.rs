//! The rows of a Parquet file, each as a JSON object, so that readers treat them like JSON Lines.

use std::io::Read;
use std::path::Path;

use super::InputFile;
use crate::{DataError, Result};

const MAGIC: &[u8; 4] = b"PAR1";

type RowVisitor<'a> = dyn FnMut(u64, &str) -> Result<()> + 'a;

pub(crate) fn is_parquet(input: &InputFile) -> Result<bool> {
    let mut magic = [0; MAGIC.len()];
    Ok(input.open()?.read_exact(&mut magic).is_ok() && magic == *MAGIC)
}

#[cfg(not(feature = "parquet"))]
pub(crate) fn walk_parquet(path: &Path, _: &mut RowVisitor) -> Result<()> {
    let problem = "this is Parquet. Build with `--features parquet`, or export it as JSON Lines";
    Err(DataError::bad_file(path, problem))
}

/// Calls `receive` with each row, with its number from 1.
#[cfg(feature = "parquet")]
pub(crate) fn walk_parquet(path: &Path, receive: &mut RowVisitor) -> Result<()> {
    use ::parquet::errors::ParquetError;
    use ::parquet::file::reader::SerializedFileReader;

    let unreadable = |cause: &dyn std::fmt::Display| {
        let problem = format!(
            "cannot read this as Parquet: {cause}. Get a whole copy, uncompressed or in Snappy, \
             or export it as JSON Lines"
        );
        DataError::bad_file(path, problem)
    };
    let failed = |cause: ParquetError| unreadable(&cause);
    let file = std::fs::File::open(path).map_err(|cause| DataError::io("open", path, cause))?;
    // The row reader panics on some damaged files.
    let walked = crate::error::catch_panic(|| {
        let rows = SerializedFileReader::new(file).map_err(failed)?.into_iter();
        rows.zip(1..)
            .try_for_each(|(row, number)| receive(number, &json::object(&row.map_err(failed)?)))
    });
    walked.map_err(|error| match error {
        DataError::Panicked { message } => unreadable(&message),
        error => error,
    })
}

/// Writes text, because `serde_json`'s objects would not keep the order of the columns.
#[cfg(feature = "parquet")]
mod json {
    use ::parquet::record::{Field, Row};
    use serde_json::Value;

    pub fn object(row: &Row) -> String {
        let entry =
            |(name, field): (&String, _)| format!("{}:{}", Value::from(&**name), text(field));
        format!("{{{}}}", Vec::from_iter(row.get_column_iter().map(entry)).join(","))
    }

    fn text(field: &Field) -> String {
        let value: Value = match field {
            Field::Str(text) => text.as_str().into(),
            Field::Bool(flag) => (*flag).into(),
            Field::Byte(number) => (*number).into(),
            Field::Short(number) => (*number).into(),
            Field::Int(number) => (*number).into(),
            Field::Long(number) => (*number).into(),
            Field::UInt(number) => (*number).into(),
            Field::ULong(number) => (*number).into(),
            Field::Float(number) => (*number).into(),
            Field::Double(number) => (*number).into(),
            Field::Group(row) => return object(row),
            Field::ListInternal(list) => {
                return format!("[{}]", Vec::from_iter(list.elements().iter().map(text)).join(","));
            }
            _ => Value::Null,
        };
        value.to_string()
    }
}
