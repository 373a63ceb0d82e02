//! Hashes that are the same on every machine and in every run, unlike the standard library's.

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A running hash of a data set's content and settings.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub fn value(self) -> u64 {
        self.0
    }

    pub fn bytes(self, bytes: &[u8]) -> Self {
        Self(xxh3_64_with_seed(bytes, self.0))
    }

    pub fn text(self, text: &str) -> Self {
        self.bytes(text.as_bytes())
    }

    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    pub fn json(self, value: &impl Serialize) -> Self {
        self.bytes(&serde_json::to_vec(value).expect("options and schemas are plain data"))
    }
}
