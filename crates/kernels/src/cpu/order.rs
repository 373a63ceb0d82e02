//! Sorting and running sums.

use std::iter::zip;
use std::ops::Range;

use super::cast_buffer::{BLOCK, CastBuffer, blocks, row_blocks};
use super::convert::{copy, slice_mut};
use super::parallel::{for_rows, run};
use crate::{CumulativeSum, TopK};

/// A number that sorts as the value does, and then as its column.
fn sort_key(value: f32, column: usize, descending: bool) -> u64 {
    const SIGN: u32 = 1 << 31;
    let rising = match value {
        _ if value.is_nan() => u32::MAX,
        _ if value < 0.0 => !value.to_bits(),
        _ => value.to_bits() | SIGN,
    };
    u64::from(if descending { !rising } else { rising }) << 32 | column as u64
}

pub(super) fn top_k(TopK { width, count, descending, input, mut out }: TopK<'_>) {
    let split_off = |rows: &Range<usize>| slice_mut::<u32>(out.take_front(rows.len() * count));
    for_rows(input.len() / width, width, split_off, |rows, out| {
        let (mut cast, mut keys) = (CastBuffer::new(), Vec::with_capacity(width.min(2 * count)));
        for (row, out) in zip(rows, out.chunks_mut(count)) {
            // Whenever twice as many keys as wanted are held, the worse half is dropped.
            let mut threshold = u64::MAX;
            keys.clear();
            for columns in blocks(width) {
                let values =
                    cast.read(input.slice(run(row * width + columns.start, columns.len())));
                for (column, &value) in zip(columns, values) {
                    let key = sort_key(value, column, descending);
                    if key < threshold {
                        keys.push(key);
                        if keys.len() == 2 * count {
                            threshold = *keys.select_nth_unstable(count - 1).1;
                            keys.truncate(count);
                        }
                    }
                }
            }
            keys.sort_unstable();
            zip(out, &keys).for_each(|(out, &key)| *out = key as u32);
        }
    });
}

pub(super) fn cumulative_sum(CumulativeSum { shape, reverse, input, mut out }: CumulativeSum<'_>) {
    if input.is_empty() {
        return;
    }
    let [outer, len, inner] = shape;
    let size = len * inner;
    let split_off = |matrices: &Range<usize>| slice_mut(out.take_front(matrices.len() * size));
    for_rows(outer, size, split_off, |matrices, out: &mut [f32]| {
        copy(input.slice(run(matrices.start * size, out.len())), (&mut *out).into());
        let mut totals = [0.0; BLOCK];
        for (matrix, columns) in row_blocks(matrices.len(), inner) {
            let totals = &mut totals[..columns.len()];
            totals.fill(0.0);
            for step in 0..len {
                let row = if reverse { len - 1 - step } else { step };
                let values = &mut out[matrix * size + row * inner..][columns.clone()];
                for (total, value) in zip(&mut *totals, values) {
                    *total += f64::from(*value);
                    *value = *total as f32;
                }
            }
        }
    });
}
