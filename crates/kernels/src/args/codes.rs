//! Optimizer state in eight bits for each value.

use super::{Check, KernelArgs};
use crate::DType::F32;
use crate::{Result, View, ViewMut};

/// The values that share one scale.
pub const CODE_BLOCK: usize = 256;

/// The 32-bit words of one block: the scale, then four codes in each word.
pub(crate) const BLOCK_WORDS: usize = 1 + CODE_BLOCK / 4;

/// The number of 32-bit words that [`Encode`] writes for this many values.
pub const fn coded_len(values: usize) -> usize {
    values.div_ceil(CODE_BLOCK) * BLOCK_WORDS
}

/// Rounds float32 values to one byte each, with the same bits on every device.
///
/// # Format
///
/// Checkpoints store this. Each block of [`CODE_BLOCK`] values becomes 65 words: a float32 `scale`,
/// then one byte for each value, in order. Zero bytes pad the last block. The words are typed as
/// float32 but are not numbers, so they may only be copied.
///
/// A byte is a `code` up to 255 or, if `is_signed`, a sign in the top bit and a `code` up to 127.
/// Code 0 is zero, so words that are all zero hold zeros. Any other code is the float32 with the
/// bits `scale.to_bits() + ((code − 1) << 20)`.
///
/// So codes count *levels*: the floats with three bits of mantissa, eight to each doubling.
/// Unsigned codes span a factor of 3·10⁹ or more. Signed codes span about its square root, so
/// Adam's two states run out of range together. The levels do not depend on the scale, so an
/// unchanged value that is in range keeps its level when its neighbours change.
///
/// # Rounding
///
/// The scale is the lowest level, from 2⁻¹⁰⁰ up, with which the highest code reaches the block's
/// largest magnitude. Each value draws `random_bits([seed, seed], index as u32)`, where `index` is
/// its place in the whole tensor. Then:
///
/// - A magnitude of at least `scale` has the draw's top 20 bits added to its own, and is cut down
///   to a level. That has no bias, so a change far smaller than a level's step still adds up.
/// - A smaller one, if signed, becomes `scale` when `(draw >> 8)·2⁻²⁴·scale` is below it, and
///   otherwise zero, which has no bias either.
/// - A smaller one, if unsigned, becomes `scale` unless it is zero: a step is divided by its root.
///
/// Magnitudes above the highest finite level, 1.875·2¹²⁷, count as that level, and so does NaN.
/// Unsigned codes ignore a value's sign.
pub struct Encode<'a> {
    /// Float32.
    pub values: View<'a>,
    /// True for a momentum or a mean, and false for a mean of squares.
    pub is_signed: bool,
    /// Must differ from one update to the next, or a value would always round the same way.
    pub seed: u32,
    /// The index of the first value in its tensor: a multiple of [`CODE_BLOCK`].
    pub first_index: usize,
    /// [`coded_len`] words; every one is written.
    pub out: ViewMut<'a>,
}

impl KernelArgs for Encode<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let starts_a_block = self.first_index.is_multiple_of(CODE_BLOCK);
        check.that(starts_a_block, "`first_index` is inside a block")?;
        check.typed("values", self.values, F32, self.values.len())?;
        check.typed("out", &self.out, F32, coded_len(self.values.len()))
    }
}

/// Turns the codes of [`Encode`] back into float32.
pub struct Decode<'a> {
    /// [`coded_len`] words for the length of `out`.
    pub codes: View<'a>,
    /// As it was for [`Encode`].
    pub is_signed: bool,
    /// Float32.
    pub out: ViewMut<'a>,
}

impl KernelArgs for Decode<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let len = self.out.view().len();
        check.typed("out", &self.out, F32, len)?;
        check.typed("codes", self.codes, F32, coded_len(len))
    }
}
