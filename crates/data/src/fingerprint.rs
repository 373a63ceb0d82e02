//! Hashes that are the same on every machine and in every run, unlike the standard library's.

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Field, Values};

/// A running hash of a data set's content and recipe.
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

    pub fn fields(self, inputs: &[Field], targets: &[Field]) -> Self {
        inputs.iter().chain(targets).fold(self.number(inputs.len() as u64), Self::field)
    }

    fn field(self, field: &Field) -> Self {
        let shaped = field.row_shape().iter().fold(self, |hash, &size| hash.number(size as u64));
        let laid_out = shaped.bytes(bytemuck::cast_slice(field.offsets().unwrap_or_default()));
        match field.values() {
            Values::Ids(ids) => laid_out.text("ids").bytes(bytemuck::cast_slice(ids)),
            Values::Floats(floats) => laid_out.text("floats").bytes(bytemuck::cast_slice(floats)),
        }
    }
}

/// A counter-based random number: a function of `key` and `counter` alone.
pub(crate) fn random(key: u64, counter: u64) -> u64 {
    xxh3_64_with_seed(&counter.to_le_bytes(), key)
}
