//! A word and its tag on each line, and a blank line after each text.

use super::entity::{Entity, Tag, TaggedText};
use super::options::Options;
use crate::formats::rows::json::RowVisitor;
use crate::io::{InputFile, LineReader, quoted};
use crate::{DataError, Result};

const DOCUMENT_START: &str = "-DOCSTART-";
/// What a header calls the tags.
const TAG_HEADINGS: [&str; 6] = ["tag", "tags", "label", "labels", "ner", "ner_tags"];
/// What a header calls the words.
const WORD_HEADINGS: [&str; 6] = ["word", "words", "token", "tokens", "form", "text"];

/// Calls `receive` with each text. One bad line makes its whole text a bad row.
pub(super) fn walk(
    input: &InputFile,
    options: &Options,
    receive: &mut RowVisitor<TaggedText>,
) -> Result<()> {
    let (mut lines, mut layout) = (LineReader::open(input)?, Layout::new(options)?);
    let (mut text, mut is_first) = (Unfinished::default(), true);
    loop {
        let has_line = lines.advance()?;
        let line = if has_line { lines.text() } else { "" };
        if line.trim().is_empty() || line.trim_start().starts_with(DOCUMENT_START) {
            if text.bytes > 0 {
                if std::mem::take(&mut is_first) && layout.takes_numbers_for(&text.words) {
                    let problem = "its first column counts the words or the texts. Say which column \
                                   holds the words, as in --text-column 2";
                    return Err(DataError::bad_file(lines.path, problem));
                }
                std::mem::take(&mut text).finish(receive)?;
            }
            match has_line {
                true => continue,
                false => return Ok(()),
            }
        }
        let cells = cells(line);
        if text.bytes == 0 && layout.is_comment_or_header(line, &cells) {
            layout
                .follow_header(line, &cells)
                .map_err(|own| DataError::bad_file(lines.path, own))?;
            continue;
        }
        text.add(lines.number, line.len(), layout.read(&cells, lines.number));
        if text.bytes > lines.limit_bytes {
            text.fault.take().map_or(Ok(()), |(line, problem)| receive(line, Err(problem)))?;
            let (first, limit) = (text.first_line, lines.limit_bytes);
            let problem = format!(
                "the text from line {first} on is longer than the limit of {limit} bytes. Put a \
                 blank line after each sentence or document"
            );
            return Err(DataError::bad_file(lines.path, problem));
        }
    }
}

/// Only tabs and ASCII spaces separate: a word may be another kind of space.
fn cells(line: &str) -> Vec<&str> {
    let line = line.trim_ascii_end();
    let cells = line.split(if line.trim_ascii().contains('\t') || line.starts_with(" \t") {
        '\t'
    } else {
        ' '
    });
    let trimmed = cells.map(|cell| if cell == " " { cell } else { cell.trim_ascii() });
    trimmed.filter(|cell| !cell.is_empty()).collect()
}

fn unquoted(cell: &str) -> Option<&str> {
    cell.strip_prefix('"')?.strip_suffix('"')
}

struct Layout<'a> {
    options: &'a Options,
    /// From 0. By default they are the first and the last.
    word_column: Option<usize>,
    tag_column: Option<usize>,
    /// The number of columns, and the first good line, which had so many.
    width: Option<(usize, u64)>,
}

impl<'a> Layout<'a> {
    fn new(options: &'a Options) -> Result<Self> {
        let index = |flag, given: &Option<String>| {
            let Some(given) = given else { return Ok(None) };
            let index =
                given.parse::<u16>().ok().and_then(|number| usize::from(number).checked_sub(1));
            index.map(Some).ok_or_else(|| {
                let problem =
                    format!("CoNLL's columns have numbers from 1, and not {}", quoted(given));
                DataError::bad_option(flag, problem)
            })
        };
        let word_column = index("--text-column", &options.text_column)?;
        let tag_column = index("--label-column", &options.label_column)?;
        Ok(Self { options, word_column, tag_column, width: None })
    }

    fn takes_numbers_for(&self, words: &[String]) -> bool {
        let counts = words.iter().all(|word| word.parse::<u64>().is_ok());
        let has_more = self.width.is_some_and(|(width, _)| width > 2);
        self.word_column.is_none() && has_more && words.len() > 1 && counts
    }

