//! The images job: one class for a picture.

mod defaults;
mod files;
mod model;
mod training;

pub use model::ImageModel;
pub use training::{ImageOptions, ImageTraining};
