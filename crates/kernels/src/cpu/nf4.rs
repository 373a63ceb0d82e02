//! Four-bit NormalFloat codes.

use std::iter::zip;
use std::ops::Range;

use super::cast_buffer::{BLOCK, CastBuffer};
use super::convert::{copy, slice, slice_mut};
use super::isa::{Isa, vectorized};
use super::parallel::{elements, for_rows, run, spans};
use crate::args::{NF4_LEVELS, NF4_WORDS};
use crate::{DType, DequantizeNf4, NF4_BLOCK, QuantizeNf4, ViewMut};

/// The values that are converted at one time, on the stack.
const RUN: usize = 16 * NF4_BLOCK;
/// Keeps the reciprocal of a scale finite.
const LOWEST_SCALE: f32 = 1e-38;

/// The two levels of each byte.
static PAIRS: [[f32; 2]; 256] = {
    let (mut pairs, mut byte) = ([[0.0; 2]; 256], 0);
    while byte < pairs.len() {
        pairs[byte] = [NF4_LEVELS[byte >> 4], NF4_LEVELS[byte & 15]];
        byte += 1;
    }
    pairs
};

pub(super) fn quantize_nf4(QuantizeNf4 { values, mut out }: QuantizeNf4<'_>) {
    let split_off =
        |blocks: &Range<usize>| slice_mut::<f32>(out.take_front(blocks.len() * NF4_WORDS));
    for_rows(values.len().div_ceil(NF4_BLOCK), NF4_BLOCK, split_off, |blocks, out| {
        let Range { start, end } = elements(&blocks, NF4_BLOCK);
        let outs = out.chunks_mut(RUN / NF4_BLOCK * NF4_WORDS);
        for (part, out) in zip(spans(start..end.min(values.len()), RUN), outs) {
            let mut wide = [0.0f32; RUN];
            copy(values.slice(part.clone()), (&mut wide[..part.len()]).into());
            let blocks = zip(wide.as_chunks().0, out.as_chunks_mut().0);
            vectorized!(for (values, words) in blocks {
                quantize_block(values, words);
            });
        }
    });
}

#[inline(always)]
fn quantize_block(values: &[f32; NF4_BLOCK], words: &mut [f32; NF4_WORDS]) {
    // As bits, a NaN is larger than every number.
    let mut largest = 0;
    for value in values {
        largest = largest.max(value.abs().to_bits());
    }
    words[0] = f32::from_bits(largest);
    let factor = words[0].max(LOWEST_SCALE).recip();
    let mut codes = [0u32; NF4_BLOCK];
    for levels in NF4_LEVELS.windows(2) {
        let middle = (levels[0] + levels[1]) / 2.0;
        for (code, value) in zip(&mut codes, values) {
            *code += u32::from(value * factor > middle);
        }
    }
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words[1..]);
    for (byte, [earlier, later]) in zip(bytes, codes.as_chunks().0) {
        *byte = (earlier << 4 | later) as u8;
    }
}

pub(super) fn dequantize_nf4(DequantizeNf4 { codes, first, mut out }: DequantizeNf4<'_>) {
    let len = out.view().len();
    let split_off = |part: &Range<usize>| out.take_front(part.len());
    for_rows(len, 1, split_off, |part, out| dequantize(slice(codes), first + part.start, out));
}

/// Fills `out` with the values from `start` on, on this thread.
pub(super) fn dequantize(words: &[f32], mut start: usize, mut out: ViewMut<'_>) {
    let (blocks, end, mut cast) =
        (words.as_chunks().0, start + out.view().len(), CastBuffer::new());
    let is_float32 = out.view().dtype() == DType::F32;
    let mut one = [[0.0; NF4_BLOCK]];
    while start < end {
        let (blocks, skipped) = (&blocks[start / NF4_BLOCK..], start % NF4_BLOCK);
        let whole = (end - start) / NF4_BLOCK * NF4_BLOCK;
        if skipped == 0 && whole > 0 {
            let len = if is_float32 { whole } else { whole.min(BLOCK) };
            dequantize_blocks(blocks, cast.open(out.take_front(len), false).as_chunks_mut().0);
            start += len;
        } else {
            let len = (end - start).min(NF4_BLOCK - skipped);
            dequantize_blocks(blocks, &mut one);
            copy(one[0][run(skipped, len)].into(), out.take_front(len));
            start += len;
        }
    }
}

/// Decodes as many blocks as both slices have.
fn dequantize_blocks(blocks: &[[f32; NF4_WORDS]], out: &mut [[f32; NF4_BLOCK]]) {
    match Isa::chosen() {
        // SAFETY: a set is chosen only if the machine has its features.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => unsafe { x86::with_avx512(blocks, out) },
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => unsafe { x86::with_avx2(blocks, out) },
        _ => zip(blocks, out).for_each(|(words, out)| dequantize_block(words, out)),
    }
}

#[inline(always)]
fn dequantize_block(words: &[f32; NF4_WORDS], out: &mut [f32; NF4_BLOCK]) {
    for (&byte, out) in zip(bytemuck::cast_slice::<f32, u8>(&words[1..]), out.as_chunks_mut().0) {
        *out = PAIRS[usize::from(byte)];
    }
    out.iter_mut().for_each(|level| *level *= words[0]);
}

/// A block's 16 possible values stay in registers, and a permutation looks up a vector of codes.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::{cast, cast_slice};

    use super::*;

    #[target_feature(enable = "avx512f")]
    pub fn with_avx512(blocks: &[[f32; NF4_WORDS]], out: &mut [[f32; NF4_BLOCK]]) {
        // SAFETY: there are 16 levels.
        let levels = unsafe { _mm512_loadu_ps(NF4_LEVELS.as_ptr()) };
        for (words, out) in zip(blocks, out) {
            let values = _mm512_mul_ps(levels, _mm512_set1_ps(words[0]));
            let codes = cast_slice::<f32, [u8; 8]>(&words[1..]);
            for (&codes, out) in zip(codes, out.as_chunks_mut::<16>().0) {
                let bytes = _mm512_cvtepu8_epi64(_mm_cvtsi64_si128(i64::from_le_bytes(codes)));
                // The permutation reads only the low four bits of each lane.
                let codes =
                    _mm512_or_si512(_mm512_srli_epi64::<4>(bytes), _mm512_slli_epi64::<32>(bytes));
                // SAFETY: `out` is 16 floats.
                unsafe { _mm512_storeu_ps(out.as_mut_ptr(), _mm512_permutexvar_ps(codes, values)) };
            }
        }
    }

    #[target_feature(enable = "avx2")]
    pub fn with_avx2(blocks: &[[f32; NF4_WORDS]], out: &mut [[f32; NF4_BLOCK]]) {
        let [low, high]: [__m256; 2] = cast(NF4_LEVELS);
        let shifts = _mm256_setr_epi32(4, 0, 12, 8, 20, 16, 28, 24);
        for (words, out) in zip(blocks, out) {
            let scale = _mm256_set1_ps(words[0]);
            let (low, high) = (_mm256_mul_ps(low, scale), _mm256_mul_ps(high, scale));
            for (&codes, out) in zip(&words[1..], out.as_chunks_mut::<8>().0) {
                let codes = _mm256_srlv_epi32(_mm256_set1_epi32(cast(codes)), shifts);
                *out = cast(_mm256_blendv_ps(
                    _mm256_permutevar8x32_ps(low, codes),
                    _mm256_permutevar8x32_ps(high, codes),
                    _mm256_castsi256_ps(_mm256_slli_epi32::<28>(codes)),
                ));
            }
        }
    }
}
