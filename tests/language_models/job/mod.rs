//! The chat job as a library call. The command's tests, in `crates/cli`, cover the rest of it.

mod sample;

use std::fs;
use std::path::Path;

use tealight::data::Message;
use tealight::jobs::{ChatModel, ChatTraining};
use tealight::models::GgufType;
use tealight::prelude::*;

use self::sample::{CHATS, SAVED_STEP, base, chat_run, settings};

#[test]
fn a_program_trains_asks_and_exports_as_the_manual_shows() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (run, device) = (folder.path().join("bot"), Device::auto()?);
    let builder = ChatTraining::builder().checkpoints(Checkpoints::new(&run).handle_signals(false));
    let training = builder
        .validation(Files::from_text(CHATS))
        .exact_match_rows(0)
        .open(base().with_file_name("llama"), Files::from_text(CHATS))?;
    let mut trainer = training.trainer().device(device).learning_rate(0.02).progress(false);
    training.fit(&mut trainer, 40)?;

    let bot = ChatModel::open(&run)?.device(device);
    assert_eq!(bot.answer("flame?")?, "tall");
    let mut pieces = Vec::new();
    bot.reply(&[Message::user("wax?")], |piece| {
        pieces.push(piece.to_owned());
        Ok(())
    })?;
    assert!(pieces.len() > 1 && pieces.concat() == "soft and warm", "{pieces:?}");
    bot.export().gguf(folder.path().join("bot.gguf"), GgufType::Q8_0)
}

#[test]
fn two_workers_train_and_validate_as_one() -> Result<()> {
    let scores = |workers: usize| -> Result<Vec<f32>> {
        let builder = ChatTraining::builder().validation(Files::from_text(CHATS));
        let training = builder.open(base(), Files::from_text(CHATS))?;
        let mut trainer = training.trainer().devices(vec![Device::cpu(); workers]).progress(false);
        let history = training.fit_steps(&mut trainer, 2)?;
        let validation = history.validation().unwrap().iter().map(|(_, score)| score as f32);
        Ok(history.losses().iter().copied().chain(validation).collect())
    };
    let (alone, together) = (scores(1)?, scores(2)?);
    assert_eq!((alone.len(), together.len()), (4, 4));
    assert!(
        alone.iter().zip(&together).all(|(a, b)| (a - b).abs() < 1e-4),
        "{together:?} for {alone:?}"
    );
    Ok(())
}

#[test]
fn a_stored_chat_run_opens_and_resumes_with_its_settings() -> Result<()> {
    let stored = Path::new("tests/fixtures/formats/0.2/chat-run").canonicalize()?;
    let (run, unbroken) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let close = |found: f64, expected: f64| {
        assert!((found - expected).abs() < 1e-4, "{found} for {expected}")
    };

    let builder = ChatTraining::builder().base(base()).validation(Files::from_text(CHATS));
    let opened = builder.open(stored.join("adapter"), Files::from_text(CHATS))?;
    let score = opened.fit_steps(&mut opened.trainer().progress(false), 0)?;
    let then = chat_run(settings(), &base(), unbroken.path(), SAVED_STEP)?;
    close(score.validation().unwrap().loss(), then.validation().unwrap().loss());

    let checkpoint = format!("checkpoints/step-{SAVED_STEP:010}.safetensors");
    fs::create_dir(run.path().join("checkpoints"))?;
    fs::copy(stored.join(&checkpoint), run.path().join(&checkpoint))?;
    let resumed = chat_run(ChatTraining::builder(), &base(), run.path(), 2 * SAVED_STEP)?;
    let expected = chat_run(settings(), &base(), unbroken.path(), 2 * SAVED_STEP)?;
    close(resumed.validation().unwrap().loss(), expected.validation().unwrap().loss());
    Ok(())
}
