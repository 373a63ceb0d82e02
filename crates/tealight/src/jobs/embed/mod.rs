//! Vectors for texts, in which texts that belong together are close.

mod accuracy;
mod model;
mod task;
mod training;

pub use model::Embedder;
pub use training::{EmbedOptions, EmbedTraining};
