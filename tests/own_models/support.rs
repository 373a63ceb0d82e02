use std::fmt::Debug;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::prelude::*;

pub const FEATURES: usize = 5;
pub const CLASSES: usize = 3;

/// A task from a closure, with one target for each example. It predicts the model's output.
pub struct Loss<F>(pub F);

impl<M: Layer, F: Fn(&M, &Batch) -> Result<Tensor> + Send + Sync> Task<M> for Loss<F> {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(batch.len())
    }

    fn score(&self, model: &M, batch: &Batch) -> Result<Score> {
        self.0(model, batch).map(Score::new)
    }

    fn predict(&self, model: &M, batch: &Batch) -> Result<Tensor> {
        model.forward(&batch.input(0)?)
    }
}

pub fn rows_of_features(count: usize) -> Result<Dataset> {
    let mut random = StdRng::seed_from_u64(1);
    let features = Vec::from_iter((0..count * FEATURES).map(|_| random.random_range(-1.0..1.0)));
    let labels = Vec::from_iter((0..count).map(|_| random.random_range(0..CLASSES as u32)));
    Ok(Dataset::from_arrays([Field::float_rows(features, &[FEATURES])?], [Field::id_rows(labels)])?)
}

pub fn labels(batch: &Batch) -> &[u32] {
    batch.targets()[0].as_ids().unwrap()
}

/// Runs `work` while the ledger leaves `bytes` of room. It holds for the whole process.
pub fn with_room<T>(bytes: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    Device::cpu().limit_memory(Some(bytes.to_string().parse()?))?;
    let outcome = work();
    Device::cpu().limit_memory(None).and(outcome)
}

#[track_caller]
pub fn assert_fails<T: Debug>(outcome: Result<T>, words: &[&str]) {
    let message = outcome.expect_err("it should have failed").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} not in: {message}");
}

/// As a share of the largest expected value. It is infinite for another length, or for NaN.
pub fn difference(found: &[f32], expected: &[f32]) -> f32 {
    let largest =
        expected.iter().fold(f32::MIN_POSITIVE, |largest, value| value.abs().max(largest));
    let shares =
        found.iter().zip(expected).map(|(found, expected)| (found - expected).abs() / largest);
    let start = if found.len() == expected.len() { 0.0 } else { f32::INFINITY };
    shares.map(|share| if share.is_nan() { f32::INFINITY } else { share }).fold(start, f32::max)
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32]) {
    assert!(difference(found, expected) <= 1e-4, "{found:?} is not {expected:?}");
}
