//! Generating with caches, in groups of prompts that fit in memory.
//!
//! The ledger refuses an allocation before it exceeds a limit. A group that it refuses loses only
//! its caches: its sequences keep their tokens and random numbers, and go on in smaller groups.

use std::cell::Cell;
use std::iter::zip;

use tealight_core::internal::Reservation;
use tealight_core::{Error, ErrorKind, KvCache, Result, Tensor};
use tealight_nn::Layer;
use tealight_sys::Bytes;

use super::Decoder;
use crate::generate::Sequence;
use crate::{Generator, Prefixes, packed};

/// How much runs at once.
#[derive(Clone, Copy)]
struct Sizes {
    /// The sequences in a group.
    sequences: usize,
    /// The tokens that a group's caches have room for, unless its one sequence needs more.
    cached_tokens: usize,
    /// The prompts' tokens in one pass.
    piece_tokens: usize,
}

const MOST_SEQUENCES: usize = 32;
const MOST_CACHE_BYTES: usize = 1 << 30;
const MOST_PIECE_TOKENS: usize = 512;
/// Plans for inference leave more than this, even once the weights have been read.
const UNTRIED_CACHE_BYTES: usize = 64 << 20;
/// Each pass reads all the weights, so pieces get smaller than this only for a single sequence.
const FEWEST_SHARED_PIECE_TOKENS: usize = 64;

impl Decoder {
    /// The new ids of each prompt. Call it inside an inference pass, such as `Predictor::run` makes.
    ///
    /// Any number of prompts may be given. They run in groups that fit the memory limits in force, and
    /// a prompt's result does not depend on the others. A sequence also ends when the model has no
    /// position left for it, and a prompt that is longer than the model's positions is an error.
    pub fn generate(
        &self,
        generator: &Generator,
        prompts: &[impl AsRef<[u32]>],
    ) -> Result<Vec<Vec<u32>>> {
        self.stream(generator, prompts, |_, _| Ok(()))
    }

