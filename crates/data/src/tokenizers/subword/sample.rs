//! Samples a corpus uniformly, and counts the sample's words on disk for BPE training.
//!
//! Every choice depends on a pair's position or a word's spelling, never on the order of a hash
//! table, so the same pairs give the same words in every process.

use super::byte_level::runs;
use crate::fingerprint::Fingerprint;
use crate::io::{Blob, BlobWriter, Cache, KeyCounter, KeyCounts};
use crate::random::random;
use crate::{DataError, Result};

// Other values would do, but changing one changes the vocabulary of every large corpus.
const SAMPLE_KEY: u64 = u64::from_le_bytes(*b"subwords");
/// The bytes that a pair is charged against the sample's limit, in addition to its text.
const ENTRY_BYTES: u64 = 48;
/// Merging takes time quadratic in a word's length.
const LONGEST_WORD_BYTES: usize = 512;
const LIMITS: Limits = Limits { sample_bytes: 32 << 20, words: 900_000, learnt_bytes: 1 << 20 };

/// The pairs' random keys are grouped into ranges by this many leading bits.
const RANGE_BITS: u32 = 12;

#[derive(Clone, Copy)]
struct Limits {
    sample_bytes: u64,
    /// Counting stops at this many distinct words.
    words: u64,
    /// The bytes of all different words that the merges are learnt on.
    learnt_bytes: usize,
}

/// A bottom-k sample: the pairs with the lowest random keys.
pub(crate) struct CorpusSample {
    cache: Cache,
    limits: Limits,
    texts: BlobWriter,
    /// Each pair's random key and the range of its text, big-endian so that they sort by key.
    keys: KeyCounter,
    /// The bytes in each range of keys that can still be part of the sample, and their sum.
    range_bytes: Vec<u64>,
    bytes: u64,
    seen: u64,
}

impl CorpusSample {
    pub fn new(cache: &Cache) -> Self {
        Self {
            cache: cache.clone(),
            limits: LIMITS,
            texts: BlobWriter::new(cache),
            keys: KeyCounter::new(cache),
            range_bytes: vec![0; 1 << RANGE_BITS],
            bytes: 0,
            seen: 0,
        }
    }

    pub fn add(&mut self, source: &str, target: &str) -> Result<()> {
        let number = random(SAMPLE_KEY, self.seen);
        self.seen += 1;
        let range = (number >> (u64::BITS - RANGE_BITS)) as usize;
        let Some(range_bytes) = self.range_bytes.get_mut(range) else { return Ok(()) };
        let start = self.texts.len();
        [" ", source, " ", target].iter().try_for_each(|text| self.texts.write(text.as_bytes()))?;
        self.keys.add([number, start, self.texts.len()].map(u64::to_be_bytes).as_flattened())?;
        let bytes = self.texts.len() - start + ENTRY_BYTES;
        *range_bytes += bytes;
        self.bytes += bytes;
        while let Some(last) =
            self.range_bytes.pop_if(|last| self.bytes - *last > self.limits.sample_bytes)
        {
            self.bytes -= last;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.seen == 0
    }

    /// Visits each word to learn from, with its weight.
    pub fn words(self, visit: impl FnMut(&[u8], u64)) -> Result<()> {
        let Self { cache, limits, texts, keys, .. } = self;
        let pairs = SampledPairs { texts: texts.finish()?, keys: keys.finish()?, cache, limits };
        let mut counts = pairs.count_words(u64::MAX)?;
        if let Some(last) = pairs.position_of_last_word(&counts)? {
            counts = pairs.count_words(last)?;
        }
        drop(pairs);
        subsample(&counts, limits.learnt_bytes, visit)
    }
}

struct SampledPairs {
    texts: Blob,
    keys: KeyCounts,
    cache: Cache,
    limits: Limits,
}

impl SampledPairs {
    /// Counts the sample's words in the order of the keys, up to the word at position `last`.
    fn count_words(&self, last: u64) -> Result<KeyCounts> {
        let (mut counts, mut bytes) = (KeyCounter::new(&self.cache), 0);
        self.keys.for_each(|key, _| {
            let &[_, start, end] = key.as_chunks().0 else {
                return Err(DataError::changed_cache());
            };
            let [start, end] = [start, end].map(u64::from_be_bytes);
            bytes += end - start + ENTRY_BYTES;
            if bytes <= self.limits.sample_bytes {
                for word in runs(&String::from_utf8_lossy(&self.texts.read(start..end)?)) {
                    if word.len() <= LONGEST_WORD_BYTES && counts.added <= last {
                        counts.add(word.as_bytes())?;
                    }
                }
            }
            Ok(())
        })?;
        counts.finish()
    }

