//! Walks a table with a header. Unlike a table of numbers, its cells keep their white space.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Terminator};
use minijinja::Value;

use super::json::RowVisitor;
use super::layout::{EXPECTED, Layout};
use crate::io::{InputFile, LineReader, quoted};
use crate::{DataError, Result};

const DELIMITERS: [u8; 4] = *b",\t;|";
/// A title and notes may come before the header.
const MOST_TITLE_LINES: usize = 10;
const MOST_COLUMNS: usize = 4096;

/// The delimiter and the names of the columns, if `line` is the header of a known layout.
pub(super) fn header(line: &str) -> Option<(u8, Vec<String>)> {
    DELIMITERS.into_iter().find_map(|delimiter| {
        let cells = line.split(char::from(delimiter)).take(MOST_COLUMNS);
        let names = Vec::from_iter(cells.map(|name| name.trim().trim_matches('"').to_owned()));
        names.iter().any(|name| Layout::is_key(name)).then_some((delimiter, names))
    })
}

/// `is_tsv` says that a file of one column has no commas between cells.
pub(super) fn walk(input: &InputFile, is_tsv: bool, receive: &mut RowVisitor) -> Result<()> {
    let mut lines = LineReader::open(input)?;
    let Some((delimiter, names)) = find_header(&mut lines)? else { return Ok(()) };
    let delimiter = if is_tsv && names.len() == 1 { b'\t' } else { delimiter };
    let mut parser =
        ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(b'\n')).build();
    while lines.advance()? {
        if lines.text().trim().is_empty() {
            continue;
        }
        let (line, cells) = (lines.number, read_row(&mut lines, &mut parser, delimiter)?);
        // Spreadsheets leave empty rows and cells at the end, and joined files repeat the header.
        let used =
            cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1);
        if used == 0 || cells.iter().map(|cell| cell.trim()).eq(&names) {
            continue;
        }
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let row = match used <= named && named <= cells.len() {
            true => Ok(Value::from_pairs(names.iter().zip(cells))),
            false => Err(format!(
                "found {} cells, but the header has {named}. A cell that holds {:?} needs quotation marks",
                cells.len(),
                char::from(delimiter)
            )),
        };
        receive(line, row)?;
    }
    Ok(())
}

/// `None` if the file has only blank lines.
fn find_header(lines: &mut LineReader) -> Result<Option<(u8, Vec<String>)>> {
    let mut titles = Vec::new();
    while titles.len() <= MOST_TITLE_LINES && lines.advance()? {
        match header(lines.text()) {
            // Further down, one such word is more likely a cell of a table that has other columns.
            Some((_, names)) if titles.is_empty() || is_full_header(&names) => {
                return Ok(header(lines.text()));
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

/// Whether the names include those of both a prompt and an answer.
pub(super) fn is_full_header(names: &[String]) -> bool {
    let has = |key: &str| names.iter().any(|name| name.eq_ignore_ascii_case(key));
    let has_answer = ["completion", "output", "response"].into_iter().any(has);
    has_answer && (has("prompt") || has("instruction"))
}

/// The cells of the row that starts on the current line.
fn read_row(lines: &mut LineReader, parser: &mut Reader, delimiter: u8) -> Result<Vec<String>> {
    let (path, first_line) = (lines.path, lines.number);
    let refuse = |problem: &str| DataError::bad_file(path, format!("line {first_line} {problem}"));
    let unclosed = || refuse("opens a quotation mark that is not closed. Close it, or remove it");
    let (mut cells, mut raw, mut cell, mut row_bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
    loop {
        let line = [lines.text().as_bytes(), b"\n"].concat();
        let (mut rest, mut output) = (&line[..], vec![0; line.len()]);
        while !rest.is_empty() {
            let (result, read, written) = parser.read_field(rest, &mut output);
            raw.extend_from_slice(&rest[..read]);
            cell.extend_from_slice(&output[..written]);
            rest = &rest[read..];
            if let ReadFieldResult::Field { record_end } = result {
                raw.pop();
                cells.push(checked(&raw, &cell, delimiter).ok_or_else(unclosed)?);
                if record_end {
                    return Ok(cells);
                } else if cells.len() >= MOST_COLUMNS {
                    return Err(refuse(&format!(
                        "has over {MOST_COLUMNS} cells. Check its line ends"
                    )));
                }
                (raw, cell) = Default::default();
            }
        }
        row_bytes += line.len();
        if row_bytes > lines.limit_bytes || !lines.advance()? {
            return Err(unclosed());
        }
    }
}

/// A cell's text. The parser drops a stray quotation mark, and joins rows up to the next one.
fn checked(raw: &[u8], parsed: &[u8], delimiter: u8) -> Option<String> {
    let [raw, parsed] = [raw, parsed].map(String::from_utf8_lossy);
    let is_enclosed = |text: &str| raw.trim_end() == format!("\"{}\"", text.replace('"', "\"\""));
    if !raw.starts_with('"') || is_enclosed(&parsed) || is_enclosed(parsed.trim_end()) {
        return Some(parsed.into());
    }
    // Text that only starts with a quotation, as in a TSV file.
    (!raw.contains(['\n', char::from(delimiter)])).then(|| raw.into())
}
