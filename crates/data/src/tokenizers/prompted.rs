//! Texts as an embedding model reads them: after a prompt, and cut to a length.

use std::borrow::Cow;

use super::PretrainedTokenizer;
use crate::fingerprint::Fingerprint;
use crate::{DataError, Field, Result};

/// A tokenizer that puts a prompt before each text, and cuts the two to a length. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct PromptedTokenizer {
    tokenizer: PretrainedTokenizer,
    prompt: String,
    max_length: usize,
    is_lower_case: bool,
    prompt_tokens: usize,
}

impl PromptedTokenizer {
    /// `max_length` counts the prompt and the special tokens. With `is_lower_case`, the prompt and
    /// each text are first put in lower case.
    pub fn new(
        tokenizer: &PretrainedTokenizer,
        prompt: &str,
        max_length: usize,
        is_lower_case: bool,
    ) -> Result<Self> {
        let (tokenizer, prompt) = (tokenizer.clone(), prompt.to_owned());
        let mut own = Self { tokenizer, prompt, max_length, is_lower_case, prompt_tokens: 0 };
        let (alone, _) = own.ids(&own.prompt)?;
        if alone.len() >= max_length {
            let problem = format!(
                "it fills all {max_length} tokens, and leaves none for a text. Shorten it, or raise --max-length"
            );
            return Err(DataError::bad_option("prompt", problem));
        }
        if !own.prompt.is_empty() {
            let is_closed = alone.last().is_some_and(|&id| own.tokenizer.is_special(id));
            own.prompt_tokens = alone.len() - usize::from(is_closed);
        }
        Ok(own)
    }

    /// The ids of the prompt and `text` with their special tokens, and whether the end was cut off.
    pub fn encode(&self, text: &str) -> Result<(Field, bool)> {
        let (ids, is_cut) = self.ids(&format!("{}{text}", self.prompt))?;
        Ok((Field::id_sequence(ids), is_cut))
    }

    /// The tokens that come before each text, the leading special one included. 0 without a prompt.
    pub fn prompt_tokens(&self) -> usize {
        self.prompt_tokens
    }

    /// The most tokens that [`encode`](Self::encode) gives.
    pub fn max_length(&self) -> usize {
        self.max_length
    }

    /// A hash of `text`, whatever its prompt. Texts that the model cannot tell apart have the same.
    /// `encoded` is what [`encode`](Self::encode) gave for it.
    pub(crate) fn identity(&self, text: &str, encoded: &Field) -> Result<u64> {
        let ids = match self.prompt.is_empty() {
            true => Cow::Borrowed(encoded.as_ids().unwrap_or_default()),
            false => Cow::Owned(self.ids(text)?.0),
        };
        Ok(ids.iter().fold(Fingerprint::default(), |hash, &id| hash.number(id.into())).value())
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        self.tokenizer.fingerprint().json(&(&self.prompt, self.max_length, self.is_lower_case))
    }

    fn ids(&self, text: &str) -> Result<(Vec<u32>, bool)> {
        let text = match self.is_lower_case {
            // One character at a time, as the tokenizers' library does it.
            true => Cow::Owned(text.chars().flat_map(char::to_lowercase).collect()),
            false => Cow::Borrowed(text),
        };
        let encode = |length| -> Result<Vec<u32>> {
            Ok(self.tokenizer.encode(&text, length)?[0].as_ids().unwrap_or_default().into())
        };
        match encode(self.max_length.saturating_add(1))? {
            ids if ids.len() <= self.max_length => Ok((ids, false)),
            _ => Ok((encode(self.max_length)?, true)),
        }
    }
}
