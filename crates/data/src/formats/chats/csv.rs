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

pub(super) struct Header {
    delimiter: u8,
    /// Whether a space follows each delimiter, as people type it, and is no part of a cell.
    is_spaced: bool,
    names: Vec<String>,
}

impl Header {
    /// `None` unless `line` names a column of a known layout.
    pub fn parse(line: &str) -> Option<Self> {
        DELIMITERS.into_iter().find_map(|delimiter| {
            let cells = line.split(char::from(delimiter)).take(MOST_COLUMNS);
            let is_spaced = cells.clone().nth(1).is_some_and(|cell| cell.starts_with(' '));
            let names = Vec::from_iter(cells.map(|name| name.trim().trim_matches('"').to_owned()));
            let is_known = names.iter().any(|name| Layout::is_key(name));
            is_known.then_some(Self { delimiter, is_spaced, names })
        })
    }

    /// Whether it names both a prompt and an answer, as no ordinary line of text does.
    pub fn is_unmistakable(&self) -> bool {
        let has = |key: &str| self.names.iter().any(|name| name.eq_ignore_ascii_case(key));
        let has_answer = ["completion", "output", "response"].into_iter().any(has);
        has_answer && (has("prompt") || has("instruction"))
    }
}

/// `is_tsv` says that a file of one column has no commas between cells.
pub(super) fn walk(input: &InputFile, is_tsv: bool, receive: &mut RowVisitor) -> Result<()> {
    let mut lines = LineReader::open(input)?;
    let Some(mut header) = find_header(&mut lines)? else { return Ok(()) };
    if is_tsv && header.names.len() == 1 {
        header.delimiter = b'\t';
    }
    let (delimiter, names) = (header.delimiter, &header.names);
    let mut parser =
        ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(b'\n')).build();
    while lines.advance()? {
        if lines.text().trim().is_empty() {
            continue;
        }
        let (line, cells) = (lines.number, read_row(&mut lines, &mut parser, &header)?);
        // Spreadsheets leave empty rows and cells at the end, and joined files repeat the header.
        let used =
            cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1);
        if used == 0 || cells.iter().map(|cell| cell.trim()).eq(names) {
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
fn find_header(lines: &mut LineReader) -> Result<Option<Header>> {
    let mut titles = Vec::new();
    while titles.len() <= MOST_TITLE_LINES && lines.advance()? {
        if lines.text().contains('\r') {
            let problem = "some of its lines end in CR, and others in LF. Save it with LF or CR LF";
            return Err(DataError::bad_file(lines.path, problem));
        }
        match Header::parse(lines.text()) {
            // Further down, one such word is more likely a cell of a table that has other columns.
            Some(header) if titles.is_empty() || header.is_unmistakable() => {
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

/// The cells of the row that starts on the current line.
fn read_row(lines: &mut LineReader, parser: &mut Reader, header: &Header) -> Result<Vec<String>> {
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
                cells.push(checked(&raw, &cell, header.delimiter).ok_or_else(unclosed)?);
                if record_end {
                    return Ok(cells);
                } else if cells.len() >= MOST_COLUMNS {
                    return Err(refuse(&format!(
                        "has over {MOST_COLUMNS} cells. Check its line ends"
                    )));
                }
                (raw, cell) = Default::default();
                rest = rest.strip_prefix(b" ").filter(|_| header.is_spaced).unwrap_or(rest);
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
