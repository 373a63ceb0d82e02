//! Reads a text into windows of word ids: once to count the words, once to write the ids.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::formats::Scanner;
use crate::io::{KeyCounter, LineReader};
use crate::tokenizers::word::count_words;
use crate::{Files, Result, Vocabulary, WordTokenizer};

#[derive(Serialize, Deserialize)]
pub(super) struct TextSummary {
    /// `None` if a tokenizer was given.
    pub learnt: Option<StoredTokenizer>,
    /// How often each id occurs.
    pub counts: Vec<u64>,
    pub targets: usize,
}

/// A tokenizer that is stored as its list of words, without a copy of them.
pub(super) struct StoredTokenizer(pub WordTokenizer);

impl Serialize for StoredTokenizer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.vocabulary().words().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for StoredTokenizer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let vocabulary = Vocabulary::from_words(Vec::deserialize(deserializer)?);
        Ok(Self(WordTokenizer::new(vocabulary.ok_or_else(|| Error::custom("no <pad> or <unk>"))?)))
    }
}

pub(super) fn learn(files: &Files, limit: Option<usize>) -> Result<WordTokenizer> {
    let mut counts = KeyCounter::new(&files.cache);
    for input in &files.inputs {
        let mut lines = LineReader::open(input)?;
        while lines.advance_in_pieces()? {
            count_words(lines.text(), &mut counts)?;
        }
    }
    Vocabulary::of_most_frequent(&counts.finish()?, limit).map(WordTokenizer::new)
}

/// Writes a record of up to `window + 1` ids for each window, tagged with its number of targets.
pub(super) fn encode(
    files: &Files,
    tokenizer: &WordTokenizer,
    window: usize,
    scanner: &mut Scanner,
) -> Result<TextSummary> {
    let counts = vec![0; tokenizer.vocabulary().len()];
    let mut summary = TextSummary { learnt: None, counts, targets: 0 };
    for input in &files.inputs {
        let mut lines = LineReader::open(input)?;
        let mut open_window: Vec<[u8; 4]> = Vec::new();
        // A window's last word also starts the next, so that no target is lost at a cut.
        let mut close = |ids: &mut Vec<[u8; 4]>| -> Result<()> {
            if let targets @ 1.. = ids.len().saturating_sub(1) {
                scanner.records.push(ids.as_flattened(), targets)?;
                summary.targets += targets;
                ids.drain(..targets);
            }
            Ok(())
        };
        while lines.advance_in_pieces()? {
            for id in tokenizer.encode(lines.text()) {
                summary.counts[id as usize] += 1;
                open_window.push(id.to_le_bytes());
                if open_window.len() > window {
                    close(&mut open_window)?;
                }
            }
            if lines.ends_line {
                close(&mut open_window)?;
                open_window.clear();
            }
        }
        close(&mut open_window)?;
    }
    if summary.targets == 0 {
        return Err(files.unusable(
            "no line has two words, so there is no next word to learn. \
             Give running text, with a sentence or more on each line",
        ));
    }
    Ok(summary)
}
