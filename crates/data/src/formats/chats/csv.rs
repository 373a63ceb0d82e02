//! Finds the header of a table of chats.

use minijinja::Value;

use super::layout::{EXPECTED, Layout};
use crate::formats::rows::csv::{DELIMITERS, Header, MOST_TITLE_LINES, expect_one_line};
use crate::formats::rows::json::RowVisitor;
use crate::io::{InputFile, LineReader, quoted};
use crate::{DataError, Result};

/// `None` unless `line` names a column of a known layout.
pub(super) fn parse_header(line: &str) -> Option<Header> {
    let mut headers = DELIMITERS.into_iter().map(|delimiter| Header::split(line, delimiter));
    headers.find(|header| header.names.iter().any(|name| Layout::is_key(name)))
}

/// Whether it names both a prompt and an answer, as no ordinary line of text does.
pub(super) fn is_unmistakable(header: &Header) -> bool {
    let has = |key: &str| header.names.iter().any(|name| name.eq_ignore_ascii_case(key));
    let has_answer = ["completion", "output", "response"].into_iter().any(has);
    has_answer && (has("prompt") || has("instruction"))
}

/// `is_tsv` says that a file of one column has no commas between cells.
pub(super) fn walk(input: &InputFile, is_tsv: bool, receive: &mut RowVisitor<Value>) -> Result<()> {
    let mut lines = LineReader::open(input)?;
    let Some(mut header) = find_header(&mut lines)? else { return Ok(()) };
    if is_tsv && header.names.len() == 1 {
        header.delimiter = b'\t';
    }
    header.walk(&mut lines, &mut |line, cells| {
        receive(line, cells.map(|cells| Value::from_pairs(header.names.iter().zip(cells))))
    })
}

/// `None` if the file has only blank lines.
fn find_header(lines: &mut LineReader) -> Result<Option<Header>> {
    let mut titles = Vec::new();
    while titles.len() <= MOST_TITLE_LINES && lines.advance()? {
        expect_one_line(lines)?;
        match parse_header(lines.text()) {
            // Further down, one such word is more likely a cell of a table that has other columns.
            Some(header) if titles.is_empty() || is_unmistakable(&header) => {
                return Ok(Some(header));
            }
            _ if lines.text().trim().is_empty() => {}
            _ => titles.push(quoted(lines.text())),
        }
    }
    titles.first().map_or(Ok(None), |first| {
        let problem = format!("its header is {first}, but must name the columns {EXPECTED}");
        Err(DataError::bad_file(lines.path, problem))
    })
}
