//! One classifier for every image model, and its folder as `timm` or `transformers` lays it out.

mod backbone;
mod builder;
mod classifier;
mod config;
mod files;

pub use backbone::ImageBackbone;
pub use builder::ImageClassifierBuilder;
pub use classifier::ImageClassifier;
