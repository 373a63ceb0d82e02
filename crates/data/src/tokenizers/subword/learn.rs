//! Learns a byte-level BPE tokenizer from a sample.

use serde_json::{Map, Value, json};
use tealight_sys::platform;
use tokenizers::AddedToken;

use super::SubwordTokenizer;
use super::byte_level::character_of;
use super::definition::{self, SPECIAL_TOKENS, UNKNOWN};
use super::merges::Merges;
use super::sample::CorpusSample;
use crate::{DataError, Result};

/// The special tokens and the 256 bytes.
const SMALLEST_VOCABULARY: usize = SPECIAL_TOKENS.len() + 256;
/// The bounded sample has too few words to fill a larger vocabulary.
const LARGEST_VOCABULARY: usize = 1 << 20;

pub(crate) fn check_vocabulary_limit(limit: usize) -> Result<()> {
    if !(SMALLEST_VOCABULARY..=LARGEST_VOCABULARY).contains(&limit) {
        let problem = format!(
            "is {limit}, but must be from {SMALLEST_VOCABULARY}, for special tokens and the bytes, \
             to {LARGEST_VOCABULARY}"
        );
        return Err(DataError::bad_option("vocabulary limit", problem));
    }
    Ok(())
}

/// A tokenizer of at most `limit` ids. A pair must occur twice to be merged.
pub(crate) fn learn(sample: CorpusSample, limit: usize) -> Result<SubwordTokenizer> {
    // The bytes take their ids in the order of the characters that stand for them.
    let mut bytes = Vec::from_iter(0..=u8::MAX);
    bytes.sort_by_key(|&byte| character_of(byte));
    let mut ids = [0; 256];
    for (&byte, id) in bytes.iter().zip(SPECIAL_TOKENS.len() as u32..) {
        ids[usize::from(byte)] = id;
    }

    let mut merges = Merges::new(SMALLEST_VOCABULARY as u32);
    let symbol = |&byte: &u8| ids[usize::from(byte)];
    sample.words(|word, weight| merges.add(word.iter().map(symbol), weight))?;
    platform().release_freed_memory();
    let merges = Vec::from_iter(merges.take(limit - SMALLEST_VOCABULARY));
    platform().release_freed_memory();

    let alphabet = bytes.into_iter().map(|byte| character_of(byte).to_string());
    let mut tokens = Vec::from_iter(SPECIAL_TOKENS.map(String::from).into_iter().chain(alphabet));
    let merge_tokens = |pair: [u32; 2]| {
        let parts = pair.map(|id| tokens[id as usize].clone());
        tokens.push(parts.concat());
        Value::from(parts)
    };
    let merges = Value::from_iter(merges.into_iter().map(merge_tokens));
    let vocabulary = Map::from_iter(tokens.into_iter().zip((0u32..).map(Value::from)));
    definition(vocabulary, merges).and_then(SubwordTokenizer::new).map_err(DataError::custom)
}

fn definition(vocabulary: Map<String, Value>, merges: Value) -> tokenizers::Result<Value> {
    let mut definition = definition::with_model(json!({"type": "BPE", "unk_token": UNKNOWN}));
    (definition["model"]["vocab"], definition["model"]["merges"]) = (vocabulary.into(), merges);
    let numbered = SPECIAL_TOKENS.iter().zip(0u32..).map(|(&token, id)| {
        let mut token = serde_json::to_value(AddedToken::from(token, true))?;
        token["id"] = id.into();
        Ok(token)
    });
    definition["added_tokens"] = numbered.collect::<serde_json::Result<_>>()?;
    Ok(definition)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use tokenizers::models::bpe::{BPE, BpeTrainer};
    use tokenizers::pre_tokenizers::byte_level::ByteLevel;

    use super::*;
    use crate::io::Cache;
    use crate::random::random;
    use crate::tokenizers::subword::byte_level::{byte_level, runs};

    #[test]
    fn the_vocabulary_and_the_merges_are_those_of_the_tokenizers_trainer() {
        // Few letters make ties, and pairs that overlap themselves.
        let letters = ['a', 'a', 'a', 'b', 'c', 'é', '好', '7', '.', ' '];
        let line = |line| {
            String::from_iter((0..40).map(|index| letters[random(line, index) as usize % 10]))
        };
        let lines = Vec::from_iter((0..400).map(line));
        for limit in [SMALLEST_VOCABULARY, 300, 5000] {
            let mut sample = CorpusSample::new(&Cache { folder: None, limit_bytes: 0 });
            let mut counts = HashMap::<String, u64>::new();
            for line in &lines {
                sample.add(line, "x").unwrap();
                runs(&format!(" {line} x"))
                    .for_each(|run| *counts.entry(byte_level(run)).or_default() += 1);
            }
            let trainer = BpeTrainer::builder()
                .vocab_size(limit)
                .min_frequency(2)
                .special_tokens(SPECIAL_TOKENS.map(|token| AddedToken::from(token, true)).to_vec())
                .initial_alphabet(ByteLevel::alphabet().into_iter().collect())
                .show_progress(false);
            let counts = counts.into_iter().map(|(word, count)| (word.into(), count)).collect();
            let mut expected = BPE::builder().unk_token(UNKNOWN.into()).build().unwrap();
            trainer.build().do_train(&counts, &mut expected).unwrap();

            let learnt: Value = learn(sample, limit).unwrap().as_json().parse().unwrap();
            assert_eq!(learnt["model"], serde_json::to_value(expected).unwrap());
        }
    }
}
