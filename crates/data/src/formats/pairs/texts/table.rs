//! The rows of a file of pairs, whatever its format.

use serde_json::Value;

use super::layout::KNOWN;
use crate::formats::pairs::quoting::is_quoted;
use crate::formats::pairs::rows::TsvReader;
use crate::formats::rows::{Columns, Row, RowKind};
use crate::io::InputFile;
use crate::{Files, Result};

/// A row, or what is wrong with it.
pub(super) type Parsed = Result<Row, String>;

fn with_columns<T>(work: impl FnOnce(&Columns<'_>) -> T) -> T {
    work(&Columns { known: &KNOWN.concat(), may_lack_header: true })
}

pub(super) fn kinds(files: &Files) -> Result<Vec<RowKind>> {
    with_columns(|columns| RowKind::of_each(files, columns))
}

/// The columns of a row that came without a header are called `1`, `2` and so on.
pub(super) fn walk(
    input: &InputFile,
    kind: RowKind,
    receive: &mut dyn FnMut(u64, Parsed) -> Result<()>,
) -> Result<()> {
    if !matches!(kind, RowKind::Table { is_tsv: true } | RowKind::PlainText) {
        return with_columns(|columns| kind.walk(input, columns, receive));
    }
    // In most such files a quotation mark is text, which a CSV parser would take for quoting.
    if is_quoted(input, true)? {
        let table = RowKind::Table { is_tsv: true };
        return with_columns(|columns| table.walk(input, columns, receive));
    }
    let mut rows = TsvReader::open(input, false)?;
    while rows.advance()? {
        // Blank cells at the end are dropped, but the last text keeps its white space.
        let (text, used) = (rows.text(), rows.text().trim_end().len());
        let text = text[used..].find('\t').map_or(text, |end| &text[..used + end]);
        if used > 0 {
            let cell = |(number, cell): (usize, &str)| (number.to_string(), Value::from(cell));
            receive(rows.number, Ok(Row((1..).zip(text.split('\t')).map(cell).collect())))?;
        }
    }
    Ok(())
}
