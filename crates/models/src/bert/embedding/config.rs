//! What happens to a text before and after the encoder.

use std::collections::BTreeMap;

use tealight_core::{Error, Result, Tensor};

use super::Pooling;

pub(super) const QUERY: &str = "query";
/// The first that a model has is the prompt of its documents.
pub(super) const DOCUMENTS: [&str; 3] = ["document", "passage", "corpus"];

/// How an encoder's tokens become a text's vector: the prompts, the length, the pooling and the
/// normalising. [`open`](Self::open) reads them from a model's `sentence-transformers` files.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct EmbeddingConfig {
    pub(super) token_width: usize,
    pub(super) max_length: usize,
    pub(super) is_lower_case: bool,
    /// Their results are concatenated.
    pub(super) pooling: Vec<Pooling>,
    pub(super) pools_prompt: bool,
    pub(super) is_normalized: bool,
    pub(super) prompts: BTreeMap<String, String>,
    pub(super) default_prompt_name: Option<String>,
}

impl EmbeddingConfig {
    /// The encoder's packed `[tokens, width]` to float32 `[texts, width]`. Each text starts with
    /// `prompt_tokens` tokens of prompt, counting the special token before it.
    pub fn vectors(&self, tokens: &Tensor, prompt_tokens: usize) -> Result<Tensor> {
        let skipped = if self.pools_prompt { 0 } else { prompt_tokens };
        let parts = self.pooling.iter().map(|pooling| pooling.apply(tokens, skipped));
        let vectors = match &parts.collect::<Result<Vec<_>>>()?[..] {
            [only] => only.clone(),
            parts => Tensor::concatenate(&Vec::from_iter(parts), 1)?,
        };
        if self.is_normalized { vectors.normalize(1) } else { Ok(vectors) }
    }

    /// The size of a text's vector.
    pub fn width(&self) -> usize {
        self.token_width * self.pooling.len()
    }

    /// The most tokens of a text that are read, with its prompt and its special tokens.
    pub fn max_length(&self) -> usize {
        self.max_length
    }

    /// Sets [`max_length`](Self::max_length).
    pub fn with_max_length(self, max_length: usize) -> Self {
        Self { max_length, ..self }
    }

    /// Whether texts are put in lower case before the tokenizer sees them.
    pub fn is_lower_case(&self) -> bool {
        self.is_lower_case
    }

    /// The ways of pooling, whose results are concatenated.
    pub fn pooling(&self) -> &[Pooling] {
        &self.pooling
    }

    /// Whether vectors have length 1.
    pub fn is_normalized(&self) -> bool {
        self.is_normalized
    }

    /// The prompt of this name, or the default one, which may be empty. Every model has a `query`
    /// and a `document` prompt: its default, unless it names one.
    pub fn prompt(&self, name: Option<&str>) -> Result<&str> {
        let stored = |name: &str| self.prompts.get(name).map(String::as_str);
        let default = self.default_prompt_name.as_deref().and_then(stored).unwrap_or_default();
        match name {
            None => Ok(default),
            Some(QUERY) => Ok(stored(QUERY).unwrap_or(default)),
            Some(name) if name == DOCUMENTS[0] => {
                Ok(DOCUMENTS.into_iter().find_map(stored).unwrap_or(default))
            }
            Some(name) => stored(name).ok_or_else(|| {
                let usual = [QUERY, DOCUMENTS[0]];
                let own =
                    self.prompts.keys().map(String::as_str).filter(|own| !usual.contains(own));
                let names = Vec::from_iter(usual.into_iter().chain(own)).join(", ");
                Error::setting("--prompt-name", name, format!("one of the model's: {names}"))
            }),
        }
    }

    /// The prompts of queries and of documents.
    pub fn pair_prompts(&self) -> [&str; 2] {
        [QUERY, DOCUMENTS[0]].map(|name| self.prompt(Some(name)).unwrap_or_default())
    }

    /// Sets the prompts of queries and of documents, under each name that they have.
    pub fn with_pair_prompts(mut self, [query, document]: [String; 2]) -> Self {
        let [_, earlier] = self.pair_prompts().map(String::from);
        for name in &DOCUMENTS[1..] {
            if let Some(prompt) = self.prompts.get_mut(*name).filter(|own| **own == earlier) {
                prompt.clone_from(&document);
            }
        }
        self.prompts.extend([(QUERY.into(), query), (DOCUMENTS[0].into(), document)]);
        self
    }
}
