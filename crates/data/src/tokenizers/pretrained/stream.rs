//! Decodes ids one at a time, as they are generated.

use crate::{PretrainedTokenizer, Result};

/// Turns ids into text as they come, from [`PretrainedTokenizer::decode_stream`]. Special tokens
/// are left out.
#[derive(Clone, Debug)]
pub struct DecodeStream {
    tokenizer: PretrainedTokenizer,
    /// The ids of the last text that was returned, and then those that are held back. The first are
    /// kept because a token's text can depend on the one before, as its leading space does.
    ids: Vec<u32>,
    returned: usize,
}

impl DecodeStream {
    pub(super) fn new(tokenizer: PretrainedTokenizer) -> Self {
        Self { tokenizer, ids: Vec::new(), returned: 0 }
    }

    /// The text that `id` completes. It is empty while a character lacks some of its bytes.
    pub fn push(&mut self, id: u32) -> Result<String> {
        self.ids.push(id);
        let text = self.held_back()?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.ids.drain(..self.returned);
        self.returned = self.ids.len();
        Ok(text)
    }

    /// The text that is still held back, with U+FFFD for an unfinished character. The stream then
    /// starts anew.
    pub fn finish(&mut self) -> Result<String> {
        let text = self.held_back();
        (self.ids, self.returned) = (Vec::new(), 0);
        text
    }

    fn held_back(&self) -> Result<String> {
        let (old, new) = self.ids.split_at(self.returned);
        match self.tokenizer.decode(&self.ids)?.strip_prefix(&self.tokenizer.decode(old)?) {
            Some(text) => Ok(text.into()),
            // Some decoders spoil a whole run of bytes if one of them is invalid.
            None => self.tokenizer.decode(new),
        }
    }
}
