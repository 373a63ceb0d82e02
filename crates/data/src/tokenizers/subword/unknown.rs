//! Counts the unknown mark, which only a loaded tokenizer gives.

use super::SubwordTokenizer;
use crate::tokenizers::check_known;

/// How much of some sentences the tokenizer lacks.
#[derive(Default)]
pub(crate) struct Unknown {
    ids: u64,
    all_ids: u64,
    sentences: usize,
}

impl Unknown {
    pub fn add(&mut self, ids: &[u32], tokenizer: &SubwordTokenizer) {
        let unknown = ids.iter().filter(|&&id| Some(id) == tokenizer.unknown()).count();
        self.ids += unknown as u64;
        self.all_ids += ids.len() as u64;
        self.sentences += usize::from(unknown > 0);
    }

    pub fn check(&self, units: &str) -> Result<(), String> {
        check_known(self.ids, self.all_ids, units)
    }

    /// What the user should know about all of these, to follow their file's name.
    pub fn warning(all: &[Self]) -> Option<String> {
        let count: usize = all.iter().map(|unknown| unknown.sentences).sum();
        (count > 0).then(|| {
            format!(
                "has characters that the tokenizer lacks; sentences with its unknown mark: {count}"
            )
        })
    }
}
