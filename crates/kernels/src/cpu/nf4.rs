//! Four-bit NormalFloat codes.

use std::iter::zip;
use std::ops::Range;

use super::convert::{copy, slice, slice_mut};
use super::isa::vectorized;
use super::parallel::{elements, for_rows, run, spans};
use crate::args::{NF4_LEVELS, NF4_WORDS};
use crate::{DequantizeNf4, NF4_BLOCK, QuantizeNf4};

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
    let (blocks, len) = (slice::<f32>(codes).as_chunks().0, out.view().len());
    let split_off = |part: &Range<usize>| out.take_front(part.len());
    for_rows(len, 1, split_off, |part, mut out| {
        let mut wide = [[0.0f32; NF4_BLOCK]; RUN / NF4_BLOCK + 1];
        for part in spans(first + part.start..first + part.end, RUN) {
            let blocks = &blocks[part.start / NF4_BLOCK..part.end.div_ceil(NF4_BLOCK)];
            let blocks = zip(blocks, &mut wide);
            vectorized!(for (words, out) in blocks {
                dequantize_block(words, out);
            });
            let wanted = &wide.as_flattened()[run(part.start % NF4_BLOCK, part.len())];
            copy(wanted.into(), out.take_front(part.len()));
        }
    });
}

#[inline(always)]
fn dequantize_block(words: &[f32; NF4_WORDS], out: &mut [f32; NF4_BLOCK]) {
    for (&byte, out) in zip(bytemuck::cast_slice::<f32, u8>(&words[1..]), out.as_chunks_mut().0) {
        *out = PAIRS[usize::from(byte)];
    }
    out.iter_mut().for_each(|level| *level *= words[0]);
}
