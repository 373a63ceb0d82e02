//! Decoding: from a model's logits to words, translations and answers.

mod answerer;
mod beam;
mod generator;
mod sampling;
mod words;

pub use answerer::{Answer, Answerer};
pub use beam::{BeamSearch, Beams};
pub(crate) use generator::Sequence;
pub use generator::{Generator, Prefixes};
pub use sampling::Sampling;
