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
        let (stop_ids, suppressed_ids, seeds) = Default::default();
        Self { sampling, max_new_tokens, stop_ids, suppressed_ids, seeds }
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
        let seeds = self.seeds.clone().unwrap_or_else(|| vec![self.sampling.seed; prompts.len()]);
        if seeds.len() != prompts.len() {
            let expected = format!("{}, one for each prompt", prompts.len());
            return Err(Error::setting("the number of seeds", seeds.len(), expected));
        }
        let prompts = zip(prompts.iter().map(AsRef::as_ref), seeds);
        let prompts = prompts.map(|(ids, seed)| (ids.to_vec(), random_numbers(seed, ids)));
        self.run(prompts.collect(), next_logits, receive)
    }

    /// Takes each prompt with its random numbers.
    pub(super) fn run(
        &self,
        mut sequences: Vec<(Vec<u32>, StdRng)>,
        mut next_logits: impl FnMut(&Prefixes<'_>) -> Result<Tensor>,
        mut receive: impl FnMut(usize, u32) -> Result<()>,
    ) -> Result<Vec<Vec<u32>>> {
        self.sampling.check()?;
        let prompt_lengths = Vec::from_iter(sequences.iter().map(|(ids, _)| ids.len()));
        if let Some(index) = prompt_lengths.iter().position(|&length| length == 0) {
            let found = format!("0 for prompt {index}");
            return Err(Error::setting(
                "a prompt's length",
                found,
                "at least 1, such as a start id",
            ));
        }
        let (mut unfinished, mut kept) = (Vec::from_iter(0..sequences.len()), None::<Vec<usize>>);
        for step in 0..self.max_new_tokens {
            if unfinished.is_empty() {
                break;
            }
            let logits = next_logits(&Prefixes {
                sequences: unfinished.iter().map(|&prompt| &sequences[prompt].0[..]).collect(),
                prompts: &unfinished,
                kept: kept.as_deref(),
                step,
            })?;
            let (mut logits, vocabulary) = last_rows(&logits, unfinished.len())?;
            self.expect_ids_below(vocabulary)?;
            let mut going_on = Vec::new();
            for (place, logits) in logits.chunks_mut(vocabulary).enumerate() {
                let (ids, random) = &mut sequences[unfinished[place]];
                self.suppressed_ids.iter().for_each(|&id| logits[id as usize] = f32::NEG_INFINITY);
                let id = self.sampling.choose(logits, random.random())?;
                if !self.stop_ids.contains(&id) {
                    ids.push(id);
                    going_on.push(place);
                    receive(unfinished[place], id)?;
                }
            }
            let has_fewer = going_on.len() < unfinished.len();
            unfinished = going_on.iter().map(|&place| unfinished[place]).collect();
            kept = has_fewer.then_some(going_on);
        }
        Ok(zip(sequences, prompt_lengths)
            .map(|((mut ids, _), start)| ids.split_off(start))
            .collect())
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
