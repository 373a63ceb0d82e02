//! Convolutions do not run on a card yet.

use super::Gpu;
use crate::{Conv, ConvInputGradient, ConvWeightGradient, Error, Result};

fn unavailable() -> Result<()> {
    Err(Error::Unavailable { reason: "convolutions run only on the CPU".into() })
}

pub(super) fn conv(_: &Gpu, _: Conv<'_>) -> Result<()> {
    unavailable()
}

pub(super) fn conv_input_gradient(_: &Gpu, _: ConvInputGradient<'_>) -> Result<()> {
    unavailable()
}

pub(super) fn conv_weight_gradient(_: &Gpu, _: ConvWeightGradient<'_>) -> Result<()> {
    unavailable()
}
