//! The rows of a file of sentences, as a raw file would have them.

use std::path::Path;

use crate::io::{Input, LineReader};
use crate::{DataError, Result};

/// Where in a quoted row a character stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    CellStart,
    Plain,
    Inside,
    /// After a mark inside a cell, which ends it unless another follows.
    AfterMark,
}

pub(super) struct Rows<'a> {
    lines: LineReader<'a>,
    /// The row without its quoting; `None` in a raw file.
    unquoted: Option<String>,
    /// The line on which the row starts, from 1.
    pub number: u64,
}

impl<'a> Rows<'a> {
    pub fn open(input: &'a Input, is_quoted: bool) -> Result<Self> {
        let lines = LineReader::open(input)?;
        Ok(Self { lines, unquoted: is_quoted.then(String::new), number: 0 })
    }

    /// Moves to the next row; `false` at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        if !self.lines.advance()? {
            return Ok(false);
        }
        self.number = self.lines.number;
        let Some(row) = &mut self.unquoted else { return Ok(true) };
        row.clear();
        let mut place = unquote(self.lines.text(), Place::CellStart, row);
        while place == Some(Place::Inside)
            && row.len() <= self.lines.limit_bytes
            && self.lines.advance()?
        {
            row.push(' ');
            place = unquote(self.lines.text(), Place::Inside, row);
        }
        if place.is_none_or(|place| place == Place::Inside) {
            let problem = format!(
                "line {} opens a quotation mark that is not closed at the end of a cell. \
                 Mend the line, or read all quotation marks as text: --quoted false",
                self.number
            );
            return Err(DataError::bad_file(self.path(), problem));
        }
        Ok(true)
    }

    pub fn path(&self) -> &'a Path {
        self.lines.path
    }

    /// The cells with tabs between them. A tab or a line break inside a quoted cell is a space.
    pub fn text(&self) -> &str {
        self.unquoted.as_deref().unwrap_or(self.lines.text())
    }
}

/// Adds a line to `row`, and gives the place at its end; `None` if text follows a closing mark.
fn unquote(line: &str, start: Place, row: &mut String) -> Option<Place> {
    line.chars().try_fold(start, |place, character| {
        let (next, kept) = match (place, character) {
            (Place::Inside, '"') => (Place::AfterMark, None),
            (Place::Inside, '\t') => (Place::Inside, Some(' ')),
            (Place::Inside, _) | (Place::AfterMark, '"') => (Place::Inside, Some(character)),
            (Place::CellStart, '"') => (Place::Inside, None),
            (_, '\t') => (Place::CellStart, Some('\t')),
            (Place::CellStart | Place::AfterMark, _) if character.is_whitespace() => (place, None),
            (Place::AfterMark, _) => return None,
            (Place::CellStart | Place::Plain, _) => (Place::Plain, Some(character)),
        };
        row.extend(kept);
        Some(next)
    })
}
