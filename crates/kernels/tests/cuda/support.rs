//! Moving test data to and from a backend.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight_kernels::{Backend, Buffer, Element, Result};

pub const MIB: usize = 1 << 20;

pub fn random(seed: u64, len: usize) -> Vec<f32> {
    let mut generator = StdRng::seed_from_u64(seed);
    (0..len).map(|_| generator.random_range(-1.0..1.0)).collect()
}

/// Whole numbers, whose sums are exact in any order.
pub fn random_whole(seed: u64, len: usize) -> Vec<f32> {
    random(seed, len).into_iter().map(|value| (8.0 * value).round()).collect()
}

pub fn put<T: Element>(backend: &Backend, values: &[T]) -> Result<Buffer> {
    let mut buffer = backend.allocate(T::DTYPE, values.len())?;
    backend.upload(values.into(), buffer.view_mut())?;
    Ok(buffer)
}

pub fn get(backend: &Backend, buffer: &Buffer) -> Result<Vec<f32>> {
    let mut values = vec![0.0f32; buffer.view().len()];
    backend.download(&mut [(buffer.view(), values.as_mut_slice().into())])?;
    Ok(values)
}

#[track_caller]
pub fn assert_says<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("an error").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}
