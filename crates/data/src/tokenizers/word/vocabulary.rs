//! Words and their ids.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

use crate::Result;
use crate::io::{KeyCounts, MemoryCharge};

/// A word's memory beyond its letters: its `String`, the allocator's overhead, its slot in the
/// table, and its counts in a corpus and in a head.
const WORD_BYTES: usize = 72;
/// No text produces these as words, since angle brackets are filtered out.
const SPECIAL_TOKENS: [&str; 2] = ["<pad>", "<unk>"];

/// The words that a model knows: padding, the unknown word, and then the most frequent first.
#[derive(Clone, Debug)]
pub struct Vocabulary {
    words: Vec<String>,
    /// The ids, keyed by their words' hashes, so that each word is stored only once.
    ids: HashTable<u32>,
    _charge: MemoryCharge,
}

impl PartialEq for Vocabulary {
    fn eq(&self, other: &Self) -> bool {
        self.words == other.words
    }
}

impl Eq for Vocabulary {}

#[expect(clippy::len_without_is_empty, reason = "padding and the unknown word are always there")]
impl Vocabulary {
    /// The id kept for padding. No text gives it.
    pub const PADDING: u32 = 0;
    /// The id of every word that is not in the vocabulary.
    pub const UNKNOWN: u32 = 1;

    /// The number of ids, padding and unknown included: the size of an embedding or a head.
    pub fn len(&self) -> usize {
        self.words.len()
    }

    /// The id of a word in its normal form (lower case).
    pub fn id(&self, word: &str) -> Option<u32> {
        self.ids.find(xxh3_64(word.as_bytes()), |&id| self.words[id as usize] == word).copied()
    }

    /// The word that has this id.
    pub fn word(&self, id: u32) -> Option<&str> {
        self.words.get(id as usize).map(String::as_str)
    }

    /// Every word, in the order of the ids.
    pub fn words(&self) -> &[String] {
        &self.words
    }

    /// Takes words in the order of their ids; `None` unless they start with the special tokens.
    pub(crate) fn from_words(words: Vec<String>) -> Option<Self> {
        words.starts_with(&SPECIAL_TOKENS.map(String::from)).then(|| Self::new(words))
    }

    /// The most frequent words. Ties go to the first seen, as in Keras. `limit` includes the
    /// special tokens.
    pub(crate) fn of_most_frequent(counts: &KeyCounts, limit: Option<usize>) -> Result<Self> {
        let room = limit.unwrap_or(usize::MAX).saturating_sub(SPECIAL_TOKENS.len());
        let mut kept = BinaryHeap::new();
        counts.for_each(|word, count| {
            let rank = (Reverse(count.times), count.first);
            if kept.len() == room && kept.peek().is_some_and(|(last, _)| rank < *last) {
                kept.pop();
            }
            if kept.len() < room {
                kept.push((rank, String::from_utf8_lossy(word).into_owned()));
            }
            Ok(())
        })?;
        // Collecting in place keeps a second list out of the peak.
        let mut words: Vec<_> = kept.into_sorted_vec().into_iter().map(|(_, word)| word).collect();
        words.splice(..0, SPECIAL_TOKENS.map(str::to_owned));
        Ok(Self::new(words))
    }

    fn new(mut words: Vec<String>) -> Self {
        words.shrink_to_fit();
        let hash = |&id: &u32| xxh3_64(words[id as usize].as_bytes());
        let mut ids = HashTable::with_capacity(words.len());
        for id in 0..words.len() as u32 {
            ids.insert_unique(hash(&id), id, hash);
        }
        let _charge = MemoryCharge::new(words.iter().map(|word| word.len() + WORD_BYTES).sum());
        Self { words, ids, _charge }
    }
}
