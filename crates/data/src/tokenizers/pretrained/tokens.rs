//! A text's tokens, with their byte offsets.

use std::ops::Range;

use tokenizers::Tokenizer;

use crate::tokenizers::library::{self, guarded};
use crate::{DataError, Result};

/// The library takes a few hundred bytes for each character, so a long text is encoded in parts.
const PART_BYTES: usize = 8 << 10;

#[derive(Debug, Default)]
pub(crate) struct Tokens {
    pub ids: Vec<u32>,
    /// Each token's byte range in the text.
    bytes: Vec<Range<u32>>,
}

impl Tokens {
    /// All tokens of `text`, or at least the first `wanted`.
    pub fn of(tokenizer: &Tokenizer, text: &str, wanted: usize) -> Result<Self> {
        if u32::try_from(text.len()).is_err() {
            return Err(DataError::shape("a text of over 4 GiB cannot be tokenized. Split it"));
        }
        let (mut tokens, mut done) = (Self::default(), 0);
        while done < text.len() && tokens.ids.len() < wanted {
            let part = first_part(&text[done..]);
            let encoding = guarded(|| tokenizer.encode(part, false))
                .map_err(|cause| library::encode_error(part, &cause))?;
            let in_text =
                |&(start, end): &(usize, usize)| (done + start) as u32..(done + end) as u32;
            tokens.bytes.extend(encoding.get_offsets().iter().map(in_text));
            tokens.ids.extend(encoding.get_ids());
            done += part.len();
        }
        Ok(tokens)
    }

    /// The byte range from the start of token `first` to the end of token `last`.
    pub fn bytes(&self, first: usize, last: usize) -> Range<usize> {
        self.bytes[first].start as usize..self.bytes[last].end as usize
    }

    /// The tokens that overlap a byte range.
    pub fn covering(&self, bytes: &Range<usize>) -> Range<usize> {
        let first = self.bytes.partition_point(|token| token.end as usize <= bytes.start);
        first..self.bytes.partition_point(|token| (token.start as usize) < bytes.end)
    }
}

/// The next part to encode. It ends where BERT starts a new token anyway: before a space, or else
/// before a Chinese character.
fn first_part(text: &str) -> &str {
    if text.len() <= PART_BYTES {
        return text;
    }
    let most = &text[..text.floor_char_boundary(PART_BYTES)];
    let space = most.rfind([' ', '\n']).filter(|&end| end > 0);
    let end =
        space.or_else(|| most.rfind(|own| ('一'..='鿿').contains(&own)).filter(|&end| end > 0));
    &most[..end.unwrap_or(most.len())]
}
