//! Continuing a batch of prompts a token at a time, with any model.

use std::fmt;
use std::iter::zip;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight_core::{Error, Result, Tensor};

use super::sampling::Sampling;
use crate::packed;

const NAME: &str = "generation";

/// Continues prompts of ids, with any model that gives the next token's logits.
///
/// A sequence's random numbers follow from the seed and its prompt, so its result does not depend on
/// the other prompts or on their order. Call it inside an inference pass.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_models::{Generator, Sampling};
/// // Row `id` holds the logits of the token after `id`: 0 is followed by 1, 1 by 2, and 2 by 0.
/// let table = Tensor::new([0., 9., 0., 0., 0., 9., 9., 0., 0.], [3, 3])?;
/// let generator = Generator::new(Sampling::greedy(), 10).stop_ids([0]);
/// let ids = generator.generate(&[[0], [1]], |prefixes| table.look_up(&prefixes.ids()?))?;
/// assert_eq!(ids, [vec![1, 2], vec![2]]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Generator {
    sampling: Sampling,
    max_new_tokens: usize,
    stop_ids: Vec<u32>,
    suppressed_ids: Vec<u32>,
    seeds: Option<Vec<u64>>,
    limits: Option<Vec<usize>>,
}

/// A prompt with the tokens that it has gained. Its generation can be interrupted and taken up again.
pub(crate) struct Sequence {
    pub ids: Vec<u32>,
    /// The number of tokens that it may still gain.
    pub room: usize,
    /// The place of its prompt among all.
    pub index: usize,
    prompt_length: usize,
    random: StdRng,
}

impl Sequence {
    pub(super) fn new(index: usize, ids: Vec<u32>, room: usize, random: StdRng) -> Self {
        Self { prompt_length: ids.len(), ids, room, index, random }
    }

    pub fn into_new_ids(mut self) -> Vec<u32> {
        self.ids.split_off(self.prompt_length)
    }
}

/// The unfinished sequences, in the order of their prompts. A model gives the next logits for each.
pub struct Prefixes<'a> {
    sequences: Vec<&'a [u32]>,
    prompts: &'a [usize],
    kept: Option<&'a [usize]>,
    step: usize,
}

impl Generator {
    /// Adds at most `max_new_tokens` to each prompt.
    pub fn new(sampling: Sampling, max_new_tokens: usize) -> Self {
        let (stop_ids, suppressed_ids, seeds, limits) = Default::default();
        Self { sampling, max_new_tokens, stop_ids, suppressed_ids, seeds, limits }
    }

    /// Ids that end a sequence. They are not a part of its result. Default: none.
    pub fn stop_ids(self, ids: impl Into<Vec<u32>>) -> Self {
        Self { stop_ids: ids.into(), ..self }
    }

    /// Ids that are never chosen, such as padding. Default: none.
    pub fn suppress_ids(self, ids: impl Into<Vec<u32>>) -> Self {
        Self { suppressed_ids: ids.into(), ..self }
    }

    /// A seed for each prompt, so that equal prompts get different samples. Default: the
    /// [`Sampling`]'s seed for all.
    pub fn seeds(self, seeds: impl IntoIterator<Item = u64>) -> Self {
        Self { seeds: Some(Vec::from_iter(seeds)), ..self }
    }

    /// The most new tokens for each prompt, where that is below `max_new_tokens`. Default: that for all.
    pub fn limits(self, limits: impl IntoIterator<Item = usize>) -> Self {
        Self { limits: Some(Vec::from_iter(limits)), ..self }
    }

