//! Finding a question's answer in a text.

mod model;
mod questions;
mod training;

pub use model::QaModel;
pub use questions::{Answering, Questions};
pub use training::{QaOptions, QaTraining};
