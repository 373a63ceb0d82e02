//! A text's tokens, with their byte offsets.
//!
//! The library takes a few hundred bytes for each character, so a long text is encoded in parts.
//! Each part is read with the text around it, and ends where the whole text has a token's start.

use std::ops::Range;

use tokenizers::tokenizer::normalizer::Range::Original;
use tokenizers::{Encoding, Model, OffsetType, PreTokenizer, Tokenizer};

use crate::tokenizers::chat_template::ESCAPE;
use crate::tokenizers::library::{self, guarded};
use crate::{DataError, Result};

const PART_BYTES: usize = 4 << 10;
/// How much of the text before and after a part may change its tokens.
const CONTEXT_BYTES: usize = 256;

/// A text's tokens, from [`tokenize`](crate::PretrainedTokenizer::tokenize).
#[derive(Clone, Debug, Default)]
pub struct Tokens {
    pub(crate) ids: Vec<u32>,
    /// Each token's byte range in the text.
    bytes: Vec<Range<u32>>,
}

impl Tokens {
    /// The tokens' ids.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// Each token's byte range in the text. The tokens that share a character all cover it.
    pub fn offsets(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        self.bytes.iter().map(|bytes| bytes.start as usize..bytes.end as usize)
    }

    /// The byte range from the start of token `first` to the end of token `last`.
    pub(crate) fn bytes(&self, first: usize, last: usize) -> Range<usize> {
        self.bytes[first].start as usize..self.bytes[last].end as usize
    }

    /// The tokens that overlap a byte range.
    pub(crate) fn covering(&self, bytes: &Range<usize>) -> Range<usize> {
        let first = self.bytes.partition_point(|token| token.end as usize <= bytes.start);
        first..self.bytes.partition_point(|token| (token.start as usize) < bytes.end)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Encoder<'a> {
    pub(super) tokenizer: &'a Tokenizer,
    /// Whether [`ESCAPE`] keeps a special token from being found, and is then dropped.
    pub(super) has_escapes: bool,
}

impl Encoder<'_> {
    /// The tokens of `text` from byte `start` on: all, or at least the first `wanted`. The text
    /// before `start` is context, so no space is added as at the start of a text.
    pub fn tokens(self, text: &str, mut start: usize, wanted: usize) -> Result<Tokens> {
        if u32::try_from(text.len()).is_err() {
            return Err(DataError::shape("a text of over 4 GiB cannot be tokenized. Split it"));
        }
        let mut tokens = Tokens::default();
        while start < text.len() && tokens.ids.len() < wanted {
            start = self.add_part(text, start, &mut tokens)?;
        }
        Ok(tokens)
    }

    /// The ids of `text` from byte `start` on.
    pub fn ids(self, text: &str, start: usize) -> Result<Vec<u32>> {
        Ok(self.tokens(text, start, usize::MAX)?.ids)
    }

    /// Adds the tokens of the part that begins at `start`, and returns where the next one begins.
    fn add_part(self, text: &str, start: usize, tokens: &mut Tokens) -> Result<usize> {
        let from = text.floor_char_boundary(start.saturating_sub(CONTEXT_BYTES));
        let to = text.floor_char_boundary(start + PART_BYTES);
        let (window, own_start) = (&text[from..to], start - from);
        let added = guarded(|| {
            let encoding = self.encode(window, own_start)?;
            let offsets = encoding.get_offsets();
            // A token that strips the white space before it may begin in the context.
            let is_context = |&(begin, end): &(usize, usize)| {
                begin < own_start
                    && (end <= own_start || !window[begin..own_start].trim().is_empty())
            };
            let first = offsets.iter().take_while(|&offsets| is_context(offsets)).count();
            let cut = (to < text.len()).then(|| cut(&encoding, first, own_start..window.len()));
            let (end, next) =
                cut.flatten().map_or((offsets.len(), to), |end| (end, from + offsets[end].0));
            // This takes the spaces out of the offsets, if the tokenizer asks for that.
            let encoding = self.tokenizer.post_process(encoding, None, false)?;
            let in_text =
                |&(begin, end): &(usize, usize)| (from + begin) as u32..(from + end) as u32;
            tokens.bytes.extend(encoding.get_offsets()[first..end].iter().map(in_text));
            tokens.ids.extend(&encoding.get_ids()[first..end]);
            Ok(next)
        });
        added.map_err(|cause| library::encode_error(&window[own_start..], &cause))
    }

    /// The library's steps, and two more that drop the escapes and the words before `start`.
    fn encode(self, text: &str, start: usize) -> tokenizers::Result<Encoding> {
        let tokenizer = self.tokenizer;
        let added = tokenizer.get_added_vocabulary();
        let mut words = added.extract_and_normalize(tokenizer.get_normalizer(), text);
        if self.has_escapes && text.contains(ESCAPE) {
            words.normalize(|piece| {
                piece.filter(|character| character != ESCAPE);
                Ok(())
            })?;
        }
        if let Some(pre_tokenizer) = tokenizer.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut words)?;
        }
        if start > 0 {
            words.split(|_, word| {
                Ok(match word.offsets_original() {
                    (begin, _) if begin >= start => Some(word),
                    (begin, end) if end > start => word.slice(Original(start - begin..)),
                    _ => None,
                })
            })?;
        }
        words.tokenize(|word| tokenizer.get_model().tokenize(word.get()))?;
        words.into_encoding(None, 0, OffsetType::Byte)
    }
}

/// The token that starts the next part: the last that begins a word and has enough text after it.
/// In a very long word, one that begins a character will do.
fn cut(encoding: &Encoding, first: usize, part: Range<usize>) -> Option<usize> {
    let (offsets, words) = (encoding.get_offsets(), encoding.get_word_ids());
    let mut starts = (first..offsets.len()).filter(|&token| {
        let begin = offsets[token].0;
        begin > part.start
            && (token == 0 || begin >= offsets[token - 1].1.max(offsets[token - 1].0 + 1))
    });
    let mut early =
        starts.clone().rev().filter(|&token| offsets[token].0 + CONTEXT_BYTES <= part.end);
    let word = early.clone().find(|&token| token == 0 || words[token] != words[token - 1]);
    word.or_else(|| early.next()).or_else(|| starts.next())
}

/// Encodes a text that arrives in pieces, and holds only the last few thousand bytes of it.
pub(crate) struct EncodeStream<'a> {
    encoder: Encoder<'a>,
    text: String,
    /// Where the text without ids begins.
    start: usize,
}

impl<'a> EncodeStream<'a> {
    pub fn new(encoder: Encoder<'a>) -> Self {
        Self { encoder, text: String::new(), start: 0 }
    }

    /// Adds text, and returns the ids that no later text can change.
    pub fn push(&mut self, text: &str) -> Result<Vec<u32>> {
        self.text.push_str(text);
        let mut tokens = Tokens::default();
        while self.text.len() - self.start > PART_BYTES {
            self.start = self.encoder.add_part(&self.text, self.start, &mut tokens)?;
        }
        let unneeded = self.text.floor_char_boundary(self.start.saturating_sub(CONTEXT_BYTES));
        self.text.drain(..unneeded);
        self.start -= unneeded;
        Ok(tokens.ids)
    }

    /// The remaining ids.
    pub fn finish(&self) -> Result<Vec<u32>> {
        self.encoder.ids(&self.text, self.start)
    }
}