    /// A line that starts with `#` is a word if it has a tag, or a word's tabs.
    fn is_comment_or_header(&self, line: &str, cells: &[&str]) -> bool {
        let tag = self.tag_cell(cells).unwrap_or_default();
        let has_width = self.width.map(|(width, _)| width == cells.len());
        let is_word = match line.as_bytes() {
            [b'#', b' ', ..] if line.contains(" = ") => false,
            [b'#', b' ', ..] => has_width != Some(false) && self.options.tag(tag).is_ok(),
            [b'#', b'\t', ..] => has_width.unwrap_or_else(|| self.options.tag(tag).is_ok()),
            _ => self.width.is_some() || !TAG_HEADINGS.contains(&&*tag.to_lowercase()),
        };
        !is_word
    }

    /// Takes the words' column from a header, unless the user has chosen one.
    fn follow_header(&mut self, line: &str, cells: &[&str]) -> Result<(), String> {
        let is_among = |cell: &str, names: &[&str]| names.contains(&&*cell.to_lowercase());
        let is_header = self.tag_cell(cells).is_some_and(|cell| is_among(cell, &TAG_HEADINGS));
        if !is_header
            || line.starts_with("# ")
            || self.width.is_some()
            || self.word_column.is_some()
        {
            return Ok(());
        }
        // pandas gives its index a column without a name.
        let unnamed = usize::from(line.starts_with('\t'));
        let found = WORD_HEADINGS
            .iter()
            .find_map(|name| cells.iter().position(|cell| is_among(cell, &[name])));
        match found {
            Some(index) => self.word_column = Some(unnamed + index),
            None if unnamed + cells.len() > 2 => {
                return Err(format!(
                    "its header, {}, does not say which column holds the words. Give its number, \
                     as in --text-column 2",
                    quoted(&cells.join(" "))
                ));
            }
            None => {}
        }
        Ok(())
    }

    fn tag_cell<'b>(&self, cells: &[&'b str]) -> Option<&'b str> {
        self.tag_column.map_or(cells.last(), |column| cells.get(column)).copied()
    }

    fn read(&mut self, cells: &[&str], line: u64) -> Result<(String, Tag), String> {
        let (found, word) = (cells.len(), self.word_column.unwrap_or(0));
        if let Some((width, first)) = self.width.filter(|&(width, _)| width != found) {
            let columns = if found == 1 { "column" } else { "columns" };
            return Err(format!("found {found} {columns}, but line {first} has {width}"));
        }
        let tag = self.tag_column.unwrap_or(found.saturating_sub(1).max(word + 1));
        let (Some(word), Some(tag)) = (cells.get(word), cells.get(tag)) else {
            return Err(format!(
                "expected a word in column {} and a tag in column {}, with tabs or spaces between \
                 them, and found {}",
                word + 1,
                tag + 1,
                quoted(&cells.join(" "))
            ));
        };
        // A word may have quotes of its own, but a tag has only a spreadsheet's.
        let (word, tag) = match unquoted(tag) {
            Some(tag) => {
                (unquoted(word).map_or(word.to_string(), |own| own.replace("\"\"", "\"")), tag)
            }
            None => (word.to_string(), *tag),
        };
        let advice = match (self.width, self.tag_column) {
            (None, None) => ". If the tags are not last, give --text-column and --label-column",
            _ => "",
        };
        let tag = self.options.tag(tag).map_err(|problem| problem + advice)?;
        self.width.get_or_insert((found, line));
        Ok((word, tag))
    }
}

#[derive(Default)]
struct Unfinished {
    first_line: u64,
    bytes: usize,
    words: Vec<String>,
    tags: Vec<Tag>,
    fault: Option<(u64, String)>,
}

impl Unfinished {
    fn add(&mut self, line: u64, bytes: usize, read: Result<(String, Tag), String>) {
        if self.bytes == 0 {
            self.first_line = line;
        }
        self.bytes += bytes;
        match read {
            Ok((word, tag)) => {
                self.words.push(word);
                self.tags.push(tag);
            }
            Err(problem) => self.fault = self.fault.take().or(Some((line, problem))),
        }
    }

    fn finish(self, receive: &mut RowVisitor<TaggedText>) -> Result<()> {
        let text = TaggedText { entities: Entity::decode(&self.tags), words: self.words };
        match self.fault {
            Some((line, problem)) => receive(line, Err(problem)),
            None => receive(self.first_line, Ok(text)),
        }
    }
}
