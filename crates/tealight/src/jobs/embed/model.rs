//! A saved embedding model, and its vectors.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use tealight_sys::warn;

use super::task::Vectors;
use crate::data::{Example, PromptedTokenizer};
use crate::jobs::JobKind;
use crate::jobs::encoder::{EncoderModel, Saved, impl_model_options};
use crate::models::{Bert, EmbeddingConfig};
use crate::{ErrorKind, Result};

/// Turns texts into vectors, inside a memory budget. Threads that share it take turns.
///
/// ```no_run
/// use tealight::jobs::{EmbedTraining, Embedder};
///
/// let base = "sentence-transformers/all-MiniLM-L6-v2";
/// let training = EmbedTraining::builder().checkpoints("runs/embed").open(base, "pairs.tsv")?;
/// training.fit(&mut training.trainer(), training.epochs())?;
///
/// let vectors = Embedder::open("runs/embed")?.embed(&["A dog runs.", "Ein Hund rennt."])?;
/// # Ok::<(), tealight::Error>(())
/// ```
#[must_use]
pub struct Embedder {
    encoder: EncoderModel<Bert>,
    config: EmbeddingConfig,
    has_warned: AtomicBool,
}

impl_model_options!(Embedder);

impl Embedder {
    /// Opens a run's folder, a model's folder, or a model on the hub, with its
    /// `sentence-transformers` settings. An encoder that has none gets mean pooling.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let saved = Saved::open(JobKind::Embed, name.as_ref())?;
        let config = EmbeddingConfig::open(&saved.pretrained)?;
        let model = Bert::new(saved.pretrained.config());
        let encoder = saved.load(model, Vectors(config.clone()))?;
        Ok(Self { encoder, config, has_warned: AtomicBool::new(false) })
    }

    /// Each text's vector, after the model's default prompt if it has one. A text over the model's
    /// length is cut, with a warning the first time.
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<f32>>> {
        self.embed_with_prompt(self.config.prompt(None)?, texts)
    }

    /// As [`embed`](Self::embed), with the prompt that queries were trained with.
    pub fn embed_queries(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<f32>>> {
        self.embed_with_prompt(self.config.pair_prompts()[0], texts)
    }

    /// As [`embed`](Self::embed), with the prompt that their matches were trained with.
    pub fn embed_documents(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<f32>>> {
        self.embed_with_prompt(self.config.pair_prompts()[1], texts)
    }

    /// As [`embed`](Self::embed), with this text before each.
    pub fn embed_with_prompt(
        &self,
        prompt: &str,
        texts: &[impl AsRef<str>],
    ) -> Result<Vec<Vec<f32>>> {
        let (limit, is_lower_case) = (self.config.max_length(), self.config.is_lower_case());
        let tokenizer = self.encoder.pretrained.tokenizer();
        let tokenizer = PromptedTokenizer::new(tokenizer, prompt, limit, is_lower_case)?;
        let example = |text: &str| {
            if text.trim().is_empty() {
                return Err(ErrorKind::Data.error("an empty text has no vector. Leave it out"));
            }
            let (ids, is_cut) = tokenizer.encode(text)?;
            if is_cut && !self.has_warned.swap(true, Ordering::Relaxed) {
                warn(format_args!("texts over the model's {limit} tokens are cut at the end"));
            }
            Ok(Vectors::example(ids, tokenizer.prompt_tokens()))
        };
        let mut vectors = Vec::with_capacity(texts.len());
        for texts in texts.chunks(self.encoder.batch_size) {
            self.encoder.make_room(texts.iter().map(|text| text.as_ref().len()).sum(), 0)?;
            let examples = texts.iter().map(|text| example(text.as_ref()));
            let examples: Vec<Example> = examples.collect::<Result<_>>()?;
            let values = self.encoder.predictor.predict_examples(examples)?.to_vec()?;
            if values.iter().any(|value| !value.is_finite()) {
                return Err(ErrorKind::NotFinite
                    .error("a vector is NaN or infinite. Use --precision f32, or sound weights"));
            }
            vectors.extend(values.chunks(self.config.width()).map(Vec::from));
        }
        Ok(vectors)
    }

    /// The model's width, pooling, length and prompts.
    pub fn config(&self) -> &EmbeddingConfig {
        &self.config
    }
}
