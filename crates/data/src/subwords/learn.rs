//! Learns byte-pair merges from a sample of a corpus, in bounded memory.
//!
//! Every choice follows from a pair's place or a word's spelling, and none from the order of a hash
//! table, so the same pairs give the same vocabulary in every process.

use std::collections::{BinaryHeap, HashMap};

use serde_json::Value;
use tokenizers::models::bpe::{BPE, BpeTrainer};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::{AddedToken, parallelism};

use super::SubwordTokenizer;
use super::bytes::{runs, spelt};
use super::definition::{self, MARKS, UNKNOWN};
use crate::fingerprint::{Fingerprint, random};
use crate::{DataError, Result};

/// The marks and the bytes.
pub(super) const SMALLEST_VOCABULARY: usize = MARKS.len() + 256;

/// Any constant would do, but changing it changes the vocabulary of every large corpus.
const SAMPLE_KEY: u64 = u64::from_le_bytes(*b"subwords");
const SAMPLE_BYTES: usize = 32 << 20;
/// What a sampled pair takes beside its text.
const ENTRY_BYTES: usize = 48;
/// This many fill a table of 2²⁰ slots.
const MOST_COUNTED_WORDS: usize = 900_000;
/// The bytes of all different words that the merges are learnt on. Each takes about 80 in memory.
const LEARNT_BYTES: usize = 1 << 20;
/// Merging takes time by the square of a word's length.
const LONGEST_WORD_BYTES: usize = 512;

/// The pairs that drew the lowest numbers: an even sample of a corpus of any length.
#[derive(Default)]
pub(super) struct Sample {
    pairs: BinaryHeap<(u64, String)>,
    bytes: usize,
    /// The lowest number of a pair that found no room.
    cutoff: Option<u64>,
    seen: u64,
}

impl Sample {
    pub fn add(&mut self, source: &str, target: &str) {
        let drawn = random(SAMPLE_KEY, self.seen);
        self.seen += 1;
        if self.cutoff.is_some_and(|cutoff| drawn >= cutoff) {
            return;
        }
        let text = [" ", source, " ", target].concat();
        self.bytes += text.len() + ENTRY_BYTES;
        self.pairs.push((drawn, text));
        while self.bytes > SAMPLE_BYTES
            && let Some((drawn, text)) = self.pairs.pop()
        {
            self.bytes -= text.len() + ENTRY_BYTES;
            self.cutoff = Some(drawn);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.seen == 0
    }

    /// A tokenizer of at most `limit` ids. A merge must occur twice.
    pub fn learn(self, limit: usize) -> Result<SubwordTokenizer> {
        merge(self.words(), limit).and_then(SubwordTokenizer::new).map_err(DataError::custom)
    }

    fn words(self) -> Vec<(String, u64)> {
        let (pairs, mut counts) = (self.pairs.into_sorted_vec(), HashMap::new());
        let words = pairs.iter().flat_map(|(_, text)| runs(text));
        for word in words.filter(|word| word.len() <= LONGEST_WORD_BYTES) {
            *counts.entry(word).or_default() += 1;
            if counts.len() == MOST_COUNTED_WORDS {
                break;
            }
        }
        thinned(&counts, LEARNT_BYTES)
    }
}

/// Words of at most `bytes` in all. One that is rarer than some threshold is kept by chance, and
/// then counts for those left out. Dropping all rare words would drop the languages without spaces.
fn thinned(counts: &HashMap<&str, u64>, bytes: usize) -> Vec<(String, u64)> {
    let kept = |threshold: u64| {
        counts.iter().filter_map(move |(&word, &count)| {
            let is_kept = Fingerprint::default().text(word).value() % threshold < count;
            is_kept.then_some((word, count.max(threshold)))
        })
    };
    let mut threshold = 1;
    while kept(threshold).map(|(word, _)| word.len()).sum::<usize>() > bytes {
        threshold += threshold.div_ceil(4);
    }
    kept(threshold).map(|(word, count)| (word.to_owned(), count)).collect()
}

fn merge(words: Vec<(String, u64)>, limit: usize) -> tokenizers::Result<Value> {
    let marks = MARKS.map(|mark| AddedToken::from(mark, true));
    let trainer = BpeTrainer::builder()
        .vocab_size(limit)
        .min_frequency(2)
        .special_tokens(marks.to_vec())
        .initial_alphabet(ByteLevel::alphabet().into_iter().collect())
        .show_progress(false)
        .build();
    let counts = words.into_iter().map(|(word, count)| (spelt(&word).into(), count)).collect();
    let mut model = BPE::builder().unk_token(UNKNOWN.into()).build()?;

    // Most merges touch a few words, which costs less than waking other threads.
    let was_parallel = parallelism::get_parallelism();
    parallelism::set_parallelism(false);
    let trained = trainer.do_train(&counts, &mut model);
    parallelism::set_parallelism(was_parallel);
    trained?;

    let mut definition = definition::with_model(serde_json::to_value(&model)?);
    let numbered = marks.iter().zip(0u32..).map(|(mark, id)| {
        let mut mark = serde_json::to_value(mark)?;
        mark["id"] = id.into();
        Ok(mark)
    });
    definition["added_tokens"] = numbered.collect::<serde_json::Result<_>>()?;
    Ok(definition)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_is_bounded_and_comes_from_the_whole_corpus() {
        let (mut sample, filler) = (Sample::default(), "x".repeat(100_000));
        for number in 0..1000 {
            sample.add(if number < 500 { "early" } else { "late" }, &filler);
        }
        let late = sample.pairs.iter().filter(|(_, text)| text.starts_with(" late")).count();

        assert_eq!(sample.pairs.len(), SAMPLE_BYTES / (100_007 + ENTRY_BYTES));
        assert!(late.abs_diff(sample.pairs.len() / 2) < 30, "{late}");
    }

    #[test]
    fn thinning_keeps_common_words_and_the_weight_of_rare_ones() {
        let rare = Vec::from_iter((0..10_000).map(|number| format!("{number:05}")));
        let counts = rare.iter().map(|word| (&**word, 1)).chain([("the", 500)]).collect();
        let words = thinned(&counts, 10_000);

        assert!(words.iter().map(|(word, _)| word.len()).sum::<usize>() <= 10_000);
        assert!(words.contains(&("the".into(), 500)));
        let weight: u64 = words.iter().map(|(_, count)| count).sum();
        assert!(weight.abs_diff(10_500) < 700, "{weight}");
    }
}
