//! The path that the jobs of text and image encoders share, from a model's name and a file to a saved
//! folder, and from that to predictions. A job adds its reader, head, scores and defaults.

mod builder;
mod export;
mod opening;
mod origin;
mod saved;
mod training;
mod truncation;

pub use builder::EncoderTrainingBuilder;
pub use export::export_encoder;
pub(super) use opening::{JobParts, epochs_for};
pub(super) use origin::Origin;
pub(super) use saved::{EncoderModel, Saved, find_trained, impl_model_options, whole_model};
pub use training::EncoderTraining;
pub(super) use truncation::save_max_length;
