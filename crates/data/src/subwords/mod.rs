//! Sentence pairs in subwords that both languages share, for a Transformer.

mod builder;
mod bytes;
mod definition;
mod encoder;
mod learn;
mod merges;
mod pairs;
mod sample;
mod scan;
mod tokenizer;
mod unknown;

pub use builder::SubwordPairsBuilder;
pub use pairs::SubwordPairs;
pub use tokenizer::SubwordTokenizer;
