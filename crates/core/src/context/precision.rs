use std::fmt;
use std::str::FromStr;

use crate::{DType, Device, Error, Result};

/// The type in which activations are stored and matrix products take their inputs.
///
/// In every precision these are float32: the weights, their gradients, optimizer state, the sums
/// inside products, the softmax head, every softmax and loss, and the LSTM's cell state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Float32 throughout.
    #[default]
    F32,
    /// Float32, but a GPU rounds the operands of matrix products, the softmax head's too, to ten
    /// bits for its tensor cores. The CPU computes as in [`F32`](Self::F32).
    Tf32,
    /// IEEE 16-bit floats, with dynamic loss scaling.
    MixedF16,
    /// 16-bit floats with the range of float32, which need no loss scaling.
    MixedBf16,
}

/// The compute capability that brought tensor cores for f16.
const F16_CAPABILITY: u32 = 7;
/// And those for bf16 and TF32.
const BF16_CAPABILITY: u32 = 8;

impl Precision {
    /// Mixed f16 on a GPU that has tensor cores, otherwise float32.
    pub fn fastest_on(device: Device) -> Self {
        let has_f16 = device.card().is_some_and(|card| card.capability.0 >= F16_CAPABILITY);
        if has_f16 { Self::MixedF16 } else { Self::F32 }
    }

    /// The type of activations.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 | Self::Tf32 => DType::F32,
            Self::MixedF16 => DType::F16,
            Self::MixedBf16 => DType::BF16,
        }
    }

    /// Refuses a GPU that lacks this arithmetic. Any CPU can store 16 bits and compute in 32.
    pub fn check(self, device: Device) -> Result<()> {
        let needed = match self {
            Self::F32 => 0,
            Self::MixedF16 => F16_CAPABILITY,
            Self::MixedBf16 | Self::Tf32 => BF16_CAPABILITY,
        };
        let Some(card) = device.card().filter(|card| card.capability.0 < needed) else {
            return Ok(());
        };
        Err(Error::UnsupportedPrecision {
            device,
            name: card.name.clone(),
            capability: card.capability,
            precision: self,
            needed,
            instead: match Self::fastest_on(device) {
                Self::F32 => "`--precision f32` (`Precision::F32`)",
                _ => "`--precision f16` (`Precision::MixedF16`)",
            },
        })
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tf32 => formatter.pad("tf32"),
            _ => self.dtype().fmt(formatter),
        }
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        [Self::F32, Self::Tf32, Self::MixedF16, Self::MixedBf16]
            .into_iter()
            .find(|precision| text.trim().eq_ignore_ascii_case(&precision.to_string()))
            .ok_or_else(|| {
                Error::setting("the precision", format!("{text:?}"), "f32, tf32, f16 or bf16")
            })
    }
}
