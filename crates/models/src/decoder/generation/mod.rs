//! Generating with caches, in groups of prompts that fit in memory.
//!
//! The ledger refuses an allocation before it exceeds a limit. A group that it refuses loses only
//! its caches: its sequences keep their tokens and random numbers, and go on in smaller groups.

mod room;
mod sizes;

use std::cell::Cell;
use std::iter::zip;

use sizes::{Sizes, capacity};
use tealight_core::{ErrorKind, KvCache, Pass, Result, Tensor};
use tealight_nn::Layer;

use super::Decoder;
use crate::generate::Sequence;
use crate::{Generator, Prefixes, packed};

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
        if Pass::is_training() {
            let problem = "a decoder cannot generate in a training pass. Call it inside \
                           `Pass::inference().run(..)`";
            return Err(ErrorKind::Model.error(problem));
        }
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

        let mut sizes = Sizes::first(self.room_bytes(), self.config().cache_bytes(1));
        let (mut done, receiver_failed) = (0, Cell::new(false));
        let mut receive = |index, id| receive(index, id).inspect_err(|_| receiver_failed.set(true));
        while let Some(skipped) = sequences[done..].iter().position(|own| own.room > 0) {
            done += skipped;
            let count = sizes.group_of(&sequences[done..]);
            let group = &mut sequences[done..done + count];
            match self.finish(generator, group, sizes.piece_tokens, &mut receive) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && !receiver_failed.get() => {
                    sizes = sizes.smaller_than(group).ok_or_else(|| self.refusal(&group[0]))?;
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
}
