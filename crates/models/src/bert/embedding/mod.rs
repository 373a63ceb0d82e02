//! A vector for each text, as a model's `sentence-transformers` files describe it.

mod config;
mod files;
mod pooling;

pub use config::EmbeddingConfig;
pub use pooling::Pooling;
