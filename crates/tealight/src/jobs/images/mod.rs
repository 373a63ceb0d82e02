//! The images job: one class for a picture.

mod batches;
mod defaults;
mod files;
mod model;
mod task;
mod training;

pub use model::ImageModel;
pub use training::{ImageOptions, ImageTraining};
