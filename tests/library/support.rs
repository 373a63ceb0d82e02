use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::prelude::*;

/// The vocabulary of [`language_model`].
pub const WORDS: usize = 13;

/// The CPU, and with the `cuda` feature the first GPU.
pub fn devices() -> Vec<Device> {
    let card = cfg!(feature = "cuda").then(|| Device::cuda(0).unwrap());
    [Device::cpu()].into_iter().chain(card).collect()
}

/// Values from −1 to 1 that avoid zero, where several functions have no derivative.
pub fn random(shape: &[usize], seed: u64) -> Tensor {
    let mut random = StdRng::seed_from_u64(seed);
    let mut value = || random.random_range(0.1..1.0) * if random.random() { 1.0 } else { -1.0 };
    Tensor::new(Vec::from_iter((0..shape.iter().product()).map(|_| value())), shape).unwrap()
}

/// Packed sequences of these lengths, `[tokens, width]`.
pub fn sequences(lengths: &[usize], width: usize, seed: u64) -> Tensor {
    let rows = Rows::sequences(lengths.iter().copied()).unwrap();
    random(&[rows.row_count(), width], seed).with_rows(rows).unwrap()
}

/// Random lines for next-word prediction, with these numbers of targets.
pub fn lines(targets: &[usize]) -> Dataset {
    let mut random = StdRng::seed_from_u64(1);
    let line = |&count: &usize| {
        let ids = Vec::from_iter((0..=count).map(|_| random.random_range(0..WORDS as u32)));
        Example::new(Field::id_sequence(&ids[..count]), Field::id_sequence(&ids[1..]))
    };
    Dataset::from_examples(targets.iter().map(line)).unwrap()
}

pub fn language_model(dropout: f32) -> Sequential {
    Sequential::new()
        .add(Embedding::new(WORDS, 5).row_wise(true))
        .add(Lstm::new(5, 7))
        .add(Dropout::new(dropout))
        .add(SoftmaxHead::new(7, WORDS))
}

/// All weights, one parameter after another.
pub fn weights(model: &impl Module) -> Vec<f32> {
    model.parameters().iter().flat_map(|parameter| parameter.tensor().to_vec().unwrap()).collect()
}

/// Returns and clears all gradients, one parameter after another.
pub fn take_gradients(model: &impl Module) -> Vec<f32> {
    let take = |parameter: &Parameter| {
        let gradient = parameter.gradient().unwrap();
        parameter.clear_gradient();
        gradient.unwrap_or_else(|| panic!("{parameter:?} has no gradient")).to_vec().unwrap()
    };
    model.parameters().iter().flat_map(take).collect()
}

/// `tolerance` is a share of the largest expected value.
#[track_caller]
pub fn assert_close(what: &str, found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len(), "{what}");
    let allowed = tolerance * expected.iter().fold(0.0, |most, value| value.abs().max(most));
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= allowed, "{what}, at {index}: {found} for {expected}");
    }
}

/// Expects an error whose message has all of these parts.
#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, parts: &[&str]) {
    let Err(error) = outcome else { panic!("expected an error with {parts:?}") };
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} not in: {message}");
}
