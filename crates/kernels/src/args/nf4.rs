//! Frozen weights in four bits for each value: QLoRA's NormalFloat, as bitsandbytes rounds it.

use super::{Check, KernelArgs};
use crate::DType::F32;
use crate::{Result, View, ViewMut};

/// The values that share one scale.
pub const NF4_BLOCK: usize = 64;

/// The 32-bit words of one block: the scale, then eight codes in each word.
pub(crate) const NF4_WORDS: usize = 1 + NF4_BLOCK / 8;

/// What each code stands for, at a scale of one: quantiles of the normal distribution.
pub(crate) const NF4_LEVELS: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// The number of 32-bit words that [`QuantizeNf4`] writes for this many values.
pub const fn nf4_len(values: usize) -> usize {
    values.div_ceil(NF4_BLOCK) * NF4_WORDS
}

/// Rounds floats to four bits each. Only the CPU does so, and a card is sent the codes.
///
/// Each block of [`NF4_BLOCK`] values becomes nine words: its largest magnitude as a float32, then
/// 32 bytes of codes, the earlier of each two in the upper bits. Zeros pad the last block. The words
/// are typed as float32 but are not numbers, so they may only be copied.
///
/// A value is multiplied by the reciprocal of the largest magnitude, and takes the nearest level,
/// or the lower of two. A block with a NaN or an infinity has no finite value afterwards.
pub struct QuantizeNf4<'a> {
    /// Floats, from the start of a block.
    pub values: View<'a>,
    /// [`nf4_len`] words; every one is written.
    pub out: ViewMut<'a>,
}

impl KernelArgs for QuantizeNf4<'_> {
    fn check(&self, check: Check) -> Result<()> {
        check.floats("values", self.values, self.values.len())?;
        check.typed("out", &self.out, F32, nf4_len(self.values.len()))
    }
}

/// Turns codes of [`QuantizeNf4`] back into floats: each level times its scale, in float32.
pub struct DequantizeNf4<'a> {
    /// Whole blocks, at least to the last value that is wanted.
    pub codes: View<'a>,
    /// The index of the first value that is wanted, which may be inside a block.
    pub first: usize,
    /// Floats.
    pub out: ViewMut<'a>,
}

impl KernelArgs for DequantizeNf4<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let len = self.out.view().len();
        check.floats("out", &self.out, len)?;
        let wanted = nf4_len(self.first.saturating_add(len));
        check.typed("codes", self.codes, F32, self.codes.len().max(wanted))
    }
}
