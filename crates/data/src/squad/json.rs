//! Walks SQuAD's official JSON, a list of rows or JSON Lines, one paragraph at a time.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::io::{self, Read};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::rows::Object;
use crate::input::LineReader;
use crate::{DataError, Result};

/// The keys under which files nest their articles, paragraphs or rows.
const NESTING_KEYS: [&str; 2] = ["data", "paragraphs"];

/// Shows `receive` each paragraph or flat row, with the line on which it starts.
pub(super) fn walk(
    lines: &mut LineReader,
    receive: &mut dyn FnMut(u64, &Object) -> Result<()>,
) -> Result<()> {
    let (path, shared) = (lines.path(), Shared::default());
    let text = Text { lines, position: None, shared: &shared };
    let mut parser = serde_json::Deserializer::from_reader(text);
    // `end` fails, and consumes nothing, while another value follows.
    while parser.end().is_err() {
        let walked = Walk { receive: &mut *receive, shared: &shared }.deserialize(&mut parser);
        if let Some(error) = shared.failure.take() {
            return Err(error);
        }
        walked.map_err(|cause| {
            let advice = match cause.is_eof() {
                true => "The file is cut short: get a whole copy",
                false => "Give SQuAD's JSON, or JSON Lines with a question on each line",
            };
            DataError::bad_file(path, format!("{cause}. {advice}"))
        })?;
    }
    Ok(())
}

/// What the parser has no way to pass between the text and the walk.
#[derive(Default)]
struct Shared {
    line: Cell<u64>,
    failure: RefCell<Option<DataError>>,
}

impl Shared {
    fn keep(&self, error: DataError) -> &'static str {
        self.failure.borrow_mut().get_or_insert(error);
        "stopped"
    }
}

/// The decoded lines as bytes again. The official files are one line of many megabytes.
struct Text<'a, 'p> {
    lines: &'a mut LineReader<'p>,
    /// How much of the current piece has been read, until all of it has.
    position: Option<usize>,
    shared: &'a Shared,
}

impl Read for Text<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let Some(position) = self.position else {
                let advanced = self.lines.advance_in_pieces();
                if !advanced.map_err(|error| io::Error::other(self.shared.keep(error)))? {
                    return Ok(0);
                }
                self.shared.line.set(self.lines.number());
                self.position = Some(0);
                continue;
            };
            let mut rest = &self.lines.text().as_bytes()[position..];
            if !rest.is_empty() {
                let count = rest.read(buffer)?;
                self.position = Some(position + count);
                return Ok(count);
            }
            self.position = None;
            if self.lines.ends_line() {
                return b"\n".as_slice().read(buffer);
            }
        }
    }
}

struct Walk<'a> {
    receive: &'a mut dyn FnMut(u64, &Object) -> Result<()>,
    shared: &'a Shared,
}

impl Walk<'_> {
    fn inner(&mut self) -> Walk<'_> {
        Walk { receive: self.receive, shared: self.shared }
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an article, a paragraph, a question or a list of them")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self.inner())?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        let (line, mut object, mut nests) = (self.shared.line.get(), Object::new(), false);
        while let Some(key) = entries.next_key::<String>()? {
            if NESTING_KEYS.contains(&key.as_str()) {
                entries.next_value_seed(self.inner())?;
                nests = true;
            } else {
                object.insert(key, entries.next_value()?);
            }
        }
        if nests {
            return Ok(());
        }
        (self.receive)(line, &object).map_err(|error| de::Error::custom(self.shared.keep(error)))
    }
}
