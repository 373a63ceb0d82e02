//! Batched beam search with a key-value cache.

use tealight_core::{Error, ErrorKind, Pass, Result, Tensor};
use tealight_nn::{Block, DecoderBlock};

use super::Transformer;
use crate::{BeamSearch, Beams, packed};

/// For a pass that has no token limit.
const DEFAULT_TOKEN_LIMIT: usize = 4096;

/// One decoder block's key-value cache.
struct Cache {
    /// The keys and values of each source, shared by all its beams.
    memory: [Tensor; 2],
    /// The keys and values of each beam's tokens so far, `[beams, time, width]`.
    past: Option<[Tensor; 2]>,
}

/// The most ids that the translation of `source` may have.
fn max_length(source: &[u32]) -> usize {
    2 * source.len() + 10
}

impl Transformer {
    /// The most ids of a source that [`translate`](Self::translate) takes.
    pub(super) const LONGEST_SOURCE: usize = 1024;

    /// Each source's translation, in order, without the start and stop tokens. Call it inside an
    /// inference pass.
    ///
    /// The sources are encoded as in training, with at most 1,024 ids. A translation ends at the
    /// stop token, or at twice its source's length plus 10. An empty source gives no ids.
    ///
    /// Sentences of similar length are batched up to the pass's [token limit](Pass::token_limit),
    /// and in smaller batches if memory runs out. Batching does not change a translation.
    pub fn translate(
        &self,
        sources: &[impl AsRef<[u32]>],
        start_and_stop: [u32; 2],
        search: &BeamSearch,
    ) -> Result<Vec<Vec<u32>>> {
        let [start, stop] = start_and_stop;
        let sources = Vec::from_iter(sources.iter().map(AsRef::as_ref));
        let vocabulary = self.config.vocabulary;
        if stop as usize >= vocabulary {
            let expected = format!("below the vocabulary of {vocabulary}");
            return Err(Error::setting("the stop mark", stop, expected));
        }
        if let Some(at) = sources.iter().position(|source| source.len() > Self::LONGEST_SOURCE) {
            return Err(ErrorKind::Data.error(format!(
                "sentence {} has {} tokens, and the most that can be translated is {}. Split it",
                at + 1,
                sources[at].len(),
                Self::LONGEST_SOURCE
            )));
        }
        let mut waiting = Vec::from_iter((0..sources.len()).filter(|&at| !sources[at].is_empty()));
        waiting.sort_by_key(|&at| sources[at].len());

        let mut translations = vec![Vec::new(); sources.len()];
        let mut limit = Pass::current_token_limit().unwrap_or(DEFAULT_TOKEN_LIMIT);
        while let Some(&longest) = waiting.last() {
            let count =
                (limit / self.tokens_to_search(sources[longest], search)).clamp(1, waiting.len());
            let group = &waiting[waiting.len() - count..];
            let own = Vec::from_iter(group.iter().map(|&at| sources[at]));
            match self.translate_batch(&own, [start, stop], search) {
                // A plan that recomputes blocks has less room than its token limit suggests.
                Err(Error::OutOfMemory(_)) if count > 1 => limit /= 2,
                found => {
                    group.iter().zip(found?).for_each(|(&at, ids)| translations[at] = ids);
                    waiting.truncate(waiting.len() - count);
                }
            }
        }
        Ok(translations)
    }

    /// The memory of the longest search for `source`, expressed in tokens of a training pass.
    fn tokens_to_search(&self, source: &[u32], search: &BeamSearch) -> usize {
        let config = &self.config;
        // The floats per token that the blocks save for the backward pass.
        let trained = config.encoder_layers * (6 * config.width + config.inner)
            + config.decoder_layers * (11 * config.width + config.inner);
        // A step copies the cache of one block at a time, and so does attention on a GPU.
        let cached = 2 * (config.decoder_layers + 2) * config.width;
        let tokens = source.len().saturating_add(search.width().saturating_mul(max_length(source)));
        tokens.saturating_mul(cached).div_ceil(trained).max(source.len())
    }

    fn translate_batch(
        &self,
        sources: &[&[u32]],
        start_and_stop: [u32; 2],
        search: &BeamSearch,
    ) -> Result<Vec<Vec<u32>>> {
        let mut caches = self.new_caches(sources)?;
        let max_lengths = Vec::from_iter(sources.iter().map(|source| max_length(source)));
        search.run(start_and_stop, &max_lengths, |beams| {
            let position = self.sinusoids(beams.length()..beams.length() + 1)?;
            let mut tokens = self.embed_at(beams.last_ids(), &position)?;
            for (block, cache) in self.decoder.iter().zip(&mut caches) {
                let [keys, values] = cache.take_past(beams, &tokens)?;
                let inputs = [&tokens, &keys, &values, &cache.memory[0], &cache.memory[1]];
                let [output, past @ ..]: [Tensor; 3] =
                    block.call(inputs, |block, [tokens, keys, values, memory @ ..]| {
                        block.step(tokens, [keys, values], memory)
                    })?;
                (tokens, cache.past) = (output, Some(past));
            }
            self.logits(&tokens)
        })
    }

    fn new_caches(&self, sources: &[&[u32]]) -> Result<Vec<Cache>> {
        let encoded = self.encode(&packed::pack(sources)?)?;
        let cache = |block: &Block<DecoderBlock>| {
            let memory =
                block.call([&encoded], |block, [encoded]| block.project_memory(encoded))?;
            Ok(Cache { memory, past: None })
        };
        self.decoder.iter().map(cache).collect()
    }
}

impl Cache {
    /// The keys and values that each beam inherits from its parent. `tokens` is `[beams, width]`.
    fn take_past(&mut self, beams: &Beams, tokens: &Tensor) -> Result<[Tensor; 2]> {
        let Some(past) = self.past.take() else {
            let nothing = tokens.unsqueeze(1)?.slice(1, 0..0)?;
            return Ok([nothing.clone(), nothing]);
        };
        let [keys, values] = past.map(|past| past.select_rows(beams.parents()));
        Ok([keys?, values?])
    }
}
