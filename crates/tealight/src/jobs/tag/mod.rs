//! Finding entities in a text, by a tag for each word.

mod guesses;
mod model;
mod scores;
mod training;

pub use model::{Span, Tagger};
pub use training::{TagOptions, TagTraining};
