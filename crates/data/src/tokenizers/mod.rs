//! Converts text to ids and back. No tokenizer knows the format of a data file.

pub mod character;
mod library;
pub mod pretrained;
pub mod subword;
mod unknown;
pub mod word;

pub use character::{CharacterVocabulary, PairVocabularies};
pub use pretrained::PretrainedTokenizer;
pub use subword::SubwordTokenizer;
pub(crate) use unknown::{UnknownCounts, check_known};
pub use word::{Vocabulary, WordTokenizer};
