//! Converts text to ids and back. No tokenizer knows the format of a data file.

pub mod character;
pub mod chat;
mod chat_template;
mod library;
pub mod pretrained;
mod prompted;
pub mod subword;
mod unknown;
pub mod word;

pub use character::{CharacterVocabulary, PairVocabularies};
pub use chat::{ChatFormat, Message};
pub use chat_template::{ChatDate, ChatTemplate};
pub use pretrained::{DecodeStream, PretrainedTokenizer, Tokens};
pub use prompted::PromptedTokenizer;
pub use subword::SubwordTokenizer;
pub(crate) use unknown::{UnknownCounts, check_known};
pub use word::{Vocabulary, WordTokenizer};
