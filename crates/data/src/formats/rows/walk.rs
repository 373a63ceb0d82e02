//! Gives the rows of any kind of file.

use serde_json::Value;

use super::csv::{DELIMITERS, Header, MOST_TITLE_LINES, expect_one_line};
use super::json::{self, RowVisitor};
use super::{Row, RowKind};
use crate::io::{InputFile, LineReader, walk_parquet};
use crate::{Files, Result};

/// How a reader recognises a table's header.
#[derive(Clone, Copy)]
pub(crate) struct Columns<'a> {
    /// The names that the reader looks for, in any case.
    pub known: &'a [&'a str],
    /// Whether a first line with none of them is a row. The columns are then named from `1`.
    pub may_lack_header: bool,
}

impl Columns<'_> {
    fn known_in(&self, header: &Header) -> usize {
        let is_known = |name: &&String| self.known.iter().any(|own| own.eq_ignore_ascii_case(name));
        header.names.iter().filter(is_known).count()
    }

    /// `line` split by the delimiter that gives most known names, and then most columns.
    fn header(&self, line: &str, is_tsv: bool) -> Header {
        let usual = if is_tsv { b'\t' } else { b',' };
        let headers = DELIMITERS.map(|delimiter| Header::split(line, delimiter));
        let rank = |header: &Header| {
            // A row's text has other marks, so without a known name the file's ending comes first.
            let is_usual = header.delimiter == usual;
            let is_split = header.names.len() > 1;
            let is_tab = header.delimiter == b'\t';
            (
                self.known_in(header),
                is_split && is_tab,
                is_split && is_usual,
                header.names.len(),
                is_usual,
            )
        };
        headers.into_iter().max_by_key(rank).unwrap_or_else(|| Header::split(line, usual))
    }

    /// The number of the header's line: the first, unless a title comes before it.
    fn header_line(&self, input: &InputFile, is_tsv: bool) -> Result<Option<u64>> {
        let (mut lines, mut first, mut titles) = (LineReader::open(input)?, None, 0);
        while titles <= MOST_TITLE_LINES && lines.advance()? {
            if lines.text().trim().is_empty() {
                continue;
            }
            // Further down, one such word is more likely a cell.
            let needed = if first.is_none() { 1 } else { 2 };
            if self.known_in(&self.header(lines.text(), is_tsv)) >= needed {
                return Ok(Some(lines.number));
            }
            (first, titles) = (first.or(Some(lines.number)), titles + 1);
        }
        Ok(first)
    }

    fn walk_table(
        &self,
        input: &InputFile,
        is_tsv: bool,
        receive: &mut RowVisitor<Row>,
    ) -> Result<()> {
        let Some(first) = self.header_line(input, is_tsv)? else { return Ok(()) };
        let mut lines = LineReader::open(input)?;
        while lines.number < first && lines.advance()? {}
        expect_one_line(&lines)?;
        let mut header = self.header(lines.text(), is_tsv);
        header.has_bare_quotes = header.delimiter == b'\t';
        let row = |header: &Header, cells: Vec<String>| {
            Row(header.names.iter().cloned().zip(cells.into_iter().map(Value::from)).collect())
        };
        if self.may_lack_header && self.known_in(&header) == 0 {
            header.is_spaced = false;
            let cells = header.read_current(&mut lines)?;
            header.names = (1..=cells.len()).map(|number| number.to_string()).collect();
            receive(first, Ok(row(&header, cells)))?;
        }
        header
            .walk(&mut lines, &mut |line, cells| receive(line, cells.map(|own| row(&header, own))))
    }
}

impl RowKind {
    pub fn of_each(files: &Files, columns: &Columns) -> Result<Vec<Self>> {
        files.inputs.iter().map(|input| Self::of(input, columns)).collect()
    }

    pub fn of(input: &InputFile, columns: &Columns) -> Result<Self> {
        Self::detect(input, |line| columns.known_in(&columns.header(line, false)) >= 2)
    }

    /// Calls `receive` with each row, or with what is wrong with it. A line of plain text is a row
    /// with the one column `text`.
    pub fn walk(
        self,
        input: &InputFile,
        columns: &Columns,
        receive: &mut RowVisitor<Row>,
    ) -> Result<()> {
        match self {
            Self::JsonLines => json::walk_lines(input, receive),
            Self::Json => json::walk_stream(input, receive),
            Self::Table { is_tsv } => columns.walk_table(input, is_tsv, receive),
            Self::Parquet => {
                walk_parquet(&input.path, &mut |number, row| receive(number, json::parse(row)))
            }
            Self::PlainText => {
                let mut lines = LineReader::open(input)?;
                while lines.advance()? {
                    if !lines.text().trim().is_empty() {
                        receive(lines.number, Ok(Row(vec![("text".into(), lines.text().into())])))?;
                    }
                }
                Ok(())
            }
        }
    }
}
