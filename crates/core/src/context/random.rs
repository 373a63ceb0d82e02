//! Counter-based random numbers: each is a function of a key and a counter, so there is no
//! generator state to save, and the order of use does not matter.

use tealight_kernels::{random_bits, sub_stream};

/// Identifies one stream of random numbers. Saved runs depend on these formulas staying as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Key(u64);

impl Key {
    pub fn new(seed: u64) -> Self {
        Self(0).with(seed)
    }

    /// The sub-stream with this number.
    pub fn with(self, number: u64) -> Self {
        Self(sub_stream(self.0, number))
    }

    pub fn with_key(self, other: Self) -> Self {
        self.with(other.0)
    }

    pub fn named(self, name: &str) -> Self {
        name.bytes().fold(self.with(name.len() as u64), |key, byte| key.with(byte.into()))
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    pub fn words(self) -> [u32; 2] {
        [self.0 as u32, (self.0 >> 32) as u32]
    }

    /// Strictly between 0 and 1.
    #[inline]
    pub fn uniform(self, counter: u32) -> f32 {
        ((random_bits(self.words(), counter) >> 9) as f32 + 0.5) / (1 << 23) as f32
    }

    /// Uniform below `limit`. Scaling 64 bits leaves no bias that a run could show.
    pub fn below(self, counter: u32, limit: u32) -> u32 {
        ((u128::from(self.with(counter.into()).0) * u128::from(limit)) >> 64) as u32
    }

    /// Standard normal, by Box and Muller's transform.
    #[inline]
    pub fn normal(self, counter: u32) -> f32 {
        let radius = (-2.0 * self.uniform(counter.wrapping_mul(2)).ln()).sqrt();
        radius * (std::f32::consts::TAU * self.uniform(counter.wrapping_mul(2) | 1)).cos()
    }
}
