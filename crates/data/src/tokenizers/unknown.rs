//! Detects text that is mostly out of vocabulary.

use crate::io::quoted;
use crate::{DataError, Result};

/// Fails if more than half of `all` the `units`, such as "words", are unknown. A model would
/// otherwise be scored on the unknown token, or answer a text that it cannot read.
pub(crate) fn check_known(unknown: u64, all: u64, units: &str) -> Result<(), String> {
    if unknown <= all / 2 {
        return Ok(());
    }
    Err(format!(
        "{unknown} of its {all} {units} are not in the model's vocabulary. \
         Give text like that which the vocabulary was learnt from, or train a new model on this"
    ))
}

/// [`check_known`] for one text and its ids.
pub(super) fn check_text(text: &str, ids: &[u32], unknown_id: u32, units: &str) -> Result<()> {
    let checked = UnknownCounts::default().add(ids, Some(unknown_id)).check(units);
    checked.map_err(|problem| DataError::bad_option("text", format!("{}: {problem}", quoted(text))))
}

/// Counts the unknown tokens in encoded sentences.
#[derive(Default)]
pub(crate) struct UnknownCounts {
    unknown: u64,
    all: u64,
    /// The sentences that have an unknown token.
    sentences: usize,
}

impl UnknownCounts {
    pub fn add(&mut self, ids: &[u32], unknown_id: Option<u32>) -> &Self {
        let unknown = ids.iter().filter(|&&id| Some(id) == unknown_id).count();
        self.unknown += unknown as u64;
        self.all += ids.len() as u64;
        self.sentences += usize::from(unknown > 0);
        self
    }

    pub fn check(&self, units: &str) -> Result<(), String> {
        check_known(self.unknown, self.all, units)
    }

    /// A warning about all of `counts` together, worded to follow a file's name.
    pub fn warning(counts: &[Self]) -> Option<String> {
        let count: usize = counts.iter().map(|counts| counts.sentences).sum();
        let warning = "has characters that the tokenizer lacks; sentences with its unknown token";
        (count > 0).then(|| format!("{warning}: {count}"))
    }
}
