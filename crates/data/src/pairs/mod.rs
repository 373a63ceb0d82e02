//! Sentence pairs, character by character, for sequence-to-sequence models.

mod characters;
mod max_length;
mod reader;
mod scan;
mod sentence_pairs;

pub use characters::{CharacterVocabulary, PairVocabularies};
pub use max_length::MaxLength;
pub(crate) use reader::PairReader;
pub use sentence_pairs::{SentencePairs, SentencePairsBuilder};
