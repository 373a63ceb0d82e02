//! One row's values, by the names of their columns.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;

use crate::io::quoted;

const LISTED_NAMES: usize = 12;

/// The columns in the file's order. A table's cells are strings.
#[derive(Clone, Debug)]
pub(crate) struct Row(pub Vec<(String, Value)>);

impl Row {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    /// The column of this name or, if there is none, of this name in another case.
    pub fn get(&self, name: &str) -> Option<&Value> {
        let exact = self.0.iter().find(|(own, _)| own == name);
        let found = exact.or_else(|| self.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)));
        found.map(|(_, value)| value)
    }

    /// As [`get`](Self::get), for a column that the row must have once.
    pub fn value(&self, name: &str) -> Result<&Value, String> {
        if self.names().filter(|own| *own == name).count() > 1 {
            return Err(format!("two columns are named {}", quoted(name)));
        }
        self.get(name)
            .ok_or_else(|| format!("the row has no {}, only {}", quoted(name), self.listed_names()))
    }

    /// A column's text as it is, since a tokenizer may read white space. It is never blank.
    pub fn text(&self, name: &str) -> Result<String, String> {
        match self.value(name)? {
            Value::String(text) if !text.trim().is_empty() => Ok(text.clone()),
            Value::Number(number) => Ok(number.to_string()),
            Value::String(_) | Value::Null => Err(format!("the text in {} is empty", quoted(name))),
            other => {
                Err(format!("{} holds {}, and no text", quoted(name), quoted(&other.to_string())))
            }
        }
    }

    /// The columns, for a message.
    pub fn listed_names(&self) -> String {
        let more = if self.0.len() > LISTED_NAMES { " and more" } else { "" };
        Vec::from_iter(self.names().take(LISTED_NAMES).map(quoted)).join(", ") + more
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Row {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object with named columns")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
