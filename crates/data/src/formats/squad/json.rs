//! Walks SQuAD's official JSON, a list of rows or JSON Lines, one paragraph at a time.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::error::Category;

use super::rows::{KEYS, Object, RowVisitor};
use crate::io::{InputFile, ParseState, TextBytes};
use crate::{DataError, Result};

/// The keys under which files nest their articles, paragraphs or rows.
const NESTING_KEYS: [&str; 2] = ["data", "paragraphs"];
const MOST_KEPT_KEYS: usize = 32;

/// Calls `receive` with each paragraph or flat row, with the line on which it starts.
pub(super) fn walk(input: &InputFile, receive: &mut RowVisitor) -> Result<()> {
    let (path, state) = (&input.path, ParseState::default());
    let text = TextBytes::open(input, &state, "SQuAD's layout")?;
    let mut parser = serde_json::Deserializer::from_reader(text);
    // `end` fails, and consumes nothing, while another value follows.
    while parser.end().is_err() {
        // Check first, or the walk would reset the byte count and continue after an error.
        state.failure.take().map_or(Ok(()), Err)?;
        state.own_bytes.set(0);
        let walked = Walk { receive: &mut *receive, state: &state }.deserialize(&mut parser);
        if let Some(error) = state.failure.take() {
            return Err(error);
        }
        walked.map_err(|cause| {
            let advice = match cause.classify() {
                Category::Eof => "The file is cut short: get a whole copy",
                Category::Syntax => {
                    "That is not valid JSON, which has no NaN, comments or single quotes. Give \
                     SQuAD's JSON, or JSON Lines with a question on each line"
                }
                _ => "Give SQuAD's JSON, or JSON Lines with a question on each line",
            };
            DataError::bad_file(path, format!("{cause}. {advice}"))
        })?;
    }
    Ok(())
}

struct Walk<'a> {
    receive: &'a mut dyn FnMut(u64, &Object) -> Result<()>,
    state: &'a ParseState,
}

impl Walk<'_> {
    fn inner(&mut self) -> Walk<'_> {
        Walk { receive: self.receive, state: self.state }
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let (state, outer_bytes) = (self.state, self.state.own_bytes.take());
        deserializer.deserialize_any(self).map(|()| state.own_bytes.set(outer_bytes))
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an article, a paragraph, a question or a list of them")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self.inner())?.is_some() {
            self.state.own_bytes.set(0);
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        let (line, mut object, mut nests) = (self.state.line.get(), Object::new(), false);
        while let Some(key) = entries.next_key::<String>()? {
            if NESTING_KEYS.contains(&key.as_str()) {
                entries.next_value_seed(self.inner())?;
                nests = true;
            } else if KEYS.contains(&key.as_str()) {
                object.insert(key, entries.next_value()?);
            } else {
                // The value of an unknown key is skipped. Its name is kept for error messages.
                entries.next_value::<IgnoredAny>()?;
                if object.len() < MOST_KEPT_KEYS {
                    object.insert(key, Value::Null);
                }
            }
        }
        // A row may have a column that happens to be called `data`.
        if nests && !object.contains_key("context") {
            return Ok(());
        }
        (self.receive)(line, &object).map_err(|error| de::Error::custom(self.state.fail(error)))
    }
}
