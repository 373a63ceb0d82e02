//! Encodes many sentences, with a bounded cache of the ids of recent words.

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_128;

use super::SubwordTokenizer;
use crate::Result;

/// The cache's size during a scan. With their ids, this many words take about 5 MiB.
pub(crate) const SCAN_CACHE_WORDS: usize = 110_000;
/// The cache's size next to a model that fills the memory budget.
pub(crate) const INFERENCE_CACHE_WORDS: usize = 3000;
const IDS_PER_WORD: usize = 3;

/// A cached word.
struct CachedWord {
    /// The word's 128-bit hash. No text is stored, so a look-up follows no pointer.
    key: [u64; 2],
    /// Where the word's ids are in `cached_ids`.
    start: u32,
    len: u16,
    is_reused: bool,
}

impl CachedWord {
    fn ids<'a>(&self, cached_ids: &'a [u32]) -> &'a [u32] {
        &cached_ids[self.start as usize..][..self.len.into()]
    }
}

pub(crate) struct Encoder<'a> {
    tokenizer: &'a SubwordTokenizer,
    cached_words: HashTable<CachedWord>,
    cached_ids: Vec<u32>,
    most_words: usize,
}

impl<'a> Encoder<'a> {
    pub fn new(tokenizer: &'a SubwordTokenizer, most_words: usize) -> Self {
        let (cached_words, cached_ids) = Default::default();
        Self { tokenizer, cached_words, cached_ids, most_words }
    }

    /// Replaces `ids` by the ids of `text`, which must be in its normal form.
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
        if let Some(cached) = self.cached_words.find_mut(key[0], |cached| cached.key == key) {
            cached.is_reused = true;
            ids.extend(cached.ids(&self.cached_ids));
            return Ok(());
        }
        let first = ids.len();
        self.tokenizer.add_word(word, ids)?;
        if self.is_filled_to(self.most_words) {
            self.evict();
        }
        self.insert(key, &ids[first..]);
        Ok(())
    }

    fn insert(&mut self, key: [u64; 2], ids: &[u32]) {
        if let Ok(len) = ids.len().try_into() {
            let cached =
                CachedWord { key, start: self.cached_ids.len() as u32, len, is_reused: false };
            self.cached_words.insert_unique(key[0], cached, |cached| cached.key[0]);
            self.cached_ids.extend(ids);
        }
    }

    fn is_filled_to(&self, words: usize) -> bool {
        self.cached_words.len() >= words || self.cached_ids.len() >= IDS_PER_WORD * words
    }

    /// Keeps only the words that were reused since the last eviction, in at most half of the cache.
    fn evict(&mut self) {
        let common = self.cached_words.drain().filter(|cached| cached.is_reused);
        let common = Vec::from_iter(common.take(self.most_words / 2));
        let ids = std::mem::take(&mut self.cached_ids);
        for cached in common {
            if !self.is_filled_to(self.most_words / 2) {
                self.insert(cached.key, cached.ids(&ids));
            }
        }
    }
}