    /// As [`generate`](Self::generate), and calls `receive` with the prompt's index and the id as
    /// soon as a token is chosen. An error from it ends the generation.
    pub fn stream(
        &self,
        generator: &Generator,
        prompts: &[impl AsRef<[u32]>],
        mut receive: impl FnMut(usize, u32) -> Result<()>,
    ) -> Result<Vec<Vec<u32>>> {
        let mut sequences = generator.start(prompts)?;
        for own in &mut sequences {
            self.expect_length("a prompt's length", own.ids.len())?;
            own.room = own.room.min(self.config().max_length() + 1 - own.ids.len());
        }
        // The longest is tried first, so that a refusal comes before any token.
        if let (2.., Some(longest)) =
            (sequences.len(), sequences.iter().max_by_key(|own| capacity(own)))
        {
            self.expect_room_for(longest)?;
        }

        let cached_tokens =
            self.room_bytes().map_or(MOST_CACHE_BYTES, |room| MOST_CACHE_BYTES.min(room / 2))
                / self.token_bytes();
        let mut sizes =
            Sizes { sequences: MOST_SEQUENCES, cached_tokens, piece_tokens: MOST_PIECE_TOKENS };
        let (mut done, receiver_failed) = (0, Cell::new(false));
        let mut receive = |index, id| receive(index, id).inspect_err(|_| receiver_failed.set(true));
        while let Some(skipped) = sequences[done..].iter().position(|own| own.room > 0) {
            done += skipped;
            let count = sizes.group_of(&sequences[done..]);
            let group = &mut sequences[done..done + count];
            match self.finish(generator, group, sizes.piece_tokens, &mut receive) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && !receiver_failed.get() => {
                    sizes =
                        sizes.smaller_than(group).ok_or_else(|| self.refusal(&group[0], error))?;
                }
                outcome => outcome?,
            }
        }
        Ok(sequences.into_iter().map(Sequence::into_new_ids).collect())
    }

    fn finish(
        &self,
        generator: &Generator,
        group: &mut [Sequence],
        piece_tokens: usize,
        receive: impl FnMut(usize, u32) -> Result<()>,
    ) -> Result<()> {
        let _logits = self.reserve_for_sampling(group.len())?;
        let mut caches = self.new_caches(group.iter().map(capacity).max().unwrap_or(0));
        let next_logits = |prefixes: &Prefixes<'_>| {
            if let Some(kept) = prefixes.kept() {
                caches.iter_mut().try_for_each(|cache| cache.select(kept))?;
            }
            let last_states = match prefixes.step() {
                0 => self.prefill(prefixes.sequences(), piece_tokens, &mut caches)?,
                _ => self.hidden_states_after(&prefixes.new_ids()?, &mut caches)?,
            };
            self.head.module().forward(&last_states)
        };
        generator.advance(group, next_logits, receive)
    }

    /// Fills the caches, and gives the state of each sequence's last token: `[sequences, width]`.
    /// Where a sequence is cut into pieces depends on no other sequence.
    fn prefill(
        &self,
        sequences: &[&[u32]],
        piece_tokens: usize,
        caches: &mut [KvCache],
    ) -> Result<Tensor> {
        let (mut rests, mut last_states) = (sequences.to_vec(), Vec::new());
        while rests.iter().any(|rest| !rest.is_empty()) {
            let (mut pieces, mut tokens, mut last_rows) =
                (vec![&[][..]; rests.len()], 0, Vec::new());
            for (piece, rest) in zip(&mut pieces, &mut rests).filter(|(_, rest)| !rest.is_empty()) {
                let length = rest.len().min(piece_tokens);
                if tokens + length > piece_tokens {
                    break;
                }
                ((*piece, *rest), tokens) = (rest.split_at(length), tokens + length);
                last_rows.extend(rest.is_empty().then_some(tokens as u32 - 1));
            }
            let states = self.hidden_states_after(&packed::pack(&pieces)?, caches)?;
            if let count @ 1.. = last_rows.len() {
                last_states.push(states.select_rows(&Tensor::ids(last_rows, [count])?)?);
            }
        }
        Tensor::concatenate(&Vec::from_iter(&last_states), 0)
    }

    fn new_caches(&self, tokens: usize) -> Vec<KvCache> {
        (0..self.config().layer_count()).map(|_| KvCache::with_capacity(tokens)).collect()
    }

    /// Counts the host's copy of the logits, and the ids that sampling sorts.
    fn reserve_for_sampling(&self, sequences: usize) -> Result<Reservation> {
        let numbers = (sequences + 1).saturating_mul(self.config().vocabulary_size());
        Reservation::on_host(numbers.saturating_mul(size_of::<f32>()))
    }

    /// The bytes of one token's keys and values in all layers, in float32.
    fn token_bytes(&self) -> usize {
        let config = self.config();
        2 * config.layer_count() * config.key_value_heads() * config.head_width() * size_of::<f32>()
    }

    /// What a stated limit leaves free on the model's device.
    fn room_bytes(&self) -> Option<usize> {
        let memory = self.device().memory();
        memory.limit_bytes.map(|limit| limit.saturating_sub(memory.used_bytes))
    }

    /// Refuses a sequence whose caches cannot fit. That costs a pass, unless there is room to spare.
    fn expect_room_for(&self, sequence: &Sequence) -> Result<()> {
        let bytes = capacity(sequence).saturating_mul(self.token_bytes());
        if self.room_bytes().is_none_or(|room| bytes <= UNTRIED_CACHE_BYTES.min(room / 4)) {
            return Ok(());
        }
        self.try_capacity(capacity(sequence)).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => self.refusal(sequence, error),
            _ => error,
        })
    }

    /// Computes the logits of one token, with caches that have room for this many.
    fn try_capacity(&self, tokens: usize) -> Result<()> {
        let (_logits, mut caches) = (self.reserve_for_sampling(1)?, self.new_caches(tokens));
        let state = self.hidden_states_after(&packed::pack(&[&[0]])?, &mut caches)?;
        self.head.module().forward(&state)?.to_vec().map(drop)
    }

    /// Says how many tokens do fit, which it finds by trying fewer and fewer.
    fn refusal(&self, sequence: &Sequence, error: Error) -> Error {
        let fewer = |&tokens: &usize| (tokens > 1).then_some(tokens * 3 / 4);
        // In 16 bits a token takes half as much.
        let most = self.room_bytes().map_or(usize::MAX, |room| 2 * room / self.token_bytes());
        let first = (capacity(sequence) * 3 / 4).min(most).max(1);
        if self.try_capacity(1).is_err() {
            let cause = error.to_string();
            return ErrorKind::OutOfMemory.error(format!(
                "there is no room to generate a single token: {} Raise --memory or --gpu-memory",
                cause.lines().next().unwrap_or_default()
            ));
        }
        let mut tried = std::iter::successors(Some(first), fewer);
        let fitting = tried.find(|&tokens| self.try_capacity(tokens).is_ok()).unwrap_or(1);
        ErrorKind::OutOfMemory.error(format!(
            "prompt {} does not fit in memory: it has {} tokens and may gain {}, whose keys and \
             values take up to {}. There is room for {fitting} tokens in all. Lower \
             --max-new-tokens, shorten the prompt, or raise --memory or --gpu-memory",
            sequence.index,
            sequence.ids.len(),
            sequence.room,
            Bytes(capacity(sequence).saturating_mul(self.token_bytes())),
        ))
    }
}

/// The tokens that a sequence may put into the caches. Its last one is never fed to the model.
fn capacity(sequence: &Sequence) -> usize {
    if sequence.room == 0 { 0 } else { sequence.ids.len() + sequence.room - 1 }
}

impl Sizes {
    /// How many of the first sequences make a group. Each gets the room that the longest needs.
    fn group_of(self, sequences: &[Sequence]) -> usize {
        let mut longest = 0;
        let fitting = zip(1..=self.sequences, sequences).take_while(|&(count, own)| {
            longest = capacity(own).max(longest);
            count * longest <= self.cached_tokens
        });
        fitting.count().max(1)
    }

    /// The sizes to try after `group` has run out of memory, if there are smaller ones.
    fn smaller_than(self, group: &[Sequence]) -> Option<Self> {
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
