//! The chat run in `tests/fixtures/formats`. The tests and `tools/write_format_fixtures.rs` share it.

use std::path::{Path, PathBuf};

use tealight::jobs::{ChatTraining, ChatTrainingBuilder, Tuning};
use tealight::prelude::*;

pub const CHATS: &str = r#"{"prompt": "wick?", "completion": "short"}
{"prompt": "flame?", "completion": "tall"}
{"prompt": "wax?", "completion": "soft and warm"}
"#;
/// The step of the stored checkpoint.
pub const SAVED_STEP: usize = 3;

pub fn base() -> PathBuf {
    std::env::current_dir().unwrap().join("tests/fixtures/decoders/qwen2")
}

/// No setting is the default.
pub fn settings() -> ChatTrainingBuilder {
    ChatTraining::builder().tuning(Tuning::Lora(2)).base_bits(4).system("Be brief.").max_length(99)
}

/// Trains or resumes in `folder`.
pub fn chat_run(
    settings: ChatTrainingBuilder,
    base: &Path,
    folder: &Path,
    steps: usize,
) -> Result<History> {
    let checkpoints = Checkpoints::new(folder).keep(1).resume(true).handle_signals(false);
    let settings = settings.checkpoints(checkpoints).validation(Files::from_text(CHATS));
    let training = settings.open(base, Files::from_text(CHATS))?;
    let trainer = training.trainer().batch_size(2).schedule(Schedule::constant());
    training.fit_steps(&mut trainer.learning_rate(0.01).progress(false), steps)
}
