//! Fine-tuning a pretrained model on a file, and using the result. The `tealight` command is a thin
//! layer over this module.
//!
//! ```no_run
//! use tealight::jobs::{ChatModel, ChatTraining};
//!
//! let base = "HuggingFaceTB/SmolLM2-135M-Instruct";
//! let training = ChatTraining::builder().checkpoints("runs/bot").open(base, "chats.jsonl")?;
//! training.fit(&mut training.trainer().memory("256MiB"), 1)?;
//!
//! let bot = ChatModel::open("runs/bot")?.memory("256MiB");
//! println!("{}", bot.answer("Play some jazz")?);
//! # Ok::<(), tealight::Error>(())
//! ```

mod chat;
mod classify;
mod embed;
mod encoder;
mod finished;
mod images;
mod kind;
mod qa;
mod recipe;
mod record;
mod run;
mod source;
mod tag;

pub use chat::{
    ChatModel, ChatModelBuilder, ChatTraining, ChatTrainingBuilder, Conversation, NextToken, Reply,
};
pub use classify::{Classifier, ClassifyOptions, ClassifyTraining, Prediction};
pub use embed::{EmbedOptions, EmbedTraining, Embedder};
pub use encoder::{EncoderTraining, EncoderTrainingBuilder, export_encoder};
#[cfg(feature = "cli")]
pub(crate) use finished::expect_finished;
pub use images::{ImageModel, ImageOptions, ImageTraining};
pub use kind::JobKind;
pub use qa::{Answering, QaModel, QaOptions, QaTraining, Questions};
pub use record::Tuning;
pub use tag::{Span, TagOptions, TagTraining, Tagger};
