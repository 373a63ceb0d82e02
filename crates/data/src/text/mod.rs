//! Running text, word by word, for language models.

mod corpus;
mod examples;
mod scan;
mod tokenizer;
mod tokenizer_json;
mod vocabulary;
mod words;

pub use corpus::{TextCorpus, TextCorpusBuilder};
pub use tokenizer::WordTokenizer;
pub use vocabulary::Vocabulary;
