//! Reads a text into windows of word ids: once to count the words, once to write the ids.

use serde::{Deserialize, Serialize};

use super::WordTokenizer;
use super::vocabulary::WordCounter;
use super::words::for_each_word;
use crate::input::{LineReader, Scanner};
use crate::{Files, Result};

#[derive(Serialize, Deserialize)]
pub(super) struct Summary {
    pub words: Vec<String>,
    /// How often each id occurs.
    pub counts: Vec<u64>,
    pub targets: usize,
}

pub(super) fn learn(files: &Files, limit: Option<usize>) -> Result<WordTokenizer> {
    let mut counter = WordCounter::default();
    for input in &files.inputs {
        let mut lines = LineReader::open(input, files.line_limit_bytes)?;
        while lines.advance_in_pieces()? {
            for_each_word(lines.text(), |word| counter.add(word));
        }
    }
    Ok(WordTokenizer::new(counter.finish(limit)))
}

/// Writes a record of up to `window + 1` ids for each window, tagged with its number of targets.
pub(super) fn encode(
    files: &Files,
    tokenizer: &WordTokenizer,
    window: usize,
    scanner: &mut Scanner,
) -> Result<Summary> {
    let words = tokenizer.vocabulary().words().to_vec();
    let mut summary = Summary { counts: vec![0; words.len()], words, targets: 0 };
    for input in &files.inputs {
        let mut lines = LineReader::open(input, files.line_limit_bytes)?;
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
            if lines.ends_line() {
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
