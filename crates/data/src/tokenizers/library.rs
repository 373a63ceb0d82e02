//! Calls into the `tokenizers` library, with the checks of a `tokenizer.json` that it omits.

use serde_json::Value;
use tokenizers::{Result, Tokenizer};

use crate::DataError;
use crate::error::catch_panic;
use crate::io::quoted;

/// The library, and then an embedding, take memory for every id up to the largest.
const MOST_UNUSED_IDS: u64 = 1_000_000;

/// The memory that the library's patterns and the text being encoded take.
pub(super) const LIBRARY_BYTES: usize = 2 << 20;

/// Builds the tokenizer that a `tokenizer.json` defines.
pub(super) fn build(definition: Value) -> Result<Tokenizer> {
    if let Some(ids) = definition["model"]["vocab"].as_object() {
        check_ids(ids.len(), ids.values().filter_map(Value::as_u64).max())?;
    }
    // The library parses the text into its own tree. Two at once would be a small run's peak.
    let text = definition.to_string();
    drop(definition);
    guarded(|| Tokenizer::from_bytes(text)).map_err(|cause| {
        // The position in the message is in `text`, not in the user's file.
        let cause = cause.to_string();
        cause.rsplit_once(" at line 1 column ").map_or(&*cause, |(cause, _)| cause).into()
    })
}

/// Refuses a vocabulary of `count` tokens whose `largest` id is far beyond them.
pub(super) fn check_ids(count: usize, largest: Option<u64>) -> Result<()> {
    match largest.filter(|&id| id >= count as u64 + MOST_UNUSED_IDS) {
        Some(id) => Err(format!(
            "it has the id {id} among {count} tokens, and at most {MOST_UNUSED_IDS} ids may be unused"
        )
        .into()),
        None => Ok(()),
    }
}

/// One more than the largest id.
pub(super) fn id_count(tokenizer: &Tokenizer) -> usize {
    tokenizer.get_vocab(true).into_values().max().map_or(0, |id| id as usize + 1)
}

/// Turns a panic into an error. The library panics where a definition's parts do not agree.
pub(super) fn guarded<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(|| Ok(call())).unwrap_or_else(|error| match error {
        DataError::Panicked { message } => {
            Err(format!("its parts do not agree ({message})").into())
        }
        error => Err(error.into()),
    })
}

pub(super) fn encode_error(text: &str, cause: &tokenizers::Error) -> DataError {
    DataError::bad_option("tokenizer", format!("cannot encode {}: {cause}", quoted(text)))
}
