//! Optimizers of one's own, parameter groups, custom schedules and weight averaging.

mod average;
mod custom;
mod groups;
mod references;
mod rules;

use std::path::Path;

use rules::{Adafactor, Lion, Muon};
use tealight::prelude::*;

use crate::support::{WORDS, lines};

/// Has a row-wise table, matrices and vectors. `wrap` may offload it.
fn model(wrap: fn(Block<Sequential>) -> Block<Sequential>) -> Block<Sequential> {
    let layers = Sequential::new()
        .add(Embedding::new(WORDS, 5).row_wise(true))
        .add(Dense::new(5, 7).activation(Activation::Tanh))
        .add(Dropout::new(0.2))
        .add(SoftmaxHead::new(7, WORDS));
    wrap(Block::new(layers))
}

fn plain() -> Block<Sequential> {
    model(|model| model)
}

/// About the size of [`deep`]'s weights.
const DEEP_BYTES: usize = 24 * 128 * 128 * 4;

/// Has many layers of one size, so that a plan can offload any share of it.
fn deep() -> Sequential {
    let first = Sequential::new().add(Embedding::new(WORDS, 128));
    let layers = (0..24).fold(first, |model, _| model.add(Dense::new(128, 128)));
    layers.add(SoftmaxHead::new(128, WORDS))
}

/// Three batches of four.
fn data() -> Dataset {
    lines(&[3, 1, 1, 2, 2, 4, 1, 3, 2, 1, 1, 2])
}

fn built_in<M: Model>(model: &M) -> Trainer<'_, M> {
    Trainer::new(model, AdamW::new(0.02)).batch_size(4).clip_norm(0.3).progress(false)
}

/// Three custom rules beside a built-in one.
fn mixed<M: Model>(model: &M) -> Trainer<'_, M> {
    built_in(model)
        .group(ParameterGroup::named("0"), Algorithm::custom(Lion, 0.01).weight_decay(0.1))
        .group(ParameterGroup::named("1.weight"), Algorithm::custom(Muon, 0.02))
        .group(ParameterGroup::named("3.weight"), Algorithm::custom(Adafactor, 0.05))
        .schedule_with("decay", |update| 0.9f64.powi(update as i32))
}

fn resuming(folder: &Path) -> Checkpoints {
    Checkpoints::new(folder).resume(true).handle_signals(false)
}
