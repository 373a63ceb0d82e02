//! Encodes many sentences, and asks the tokenizer only about words that it has not met lately.

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_128;

use super::SubwordTokenizer;
use crate::Result;

/// With their ids, this many words take about 5 MiB.
pub(crate) const WORDS_FOR_A_SCAN: usize = 110_000;
/// Beside a model that fills the budget there is room for this many.
pub(crate) const WORDS_BESIDE_A_MODEL: usize = 3000;
const IDS_PER_WORD: usize = 3;

/// A cached word.
struct Known {
    /// The word's 128-bit hash. No text is stored, so a look-up follows no pointer.
    key: [u64; 2],
    /// Where the word's ids are in `known_ids`.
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
    known_words: HashTable<Known>,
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
        if self.tokenizer.0.word_by_word.holds_for(text) {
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
        let key = [hash as u64, (hash >> 64) as u64];
        if let Some(known) = self.known_words.find_mut(key[0], |known| known.key == key) {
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

    fn remember(&mut self, key: [u64; 2], ids: &[u32]) {
        if let Ok(len) = ids.len().try_into() {
            let known =
                Known { key, start: self.known_ids.len() as u32, len, has_come_again: false };
            self.known_words.insert_unique(key[0], known, |known| known.key[0]);
            self.known_ids.extend(ids);
        }
    }

    fn is_filled_to(&self, words: usize) -> bool {
        self.known_words.len() >= words || self.known_ids.len() >= IDS_PER_WORD * words
    }

    /// Keeps the words that have come again since the last time, in up to half of the room.
    fn forget_rare_words(&mut self) {
        let common = self.known_words.drain().filter(|known| known.has_come_again);
        let common = Vec::from_iter(common.take(self.most_words / 2));
        let ids = std::mem::take(&mut self.known_ids);
        for known in common {
            if !self.is_filled_to(self.most_words / 2) {
                self.remember(known.key, known.ids(&ids));
            }
        }
    }
}