    /// The new ids of each prompt.
    ///
    /// `next_logits` returns `[sequences, vocabulary]`, or packed logits `[tokens, vocabulary]` of
    /// which each sequence's last row is used.
    pub fn generate(
        &self,
        prompts: &[impl AsRef<[u32]>],
        next_logits: impl FnMut(&Prefixes<'_>) -> Result<Tensor>,
    ) -> Result<Vec<Vec<u32>>> {
        self.stream(prompts, next_logits, |_, _| Ok(()))
    }

    /// As [`generate`](Self::generate), and calls `receive` with the prompt's index and the id as
    /// soon as a token is chosen. An error from it ends the generation.
    pub fn stream(
        &self,
        prompts: &[impl AsRef<[u32]>],
        next_logits: impl FnMut(&Prefixes<'_>) -> Result<Tensor>,
        receive: impl FnMut(usize, u32) -> Result<()>,
    ) -> Result<Vec<Vec<u32>>> {
        let mut sequences = self.start(prompts)?;
        self.advance(&mut sequences, next_logits, receive)?;
        Ok(sequences.into_iter().map(Sequence::into_new_ids).collect())
    }

    /// Checks the options and the prompts.
    pub(crate) fn start(&self, prompts: &[impl AsRef<[u32]>]) -> Result<Vec<Sequence>> {
        let counts = [
            ("the number of seeds", self.seeds.as_ref().map(Vec::len)),
            ("the number of limits", self.limits.as_ref().map(Vec::len)),
        ];
        for (setting, count) in counts {
            if let Some(count) = count.filter(|&count| count != prompts.len()) {
                let expected = format!("{}, one for each prompt", prompts.len());
                return Err(Error::setting(setting, count, expected));
            }
        }
        self.sampling.check()?;
        let start = |(index, ids): (usize, &[u32])| {
            if ids.is_empty() {
                let found = format!("0 for prompt {index}");
                let expected = "at least 1, such as a start id";
                return Err(Error::setting("a prompt's length", found, expected));
            }
            let seed = self.seeds.as_ref().map_or(self.sampling.seed, |seeds| seeds[index]);
            let limit = self.limits.as_ref().map_or(usize::MAX, |limits| limits[index]);
            let room = limit.min(self.max_new_tokens);
            Ok(Sequence::new(index, ids.to_vec(), room, random_numbers(seed, ids)))
        };
        prompts.iter().map(AsRef::as_ref).enumerate().map(start).collect()
    }

    /// Continues the sequences that have room, until none has.
    pub(crate) fn advance(
        &self,
        sequences: &mut [Sequence],
        mut next_logits: impl FnMut(&Prefixes<'_>) -> Result<Tensor>,
        mut receive: impl FnMut(usize, u32) -> Result<()>,
    ) -> Result<()> {
        let mut unfinished = Vec::from_iter(sequences.iter_mut().filter(|own| own.room > 0));
        let (mut kept, mut step) = (None::<Vec<usize>>, 0);
        while !unfinished.is_empty() {
            let count = unfinished.len();
            let logits = next_logits(&Prefixes {
                sequences: unfinished.iter().map(|own| &own.ids[..]).collect(),
                prompts: &Vec::from_iter(unfinished.iter().map(|own| own.index)),
                kept: kept.as_deref(),
                step,
            })?;
            let (mut logits, vocabulary) = last_rows(&logits, count)?;
            self.expect_ids_below(vocabulary)?;
            for (sequence, logits) in zip(&mut unfinished, logits.chunks_mut(vocabulary)) {
                self.suppressed_ids.iter().for_each(|&id| logits[id as usize] = f32::NEG_INFINITY);
                let id = self.sampling.choose(logits, sequence.random.random())?;
                if self.stop_ids.contains(&id) {
                    sequence.room = 0;
                } else {
                    sequence.ids.push(id);
                    sequence.room -= 1;
                    receive(sequence.index, id)?;
                }
            }
            let going_on = Vec::from_iter((0..count).filter(|&place| unfinished[place].room > 0));
            unfinished.retain(|own| own.room > 0);
            (kept, step) = ((going_on.len() < count).then_some(going_on), step + 1);
        }
        Ok(())
    }

    fn expect_ids_below(&self, vocabulary: usize) -> Result<()> {
        let mut ids = self.stop_ids.iter().chain(&self.suppressed_ids);
        ids.find(|&&id| id as usize >= vocabulary).map_or(Ok(()), |id| {
            let expected = format!("below {vocabulary}, the number of logits");
            Err(Error::setting("a stop id or suppressed id", id, expected))
        })
    }
}

impl Prefixes<'_> {
    /// Each sequence so far, with its prompt, as packed ids `[tokens]`.
    pub fn ids(&self) -> Result<Tensor> {
        self.last_ids(usize::MAX)
    }

    /// The last `context` ids of each sequence, packed, for a model whose context is limited.
    pub fn last_ids(&self, context: usize) -> Result<Tensor> {
        if context == 0 {
            return Err(Error::setting("the context length", 0, "at least 1"));
        }
        let ends = self.sequences.iter().map(|ids| &ids[ids.len().saturating_sub(context)..]);
        packed::pack(&Vec::from_iter(ends))
    }

    /// For a model with a cache, the packed ids that it has not seen: first the prompts, and then
    /// one id for each sequence.
    pub fn new_ids(&self) -> Result<Tensor> {
        if self.step == 0 { self.ids() } else { self.last_ids(1) }
    }

    /// If sequences have ended since the previous call, the places that the others had in that call.
    /// A cache must drop the rest.
    pub fn kept(&self) -> Option<&[usize]> {
        self.kept
    }

    /// The index of each sequence's prompt.
    pub fn prompts(&self) -> &[usize] {
        self.prompts
    }

    /// Each sequence so far, with its prompt.
    pub fn sequences(&self) -> &[&[u32]] {
        &self.sequences
    }

    /// The number of tokens that each sequence has gained.
    pub fn step(&self) -> usize {
        self.step
    }
}

impl fmt::Debug for Prefixes<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Prefixes(prompts {:?}, step {})", self.prompts, self.step)
    }
}

/// The prompt is a part of the seed, so that the draws of a batch's sequences are not all alike.
fn random_numbers(seed: u64, prompt: &[u32]) -> StdRng {
    let next =
        |mut random: StdRng, &id| StdRng::seed_from_u64(random.random::<u64>() ^ u64::from(id));
    prompt.iter().fold(StdRng::seed_from_u64(seed), next)
}

/// The last logits of each of `count` sequences, and the size of the vocabulary.
fn last_rows(logits: &Tensor, count: usize) -> Result<(Vec<f32>, usize)> {
    let packed = logits
        .rows()
        .filter(|rows| rows.example_count() == count && rows.lengths().all(|length| length > 0));
    let (ends, vocabulary) = match (logits.shape(), packed) {
        (&[rows, vocabulary @ (1..)], _) if rows == count => {
            return Ok((logits.to_vec()?, vocabulary));
        }
        (&[_, vocabulary @ (1..)], Some(rows)) => {
            ((0..count).map(|sequence| rows.rows_of(sequence).end).collect(), vocabulary)
        }
        (&[rows @ (1..), vocabulary @ (1..)], None) if count == 1 => (vec![rows], vocabulary),
        (shape, _) => {
            let problem = format!(
                "takes logits [{count}, vocabulary], or [tokens, vocabulary] with the rows of \
                 {count} sequences, but was given {shape:?}"
            );
            return Err(Error::shape(NAME, problem));
        }
    };
    // A slice of a head's logits computes only its own rows.
    let rows = ends.into_iter().map(|end| logits.slice(0, end - 1..end)?.to_vec());
    Ok((rows.collect::<Result<Vec<_>>>()?.concat(), vocabulary))
}