    /// The position at which the limit on distinct words is reached, if it is.
    fn position_of_last_word(&self, counts: &KeyCounts) -> Result<Option<u64>> {
        let mut firsts = KeyCounter::new(&self.cache);
        counts.for_each(|_, count| firsts.add(&count.first.to_be_bytes()))?;
        let (mut rank, mut last) = (0, None);
        firsts.finish()?.for_each(|first, _| {
            rank += 1;
            if rank == self.limits.words {
                last = first.first_chunk().copied().map(u64::from_be_bytes);
            }
            Ok(())
        })?;
        Ok(last)
    }
}

/// Visits words of at most `bytes` in total. A word rarer than a threshold is kept at random, and
/// weighted up to stand for those dropped. Dropping all rare words would drop the languages without
/// spaces.
fn subsample(counts: &KeyCounts, bytes: usize, mut visit: impl FnMut(&[u8], u64)) -> Result<()> {
    let for_each_kept = |threshold: u64, visit: &mut dyn FnMut(&[u8], u64)| {
        counts.for_each(|word, count| {
            if Fingerprint::default().bytes(word).value() % threshold < count.times {
                visit(word, count.times.max(threshold));
            }
            Ok(())
        })
    };
    let mut threshold = 1;
    loop {
        let mut kept_bytes = 0;
        for_each_kept(threshold, &mut |word, _| kept_bytes += word.len())?;
        if kept_bytes <= bytes {
            return for_each_kept(threshold, &mut visit);
        }
        threshold += threshold.div_ceil(4);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn words(pairs: &[[String; 2]], limits: Limits) -> BTreeMap<String, u64> {
        let mut sample =
            CorpusSample { limits, ..CorpusSample::new(&Cache { folder: None, limit_bytes: 0 }) };
        pairs.iter().for_each(|[source, target]| sample.add(source, target).unwrap());
        let mut words = BTreeMap::new();
        let insert = |word: &[u8], weight| {
            words.insert(String::from_utf8_lossy(word).into_owned(), weight);
        };
        sample.words(insert).unwrap();
        words
    }

    fn numbered(count: usize) -> Vec<[String; 2]> {
        (0..count).map(|number| ["the".to_owned(), format!("{number:04}")]).collect()
    }

    #[test]
    fn the_pairs_that_drew_the_lowest_numbers_are_counted_up_to_the_limits() {
        let pairs = numbered(5000);
        let mut order = Vec::from_iter(0..5000);
        order.sort_by_key(|&index| random(SAMPLE_KEY, index));
        let first = |count: usize| {
            let numbers = order[..count].iter().map(|number| (format!(" {number:04}"), 1));
            BTreeMap::from_iter(numbers.chain([(" the".to_owned(), count as u64)]))
        };
        let limits = Limits { sample_bytes: 300 * (9 + ENTRY_BYTES) + 5, ..LIMITS };

        assert_eq!(words(&pairs, limits), first(300));
        assert_eq!(words(&pairs, Limits { words: 101, ..limits }), first(100));
    }

    #[test]
    fn subsampling_keeps_common_words_and_the_weight_of_rare_ones() {
        let words = words(&numbered(10_000), Limits { learnt_bytes: 10_000, ..LIMITS });

        assert!(words.keys().map(String::len).sum::<usize>() <= 10_000);
        assert_eq!(words[" the"], 10_000);
        let weight: u64 = words.values().sum();
        assert!(weight.abs_diff(20_000) < 700, "{weight}");
    }
}
