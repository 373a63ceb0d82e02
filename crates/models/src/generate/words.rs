//! Continuing a text with a word-level language model.

use rand::SeedableRng;
use rand::rngs::StdRng;
use tealight_core::{Error, Result};
use tealight_data::{Vocabulary, WordTokenizer};
use tealight_nn::Layer;
use tealight_sys::warn;

use super::generator::{Generator, Prefixes, Sequence};
use super::sampling::Sampling;

/// The context length in words, which is the longest example of a default `TextCorpus`.
const CONTEXT: usize = 128;

impl Sampling {
    /// The `count` words that follow `prompt`, never padding or the unknown word. Call it inside an
    /// inference pass. The model turns a sequence of ids into logits, at each position or the last.
    /// A prompt that is mostly unknown is refused. For other tokenizers, use a [`Generator`].
    pub fn continue_text(
        &self,
        model: &impl Layer,
        tokenizer: &WordTokenizer,
        prompt: &str,
        count: usize,
    ) -> Result<String> {
        self.check()?;
        let ids = tokenizer.encode(prompt);
        if ids.is_empty() {
            return Err(Error::setting("the prompt", format!("{prompt:?}"), "at least one word"));
        }
        tokenizer.check_known(prompt)?;
        if let unknown @ 1.. =
            ids.iter().filter(|&&id| id == Vocabulary::UNKNOWN && count > 0).count()
        {
            let all = ids.len();
            warn(format_args!(
                "words of the prompt that the model does not know: {unknown} of {all}"
            ));
        }
        let generator =
            Generator::new(*self, count).suppress_ids([Vocabulary::PADDING, Vocabulary::UNKNOWN]);
        let logits = |prefixes: &Prefixes<'_>| model.forward(&prefixes.last_ids(CONTEXT)?);
        let mut sequence = Sequence::new(0, ids, count, StdRng::seed_from_u64(self.seed));
        generator.advance(std::slice::from_mut(&mut sequence), logits, |_, _| Ok(()))?;
        Ok(tokenizer.decode(&sequence.into_new_ids()))
    }
}
