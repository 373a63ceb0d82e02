//! Walks JSON Lines, a JSON array, or objects that each take several lines.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor,
};

use crate::io::{InputFile, LineReader, ParseState, TextBytes};
use crate::{DataError, Result};

/// Receives a row, or what is wrong with it, and the line on which it starts.
pub(crate) type RowVisitor<'a, R> = dyn FnMut(u64, Result<R, String>) -> Result<()> + 'a;

/// Parses each line by itself, so that a bad one can be skipped.
pub(crate) fn walk_lines<R: DeserializeOwned>(
    input: &InputFile,
    receive: &mut RowVisitor<R>,
) -> Result<()> {
    let mut lines = LineReader::open(input)?;
    while lines.advance()? {
        if !lines.text().trim().is_empty() {
            receive(lines.number, parse(lines.text()))?;
        }
    }
    Ok(())
}

pub(crate) fn parse<R: DeserializeOwned>(row: &str) -> Result<R, String> {
    serde_json::from_str(row).map_err(|cause| {
        let cause = cause.to_string().replace(" at line 1 column ", " at column ");
        format!("this is not valid JSON ({cause})")
    })
}

pub(crate) fn walk_stream<R: DeserializeOwned>(
    input: &InputFile,
    receive: &mut RowVisitor<R>,
) -> Result<()> {
    let state = ParseState::default();
    let mut parser =
        serde_json::Deserializer::from_reader(TextBytes::open(input, &state, "a list of rows")?);
    // `end` fails, and consumes nothing, while another value follows.
    while parser.end().is_err() {
        state.failure.take().map_or(Ok(()), Err)?;
        let walked = parser.deserialize_any(Rows { receive: &mut *receive, state: &state });
        state.failure.take().map_or(Ok(()), Err)?;
        walked.map_err(|cause| {
            let advice = match cause.is_eof() {
                true => "The file is cut short: get a whole copy",
                false => "Give valid JSON: an array of rows, or one row on each line",
            };
            DataError::bad_file(&input.path, format!("{cause}. {advice}"))
        })?;
    }
    Ok(())
}

/// As a visitor it reads a list of rows, or one row. As a seed it reads one row of a list.
struct Rows<'a, R> {
    receive: &'a mut dyn FnMut(u64, Result<R, String>) -> Result<()>,
    state: &'a ParseState,
}

impl<'de, R: DeserializeOwned> DeserializeSeed<'de> for Rows<'_, R> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let (line, row) = (self.state.line.get(), R::deserialize(deserializer)?);
        self.state.own_bytes.set(0);
        (self.receive)(line, Ok(row)).map_err(|error| de::Error::custom(self.state.fail(error)))
    }
}

impl<'de, R: DeserializeOwned> Visitor<'de> for Rows<'_, R> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a row or a list of rows")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<(), A::Error> {
        while rows.next_element_seed(Rows { receive: self.receive, state: self.state })?.is_some() {
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<(), A::Error> {
        self.deserialize(MapAccessDeserializer::new(entries))
    }
}
