//! Twenty updates from the same weights as PyTorch. `scripts/pytorch_fixtures.py` makes the fixtures.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use serde::Deserialize;
use tealight::models::Seq2Seq;
use tealight::prelude::*;
use tealight::train::Algorithm;

use crate::support::devices;

const WORDS: usize = 23;

#[derive(Deserialize)]
struct Fixture {
    lines: Vec<Vec<u32>>,
    losses: HashMap<String, Vec<f32>>,
}

/// From the working folder, so that a packed test finds its fixtures on another machine.
fn path(name: &str) -> PathBuf {
    ["tests/fixtures/pytorch", name].iter().collect()
}

fn compare<M: Model>(
    [weights, run]: [&str; 2],
    model: M,
    algorithm: impl Into<Algorithm> + Copy,
    example: fn(&[u32]) -> Example,
    clip_norm: f64,
) -> Result<()> {
    let fixture: Fixture =
        serde_json::from_slice(&fs::read(path("runs.json"))?).map_err(Error::other)?;
    let data = Dataset::from_examples(fixture.lines.iter().map(|line| example(line)))?;
    for device in devices() {
        model.load(path(&format!("{weights}.safetensors")))?;
        let trainer = Trainer::new(&model, algorithm).device(device).clip_norm(clip_norm);
        let history = trainer.batch_size(4).shuffle(false).progress(false).fit_steps(&data, 20)?;
        assert_eq!(history.steps(), fixture.losses[run].len());
        for (step, (found, expected)) in
            history.losses().iter().zip(&fixture.losses[run]).enumerate()
        {
            let error = (found / expected - 1.0).abs();
            assert!(error < 1e-4, "{run} on {device}, step {step}: {found} for {expected}");
        }
    }
    Ok(())
}

fn next_words(line: &[u32]) -> Example {
    Example::new(Field::id_sequence(&line[..line.len() - 1]), Field::id_sequence(&line[1..]))
}

fn text_model(is_row_wise: bool) -> Sequential {
    Sequential::new()
        .add(Embedding::new(WORDS, 6).row_wise(is_row_wise))
        .add(Lstm::new(6, 7))
        .add(Dropout::new(0.0))
        .add(Lstm::new(7, 9))
        .add(Dropout::new(0.0))
        .add(SoftmaxHead::new(9, WORDS))
}

#[test]
fn the_language_model_follows_adam() -> Result<()> {
    compare(["text", "adam"], text_model(false), Adam::new(0.03), next_words, f64::INFINITY)
}

#[test]
fn a_row_wise_embedding_follows_sparse_adam() -> Result<()> {
    compare(["text", "sparse_adam"], text_model(true), Adam::new(0.03), next_words, f64::INFINITY)
}

#[test]
fn clipped_adamw_follows_pytorch() -> Result<()> {
    compare(
        ["text", "clipped_adamw"],
        text_model(false),
        AdamW::new(0.03).weight_decay(0.3),
        next_words,
        0.2,
    )
}

#[test]
fn a_bidirectional_gru_follows_clipped_sgd_with_momentum() -> Result<()> {
    let model = Sequential::new()
        .add(Embedding::new(WORDS, 6))
        .add(Bidirectional::new(Gru::new(6, 5).last()))
        .add(SoftmaxHead::new(10, WORDS));
    let first_word = |line: &[u32]| Example::new(Field::id_sequence(line), Field::id(line[0]));
    compare(["gru", "clipped_sgd"], model, Sgd::new(0.3).momentum(0.9), first_word, 0.8)
}

#[test]
fn the_encoder_decoder_follows_rmsprop() -> Result<()> {
    let copying = |line: &[u32]| {
        Example::from_fields(
            [Field::id_sequence(line), Field::id_sequence(&line[..line.len() - 1])],
            [Field::id_sequence(&line[1..])],
        )
    };
    compare(
        ["seq2seq", "rmsprop"],
        Seq2Seq::new(WORDS, WORDS, 7, None),
        RmsProp::new(0.01),
        copying,
        f64::INFINITY,
    )
}
