//! Encodes many sentences, and asks the tokenizer only about words that it has not met lately.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use xxhash_rust::xxh3::xxh3_128;

use super::SubwordTokenizer;
use crate::Result;

/// With their ids, this many words take about 5 MiB.
pub(crate) const WORDS_FOR_A_SCAN: usize = 110_000;
/// Beside a model that fills the budget there is room for this many.
pub(crate) const WORDS_BESIDE_A_MODEL: usize = 3000;
const IDS_PER_WORD: usize = 3;

/// A word's 128-bit hash. The table holds no text, so a look-up follows no pointer to compare it.
#[derive(PartialEq, Eq, Hash)]
struct Key(u64, u64);

/// A key is a hash already.
#[derive(Default)]
struct LastNumber(u64);

impl Hasher for LastNumber {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.last_chunk().copied().map_or(self.0, u64::from_ne_bytes);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Where a word's ids are in `known_ids`.
struct Known {
    start: u32,
    len: u16,
    has_come_again: bool,
}

impl Known {
    fn ids<'a>(&self, known_ids: &'a [u32]) -> &'a [u32] {
        &known_ids[self.start as usize..][..self.len.into()]
    }
}

pub(crate) struct Encoder<'a> {
    tokenizer: &'a SubwordTokenizer,
    known_words: HashMap<Key, Known, BuildHasherDefault<LastNumber>>,
    known_ids: Vec<u32>,
    most_words: usize,
}

impl<'a> Encoder<'a> {
    pub fn new(tokenizer: &'a SubwordTokenizer, most_words: usize) -> Self {
        let (known_words, known_ids) = Default::default();
        Self { tokenizer, known_words, known_ids, most_words }
    }

    /// Replaces `ids` by those of text in its normal form.
    pub fn encode(&mut self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        ids.clear();
        if self.tokenizer.word_by_word().holds_for(text) {
            let mut start = 0;
            for end in memchr::memchr_iter(b' ', text.as_bytes()).chain([text.len()]) {
                self.add_word(&text[start..end], ids)?;
                start = end;
            }
        } else {
            *ids = self.tokenizer.ids(text)?;
        }
        Ok(())
    }

    fn add_word(&mut self, word: &str, ids: &mut Vec<u32>) -> Result<()> {
        let hash = xxh3_128(word.as_bytes());
        let key = Key((hash >> 64) as u64, hash as u64);
        if let Some(known) = self.known_words.get_mut(&key) {
            known.has_come_again = true;
            ids.extend(known.ids(&self.known_ids));
            return Ok(());
        }
        let first = ids.len();
        self.tokenizer.add_word(word, ids)?;
        if self.is_filled_to(self.most_words) {
            self.forget_rare_words();
        }
        self.remember(key, &ids[first..]);
        Ok(())
    }

    fn remember(&mut self, key: Key, ids: &[u32]) {
        if let Ok(len) = ids.len().try_into() {
            let start = self.known_ids.len() as u32;
            self.known_words.insert(key, Known { start, len, has_come_again: false });
            self.known_ids.extend(ids);
        }
    }

    fn is_filled_to(&self, words: usize) -> bool {
        self.known_words.len() >= words || self.known_ids.len() >= IDS_PER_WORD * words
    }

    /// Keeps the words that have come again since the last time, in up to half of the room.
    fn forget_rare_words(&mut self) {
        let common = self.known_words.drain().filter(|(_, known)| known.has_come_again);
        let common = Vec::from_iter(common.take(self.most_words / 2));
        let ids = std::mem::take(&mut self.known_ids);
        for (key, known) in common {
            if !self.is_filled_to(self.most_words / 2) {
                self.remember(key, known.ids(&ids));
            }
        }
    }
}
