//! The chat job: a decoder that learns a file's answers, or to continue its texts.

mod base_settings;
mod conversation;
mod exact_match;
mod loading;
mod model;
mod task;
mod training;

pub use conversation::Conversation;
pub use model::{ChatModel, ChatModelBuilder, Reply};
pub use task::NextToken;
pub use training::{ChatTraining, ChatTrainingBuilder};
