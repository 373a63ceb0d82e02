//! Decoding: from a model's logits to words, translations and answers.

mod answerer;
mod beam;
mod sampling;

pub use answerer::{Answer, Answerer};
pub use beam::{BeamSearch, Beams};
pub use sampling::Sampling;
