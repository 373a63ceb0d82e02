//! Sentence pairs, character by character, for sequence-to-sequence models.

mod columns;
mod max_length;
mod quoting;
mod reader;
mod rows;
mod scan;
mod sentence_pairs;
mod subwords;

pub use columns::PairColumns;
pub use max_length::MaxLength;
pub(crate) use reader::{PairOptions, PairReader, Reading};
pub use sentence_pairs::{SentencePairs, SentencePairsBuilder};
pub use subwords::{SubwordPairs, SubwordPairsBuilder};
