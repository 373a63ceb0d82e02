//! Encodes many sentences, and asks the tokenizer only about words that it has not met lately.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_128;

use super::SubwordTokenizer;
use crate::Result;

/// This many fill a table of 2²⁰ slots, which takes 25 MiB.
const MOST_WORDS: usize = 900_000;
const MOST_IDS: usize = 4 << 20;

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

pub(super) struct Encoder<'a> {
    tokenizer: &'a SubwordTokenizer,
    /// Where each word's ids are in `known_ids`.
    known_words: HashMap<Key, Range<u32>, BuildHasherDefault<LastNumber>>,
    known_ids: Vec<u32>,
    sentences_with_unknown: usize,
}

impl<'a> Encoder<'a> {
    pub fn new(tokenizer: &'a SubwordTokenizer) -> Self {
        let (known_words, known_ids) = Default::default();
        Self { tokenizer, known_words, known_ids, sentences_with_unknown: 0 }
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
        let has_unknown = self.tokenizer.unknown().is_some_and(|unknown| ids.contains(&unknown));
        self.sentences_with_unknown += usize::from(has_unknown);
        Ok(())
    }

    /// What the user should know about the text so far, to follow its file's name.
    pub fn warning(&self) -> Option<String> {
        let count = self.sentences_with_unknown;
        (count > 0).then(|| {
            format!(
                "has characters that the tokenizer lacks; sentences with its unknown mark: {count}"
            )
        })
    }

    fn add_word(&mut self, word: &str, ids: &mut Vec<u32>) -> Result<()> {
        let hash = xxh3_128(word.as_bytes());
        let key = Key((hash >> 64) as u64, hash as u64);
        if let Some(known) = self.known_words.get(&key) {
            ids.extend(&self.known_ids[known.start as usize..known.end as usize]);
            return Ok(());
        }
        // Starting afresh follows a corpus from one subject to the next, and common words are soon back.
        if self.known_words.len() >= MOST_WORDS || self.known_ids.len() >= MOST_IDS {
            self.known_words.clear();
            self.known_ids.clear();
        }
        let start = self.known_ids.len();
        self.tokenizer.add_word(word, &mut self.known_ids)?;
        ids.extend(&self.known_ids[start..]);
        self.known_words.insert(key, start as u32..self.known_ids.len() as u32);
        Ok(())
    }
}
