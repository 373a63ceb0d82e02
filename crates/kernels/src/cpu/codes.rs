//! Eight-bit codes. Magnitudes are handled as their bits, which sort as the numbers do.

use std::iter::zip;
use std::ops::Range;

use super::convert::{slice, slice_mut};
use super::isa::vectorized;
use super::parallel::{elements, for_rows};
use crate::args::BLOCK_WORDS;
use crate::{CODE_BLOCK, Decode, Encode, random_bits};

/// The low bits of a float32's mantissa, which are zero in a level.
const CUT_BITS: u32 = 20;
/// The difference between the bits of neighbouring levels.
const STEP: u32 = 1 << CUT_BITS;
const HIGHEST_LEVEL: u32 = f32::INFINITY.to_bits() - STEP;
/// 2⁻¹⁰⁰, which keeps denormal numbers out of the arithmetic.
const LOWEST_SCALE: u32 = (127 - 100) << 23;
const SIGN: u32 = 0x80;

pub(super) fn encode(Encode { values, is_signed, seed, first_index, out }: Encode<'_>) {
    let (values, mut out) = (slice::<f32>(values), out);
    let split_off =
        |blocks: &Range<usize>| slice_mut::<f32>(out.take_front(blocks.len() * BLOCK_WORDS));
    for_rows(values.len().div_ceil(CODE_BLOCK), CODE_BLOCK, split_off, |blocks, out| {
        let start = blocks.start * CODE_BLOCK;
        let mut index = first_index.wrapping_add(start) as u32;
        let pairs = zip(values[start..].chunks(CODE_BLOCK), out.chunks_exact_mut(BLOCK_WORDS));
        vectorized!(for (values, words) in pairs {
            if is_signed {
                encode_block::<true>(values, seed, index, words);
            } else {
                encode_block::<false>(values, seed, index, words);
            }
            index = index.wrapping_add(CODE_BLOCK as u32);
        });
    });
}

pub(super) fn decode(Decode { codes, is_signed, mut out }: Decode<'_>) {
    let (codes, len) = (slice::<f32>(codes), out.view().len());
    let sign = if is_signed { SIGN } else { 0 };
    let split_off = |blocks: &Range<usize>| {
        let Range { start, end } = elements(blocks, CODE_BLOCK);
        slice_mut::<f32>(out.take_front(end.min(len) - start))
    };
    for_rows(len.div_ceil(CODE_BLOCK), CODE_BLOCK, split_off, |blocks, out| {
        let blocks = codes[elements(&blocks, BLOCK_WORDS)].chunks_exact(BLOCK_WORDS);
        vectorized!(for (words, out) in zip(blocks, out.chunks_mut(CODE_BLOCK)) {
            decode_block(words, sign, out);
        });
    });
}

#[inline(always)]
fn magnitude(value: f32) -> u32 {
    value.abs().to_bits().min(HIGHEST_LEVEL)
}

#[inline(always)]
fn encode_block<const IS_SIGNED: bool>(values: &[f32], seed: u32, index: u32, words: &mut [f32]) {
    let highest_code = if IS_SIGNED { 127 } else { 255 };
    let mut largest = 0;
    for &value in values {
        largest = largest.max(magnitude(value));
    }
    let span = (highest_code - 1) * STEP;
    let scale = largest.next_multiple_of(STEP).saturating_sub(span).max(LOWEST_SCALE);
    words[0] = f32::from_bits(scale);

    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words[1..]);
    let (bytes, padding) = bytes.split_at_mut(values.len());
    for (place, (&value, byte)) in zip(values, bytes).enumerate() {
        let draw = random_bits([seed; 2], index.wrapping_add(place as u32));
        let magnitude = magnitude(value);
        let code = if magnitude >= scale {
            ((magnitude - scale + (draw >> (32 - CUT_BITS))) >> CUT_BITS) + 1
        } else if IS_SIGNED {
            let chance = (draw >> 8) as f32 / (1 << 24) as f32;
            u32::from((chance * f32::from_bits(scale)).to_bits() < magnitude)
        } else {
            u32::from(magnitude > 0)
        };
        let sign = if IS_SIGNED && code > 0 { value.to_bits() >> 24 & SIGN } else { 0 };
        *byte = (sign | code) as u8;
    }
    padding.fill(0);
}

/// `sign` is the mask of a code's sign bit, or zero for unsigned codes.
#[inline(always)]
fn decode_block(words: &[f32], sign: u32, out: &mut [f32]) {
    let (scale, bytes) = (words[0].to_bits(), bytemuck::cast_slice::<f32, u8>(&words[1..]));
    for (&byte, out) in zip(bytes, out) {
        let (code, sign) = (u32::from(byte) & !sign, u32::from(byte) & sign);
        let magnitude = if code == 0 { 0 } else { scale.wrapping_add((code - 1) * STEP) };
        *out = f32::from_bits(sign << 24 | magnitude);
    }
}
