use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight_core::{Error, ErrorKind, Result};
use tealight_data::{Vocabulary, WordTokenizer};
use tealight_nn::Layer;
use tealight_sys::warn;

use crate::packed;

/// How a language model's next word is chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sampling {
    temperature: f64,
    top_k: Option<usize>,
    seed: u64,
}

impl Sampling {
    /// The context length in words, which is the longest example of a default `TextCorpus`.
    const CONTEXT: usize = 128;

    /// Always the likeliest word.
    pub fn greedy() -> Self {
        Self::temperature(0.0)
    }

    /// Draws from the softmax of the logits divided by `temperature`. Zero is greedy.
    pub fn temperature(temperature: f64) -> Self {
        Self { temperature, top_k: None, seed: 0 }
    }

    /// Draws among the `top_k` likeliest words only. Default: among all.
    pub fn top_k(self, top_k: impl Into<Option<usize>>) -> Self {
        Self { top_k: top_k.into(), ..self }
    }

    /// Default: 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    fn check(&self) -> Result<()> {
        if !(0.0..f64::INFINITY).contains(&self.temperature) {
            return Err(Error::setting("the temperature", self.temperature, "0 or more"));
        }
        if self.top_k == Some(0) {
            return Err(Error::setting("top-k", 0, "at least 1"));
        }
        Ok(())
    }

    /// The `count` words that follow `prompt`, never padding or the unknown word. Call it inside an
    /// inference pass. The model turns a sequence of ids into logits, at each position or the last.
    /// A prompt that is mostly unknown is refused.
    pub fn continue_text(
        &self,
        model: &impl Layer,
        tokenizer: &WordTokenizer,
        prompt: &str,
        count: usize,
    ) -> Result<String> {
        self.check()?;
        let mut ids = tokenizer.encode(prompt);
        let prompt_len = ids.len();
        if prompt_len == 0 {
            return Err(Error::setting("the prompt", format!("{prompt:?}"), "at least one word"));
        }
        tokenizer.check_known(prompt)?;
        if let unknown @ 1.. =
            ids.iter().filter(|&&id| id == Vocabulary::UNKNOWN && count > 0).count()
        {
            warn(format_args!(
                "words of the prompt that the model does not know: {unknown} of {prompt_len}"
            ));
        }
        let mut random = StdRng::seed_from_u64(self.seed);
        for _ in 0..count {
            let context = &ids[ids.len().saturating_sub(Self::CONTEXT)..];
            let logits = model.forward(&packed::pack(&[context])?)?;
            let positions = logits.shape().first().copied().unwrap_or(0);
            let logits = logits.slice(0, positions.saturating_sub(1)..positions)?.to_vec()?;
            let id = self.choose(&logits, random.random());
            let not_finite = || ErrorKind::NotFinite.error("the model's logits are not numbers");
            ids.push(id.ok_or_else(not_finite)?);
        }
        Ok(tokenizer.decode(&ids[prompt_len..]))
    }

    /// `draw` is uniform from 0 to 1.
    fn choose(&self, logits: &[f32], draw: f64) -> Option<u32> {
        let is_word = |&id: &u32| {
            ![Vocabulary::PADDING, Vocabulary::UNKNOWN].contains(&id)
                && logits[id as usize].is_finite()
        };
        // Sort only the ids, in place: the ledger does not count this memory.
        let mut ranked = Vec::from_iter((0..logits.len() as u32).filter(is_word));
        ranked.sort_unstable_by(|&a, &b| {
            logits[b as usize].total_cmp(&logits[a as usize]).then(a.cmp(&b))
        });
        ranked.truncate(self.top_k.unwrap_or(usize::MAX));
        let (likeliest, logit) = (*ranked.first()?, |id: u32| f64::from(logits[id as usize]));
        if self.temperature == 0.0 {
            return Some(likeliest);
        }
        let weight = |&id: &u32| ((logit(id) - logit(likeliest)) / self.temperature).exp();
        let mut left = draw * ranked.iter().map(weight).sum::<f64>();
        let chosen = ranked.iter().find(|word| {
            left -= weight(word);
            left < 0.0
        });
        Some(chosen.copied().unwrap_or(likeliest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each id is chosen by 1,000 evenly spread draws.
    fn shares(sampling: Sampling) -> [u32; 5] {
        let logits = [9.0, 9.0, 1f32.ln(), 3f32.ln(), 6f32.ln()];
        let mut counts = [0; 5];
        for draw in 0..1000 {
            counts[sampling.choose(&logits, (f64::from(draw) + 0.5) / 1000.0).unwrap() as usize] +=
                1;
        }
        counts
    }

    #[test]
    fn words_are_drawn_by_their_tempered_probability_and_special_tokens_never() {
        assert_eq!(shares(Sampling::greedy()), [0, 0, 0, 0, 1000]);
        assert_eq!(shares(Sampling::temperature(1.0)), [0, 0, 100, 300, 600]);
        assert_eq!(shares(Sampling::temperature(0.5).top_k(2)), [0, 0, 0, 200, 800]);
    }
}
