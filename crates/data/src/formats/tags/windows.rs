//! Cuts a text's words into overlapping windows.

use tealight_core::IGNORED_LABEL;

use crate::fingerprint::Fingerprint;
use crate::io::{quoted, record_words};
use crate::tokenizers::pretrained::{PretrainedTokenizer, inputs};
use crate::{DataError, Example, Field, Result};

/// How words become a tagger's inputs.
///
/// Each word is tokenized by itself, as if after a space. A window holds whole words. Every word is
/// labelled in exactly one window, on its first piece, and is only context in any other.
#[derive(Clone, Debug)]
pub struct WordWindows {
    tokenizer: PretrainedTokenizer,
    /// The tokens that fit between the special ones.
    room: usize,
    stride: usize,
}

/// Some of a text's words, with the special tokens around them.
#[derive(Clone, Debug)]
pub struct WordWindow {
    ids: Vec<u32>,
    first_pieces: Vec<usize>,
}

impl WordWindows {
    /// Windows of at most `max_length` tokens, where neighbours share up to `stride` of them.
    pub fn new(tokenizer: &PretrainedTokenizer, max_length: usize, stride: usize) -> Result<Self> {
        let special = tokenizer.single_template().len();
        let room = max_length.saturating_sub(special);
        if room <= stride {
            let problem = format!(
                "windows of {max_length} tokens, {special} of them special, cannot overlap by \
                 {stride}. Lower --stride to about a quarter of the length, or raise --max-length"
            );
            return Err(DataError::bad_option("stride", problem));
        }
        Ok(Self { tokenizer: tokenizer.clone(), room, stride })
    }

    /// The windows of a text, whose [`first_pieces`](WordWindow::first_pieces) are one for each word.
    ///
    /// A word that has no tokens is read as the unknown token. Of a word that is longer than a
    /// window, only the start is read.
    pub fn cut(&self, words: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<WordWindow>> {
        // Word `i` has the pieces from `starts[i]` to `starts[i + 1]`.
        let (mut pieces, mut starts) = (Vec::new(), vec![0]);
        for word in words {
            pieces.extend(self.pieces(word.as_ref())?);
            starts.push(pieces.len());
        }
        let (template, count) = (self.tokenizer.single_template(), starts.len() - 1);
        let (mut windows, mut first, mut labelled) = (Vec::new(), 0, 0);
        while labelled < count {
            let end = starts.partition_point(|&start| start <= starts[first] + self.room) - 1;
            // The next window shares what it can while it has room for the word at `end`.
            let next = starts.get(end + 1).map_or(end, |&after| {
                let shared = starts[end].saturating_sub(self.stride);
                starts.partition_point(|&start| start < shared.max(after.saturating_sub(self.room)))
            });
            // Of the shared words, each window labels those that have more context in it.
            let own = labelled..(next + end).div_ceil(2).max(labelled + 1);
            let position = |word: usize| template.before.len() + starts[word] - starts[first];
            windows.push(WordWindow {
                ids: [&template.before, &pieces[starts[first]..starts[end]], &template.after]
                    .concat(),
                first_pieces: own.clone().map(position).collect(),
            });
            (first, labelled) = (next, own.end);
        }
        Ok(windows)
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        self.tokenizer.fingerprint().number(self.room as u64).number(self.stride as u64)
    }

    fn pieces(&self, word: &str) -> Result<Vec<u32>> {
        let tokenizer = &self.tokenizer;
        let mut ids = tokenizer.encoder(false).tokens(&format!(" {word}"), 0, self.room)?.ids;
        ids.truncate(self.room);
        if ids.is_empty() {
            let mut names =
                tokenizer.special_token("unk_token").into_iter().chain(["[UNK]", "<unk>"]);
            ids.push(names.find_map(|name| tokenizer.token_to_id(name)).ok_or_else(|| {
                let problem = format!("it has no token for {}, and no `unk_token`", quoted(word));
                DataError::bad_option("tokenizer", problem)
            })?);
        }
        Ok(ids)
    }
}

impl WordWindow {
    /// The tokens' ids.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// The position of the first piece of each word that this window labels.
    pub fn first_pieces(&self) -> &[usize] {
        &self.first_pieces
    }

    /// The ids and their segments as inputs, with no target.
    pub fn example(&self) -> Example {
        Example::from_fields(inputs(self.ids.clone(), usize::MAX, 0), [])
    }

    /// Little-endian words: the ids, and then a target for each. It takes its own from `targets`.
    pub(super) fn record(&self, targets: &mut impl Iterator<Item = u32>) -> Vec<u8> {
        let mut labels = vec![IGNORED_LABEL; self.ids.len()];
        self.first_pieces.iter().zip(targets).for_each(|(&piece, target)| labels[piece] = target);
        self.ids.iter().chain(&labels).flat_map(|word| word.to_le_bytes()).collect()
    }

    pub(super) fn decode(record: &[u8]) -> Option<Example> {
        let mut ids = Vec::from_iter(record_words(record));
        let labels = ids.split_off(ids.len() / 2);
        Some(Example::from_fields(inputs(ids, usize::MAX, 0), [Field::id_sequence(labels)]))
    }
}
