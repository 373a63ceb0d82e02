//! Encodes many sentences, and asks the tokenizer only about words that it has not met lately.

use std::collections::HashMap;
use std::ops::Range;

use super::SubwordTokenizer;
use crate::Result;

/// This many fill a table of 2¹⁹ slots, and take about 40 MiB.
const MOST_WORDS: usize = 450_000;
const MOST_IDS: usize = 4 << 20;
/// Longer words seldom come again.
const LONGEST_WORD_BYTES: usize = 64;

pub(super) struct Encoder<'a> {
    tokenizer: &'a SubwordTokenizer,
    /// Where each word's ids are in `known_ids`.
    known_words: HashMap<Box<str>, Range<u32>>,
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
        if let Some(known) = self.known_words.get(word) {
            ids.extend(&self.known_ids[known.start as usize..known.end as usize]);
            return Ok(());
        }
        let new = self.tokenizer.ids(word)?;
        ids.extend(&new);
        // Starting afresh follows a corpus from one subject to the next, and common words are soon back.
        if self.known_words.len() >= MOST_WORDS || self.known_ids.len() >= MOST_IDS {
            self.known_words.clear();
            self.known_ids.clear();
        }
        if word.len() <= LONGEST_WORD_BYTES {
            let start = self.known_ids.len() as u32;
            self.known_ids.extend(new);
            self.known_words.insert(word.into(), start..self.known_ids.len() as u32);
        }
        Ok(())
    }
}
