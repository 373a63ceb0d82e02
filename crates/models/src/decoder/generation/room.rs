//! The memory that a generation holds, and the refusal of one that cannot fit.

use tealight_core::internal::Reservation;
use tealight_core::{Error, ErrorKind, KvCache, Result};
use tealight_nn::Layer;
use tealight_sys::Bytes;

use super::sizes::capacity;
use crate::decoder::Decoder;
use crate::generate::Sequence;
use crate::packed;

/// Plans for inference leave more than this, even once the weights have been read.
const UNTRIED_CACHE_BYTES: usize = 64 << 20;

impl Decoder {
    pub(super) fn new_caches(&self, tokens: usize) -> Vec<KvCache> {
        (0..self.config().layer_count()).map(|_| KvCache::with_capacity(tokens)).collect()
    }

    /// Counts the host's copy of the logits, and the ids that sampling sorts.
    pub(super) fn reserve_for_sampling(&self, sequences: usize) -> Result<Reservation> {
        let numbers = (sequences + 1).saturating_mul(self.config().vocabulary_size());
        Reservation::on_host(numbers.saturating_mul(size_of::<f32>()))
    }

    /// What a stated limit leaves free on the model's device.
    pub(super) fn room_bytes(&self) -> Option<usize> {
        let memory = self.device().memory();
        memory.limit_bytes.map(|limit| limit.saturating_sub(memory.used_bytes))
    }

    /// Refuses a sequence whose caches cannot fit. That costs a pass, unless there is room to spare.
    pub(super) fn expect_room_for(&self, sequence: &Sequence) -> Result<()> {
        let bytes = self.config().cache_bytes(capacity(sequence));
        if self.room_bytes().is_none_or(|room| bytes <= UNTRIED_CACHE_BYTES.min(room / 4)) {
            return Ok(());
        }
        self.try_capacity(capacity(sequence)).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => self.refusal(sequence),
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
    pub(super) fn refusal(&self, sequence: &Sequence) -> Error {
        let fewer = |&tokens: &usize| (tokens > 1).then_some(tokens * 3 / 4);
        // In 16 bits a token takes half as much.
        let most =
            self.room_bytes().map_or(usize::MAX, |room| 2 * (room / self.config().cache_bytes(1)));
        let first = (capacity(sequence) * 3 / 4).min(most).max(1);
        if self.try_capacity(1).is_err() {
            return ErrorKind::OutOfMemory.error(
                "there is no room to generate a single token. Raise --memory or --gpu-memory",
            );
        }
        let mut tried = std::iter::successors(Some(first), fewer);
        let fitting = tried.find(|&tokens| self.try_capacity(tokens).is_ok()).unwrap_or(1);
        ErrorKind::OutOfMemory.error(format!(
            "a prompt does not fit in memory: it has {} tokens and may gain {}, whose keys and \
             values take up to {}. There is room for {fitting} tokens in all. Lower \
             --max-new-tokens, shorten the prompt, or raise --memory or --gpu-memory",
            sequence.ids.len(),
            sequence.room,
            Bytes(self.config().cache_bytes(capacity(sequence))),
        ))
    }
}
