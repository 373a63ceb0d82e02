//! The classify job: one label, several labels or a number for a text or a pair of texts.

mod model;
mod task;
mod training;

pub use model::{Classifier, Prediction};
pub(super) use task::{Labelling, score_classes};
pub use training::{ClassifyOptions, ClassifyTraining};
