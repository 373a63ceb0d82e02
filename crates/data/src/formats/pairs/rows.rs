//! Reads the rows of a tab-separated file, and removes a spreadsheet's quoting.

use std::path::Path;

use crate::io::{InputFile, LineReader};
use crate::{DataError, Result};

/// The state of the parser within a quoted row.
#[derive(Clone, Copy, PartialEq)]
enum State {
    CellStart,
    Plain,
    Quoted,
    /// After a quotation mark in a quoted cell, which ends the cell unless a second one follows.
    AfterQuote,
}

pub(super) struct TsvReader<'a> {
    lines: LineReader<'a>,
    /// The row without its quoting; `None` in a raw file.
    unquoted: Option<String>,
    /// The line on which the row starts, from 1.
    pub number: u64,
}

impl<'a> TsvReader<'a> {
    pub fn open(input: &'a InputFile, is_quoted: bool) -> Result<Self> {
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
        let mut state = unquote(self.lines.text(), State::CellStart, row);
        while state == Some(State::Quoted)
            && row.len() <= self.lines.limit_bytes
            && self.lines.advance()?
        {
            row.push(' ');
            state = unquote(self.lines.text(), State::Quoted, row);
        }
        if state.is_none_or(|state| state == State::Quoted) {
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

/// Appends a line to `row`. Returns the final state, or `None` if text follows a closing quote.
fn unquote(line: &str, start: State, row: &mut String) -> Option<State> {
    line.chars().try_fold(start, |state, character| {
        let (next, kept) = match (state, character) {
            (State::Quoted, '"') => (State::AfterQuote, None),
            (State::Quoted, '\t') => (State::Quoted, Some(' ')),
            (State::Quoted, _) | (State::AfterQuote, '"') => (State::Quoted, Some(character)),
            (State::CellStart, '"') => (State::Quoted, None),
            (_, '\t') => (State::CellStart, Some('\t')),
            (State::CellStart | State::AfterQuote, _) if character.is_whitespace() => (state, None),
            (State::AfterQuote, _) => return None,
            (State::CellStart | State::Plain, _) => (State::Plain, Some(character)),
        };
        row.extend(kept);
        Some(next)
    })
}
