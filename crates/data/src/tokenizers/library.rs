//! Calls into the `tokenizers` library, which trusts a `tokenizer.json` more than it should.

use serde_json::Value;
use tokenizers::{Result, Tokenizer};

use crate::DataError;
use crate::error::catch_panic;
use crate::io::quoted;

/// The library, and then an embedding, take memory for every id up to the largest.
const MOST_UNUSED_IDS: u64 = 1_000_000;

/// The definition as text, unless it would take memory without bound.
pub(crate) fn checked_text(definition: &Value) -> Result<String> {
    if let Some(ids) = definition["model"]["vocab"].as_object() {
        let (count, largest) = (ids.len(), ids.values().filter_map(Value::as_u64).max());
        if let Some(id) = largest.filter(|&id| id >= count as u64 + MOST_UNUSED_IDS) {
            let problem = format!(
                "it has the id {id} among {count} tokens, and at most {MOST_UNUSED_IDS} ids may be unused"
            );
            return Err(problem.into());
        }
    }
    Ok(definition.to_string())
}

/// The tokenizer that such a text defines.
pub(crate) fn from_text(text: String) -> Result<Tokenizer> {
    // The place that it names is in this text, and not in the user's file.
    guarded(|| Tokenizer::from_bytes(text)).map_err(|cause| {
        let cause = cause.to_string();
        cause.rsplit_once(" at line 1 column ").map_or(&*cause, |(cause, _)| cause).into()
    })
}

/// Turns a panic into an error. The library panics where a definition's parts do not agree.
pub(crate) fn guarded<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(|| Ok(call())).unwrap_or_else(|error| match error {
        DataError::Panicked { message } => {
            Err(format!("its parts do not agree ({message})").into())
        }
        error => Err(error.into()),
    })
}

pub(crate) fn unencodable(text: &str, cause: &tokenizers::Error) -> DataError {
    DataError::bad_option("tokenizer", format!("cannot encode {}: {cause}", quoted(text)))
}
