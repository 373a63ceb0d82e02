//! How many prompts run together, and how many of their tokens in one pass.

use std::iter::zip;

use crate::generate::Sequence;

/// How much runs at once.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    /// The sequences in a group.
    sequences: usize,
    /// The tokens that a group's caches have room for, unless its one sequence needs more.
    cached_tokens: usize,
    /// The prompts' tokens in one pass.
    pub piece_tokens: usize,
}

const MOST_SEQUENCES: usize = 32;
const MOST_CACHE_BYTES: usize = 1 << 30;
const MOST_PIECE_TOKENS: usize = 512;
/// Each pass reads all the weights, so pieces get smaller than this only for a single sequence.
const FEWEST_SHARED_PIECE_TOKENS: usize = 64;

/// The tokens that a sequence may put into the caches. Its last one is never fed to the model.
pub(super) fn capacity(sequence: &Sequence) -> usize {
    if sequence.room == 0 { 0 } else { sequence.ids.len() + sequence.room - 1 }
}

impl Sizes {
    /// The sizes to try first. The caches get half of the room, if that is known.
    pub fn first(room_bytes: Option<usize>, token_bytes: usize) -> Self {
        let cache_bytes =
            room_bytes.map_or(MOST_CACHE_BYTES, |room| MOST_CACHE_BYTES.min(room / 2));
        let cached_tokens = cache_bytes / token_bytes;
        Self { sequences: MOST_SEQUENCES, cached_tokens, piece_tokens: MOST_PIECE_TOKENS }
    }

    /// How many of the first sequences make a group. Each gets the room that the longest needs.
    pub fn group_of(self, sequences: &[Sequence]) -> usize {
        let mut longest = 0;
        let fitting = zip(1..=self.sequences, sequences).take_while(|&(count, own)| {
            longest = capacity(own).max(longest);
            count * longest <= self.cached_tokens
        });
        fitting.count().max(1)
    }

    /// The sizes to try after `group` has run out of memory, if there are smaller ones.
    pub fn smaller_than(self, group: &[Sequence]) -> Option<Self> {
        let tokens = self.piece_tokens.min(group.iter().map(|own| own.ids.len()).sum());
        match group.len() {
            1 => (tokens > 1).then_some(Self { piece_tokens: tokens.div_ceil(4), ..self }),
            count => {
                let fewest = FEWEST_SHARED_PIECE_TOKENS.min(self.piece_tokens);
                Some(Self { sequences: count / 2, piece_tokens: fewest.max(tokens / 2), ..self })
            }
        }
    }
}
