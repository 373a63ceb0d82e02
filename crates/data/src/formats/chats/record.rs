//! One stored example: its ids, and which of them are trained.
//!
//! A record is little-endian 32-bit words: the flags, the number of trained spans, each span's
//! start and end, and the ids.

use std::ops::Range;

use tealight_core::IGNORED_LABEL;

use crate::io::record_words;
use crate::{Example, Field};

const STARTS_ROW: u32 = 1;
const HAS_ANSWERS: u32 = 2;

#[derive(Clone, Debug, Default)]
pub(super) struct Record {
    /// At least two. The last is only a target.
    pub ids: Vec<u32>,
    /// The positions in `ids` that the model learns to write, ascending and never 0.
    pub trained: Vec<Range<usize>>,
    /// Whether this is the first example of its row.
    pub starts_row: bool,
    /// Whether each span is an answer with its end token, and not part of a document.
    pub has_answers: bool,
}

impl Record {
    /// The number of positions that the model is given.
    pub fn len(&self) -> usize {
        self.ids.len() - 1
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let flags =
            (STARTS_ROW * u32::from(self.starts_row)) | (HAS_ANSWERS * u32::from(self.has_answers));
        let spans = self.trained.iter().flat_map(|span| [span.start as u32, span.end as u32]);
        let words = [flags, self.trained.len() as u32].into_iter().chain(spans);
        words.chain(self.ids.iter().copied()).flat_map(u32::to_le_bytes).collect()
    }

    /// `None` if the record is damaged.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let mut words = record_words(bytes);
        let (flags, count) = (words.next()?, words.next()?);
        let spans = (0..count).map(|_| Some(words.next()? as usize..words.next()? as usize));
        let trained: Vec<_> = spans.collect::<Option<_>>()?;
        let ids = Vec::from_iter(words);
        let fits =
            |span: &Range<usize>| 0 < span.start && span.start < span.end && span.end <= ids.len();
        let (starts_row, has_answers) = (flags & STARTS_ROW != 0, flags & HAS_ANSWERS != 0);
        (count > 0 && trained.iter().all(fits)).then_some(Self {
            ids,
            trained,
            starts_row,
            has_answers,
        })
    }

    pub fn example(&self) -> Example {
        let mut targets = vec![IGNORED_LABEL; self.len()];
        for span in &self.trained {
            targets[span.start - 1..span.end - 1].copy_from_slice(&self.ids[span.clone()]);
        }
        Example::new(Field::id_sequence(&self.ids[..self.len()]), Field::id_sequence(targets))
    }
}
