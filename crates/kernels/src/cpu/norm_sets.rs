//! Batch norm and group norm: merging the planes' sums over each set, in float64.

use std::iter::zip;
use std::ops::Range;

use super::convert::{slice, slice_mut};
use super::parallel::{for_rows, run};
use crate::{BlendRows, NormShape, SetGradients, SetMoments, ViewMut};

/// Sets are summed this many side by side, so that each example's planes are read in runs.
const SETS_AT_ONCE: usize = 128;

/// Writes `finish(sums, first)` for each set. `terms(plane, channel, first)` gives the two terms
/// of one plane, and `first` is the index of the set's first plane.
fn merge_sets(
    shape: NormShape,
    mut outs: [ViewMut<'_>; 2],
    terms: impl Fn(usize, usize, usize) -> [f64; 2] + Sync,
    finish: impl Fn([f64; 2], usize) -> [f64; 2] + Sync,
) {
    let NormShape { channels, set_examples, set_channels, .. } = shape;
    let [rows, width] = shape.sets();
    let split_off = |sets: &Range<usize>| outs.each_mut().map(|out| out.take_front(sets.len()));
    for_rows(rows * width, set_examples * set_channels, split_off, |sets, outs| {
        let [firsts, seconds] = outs.map(slice_mut::<f32>);
        let (mut outs, mut start) = (zip(firsts, seconds), sets.start);
        while start < sets.end {
            let (row, column) = (start / width, start % width);
            let count = SETS_AT_ONCE.min(width - column).min(sets.end - start);
            let (corner, totals) = (row * set_examples * channels, &mut [[0.0; 2]; SETS_AT_ONCE]);
            for example in 0..set_examples {
                for (set, total) in zip(column.., &mut totals[..count]) {
                    let first = corner + set * set_channels;
                    for channel in run(set * set_channels, set_channels) {
                        let [one, other] =
                            terms(corner + example * channels + channel, channel, first);
                        *total = [total[0] + one, total[1] + other];
                    }
                }
            }
            for ((set, total), (one, other)) in zip(zip(column.., &totals[..count]), &mut outs) {
                [*one, *other] = finish(*total, corner + set * set_channels).map(|own| own as f32);
            }
            start += count;
        }
    });
}

/// Distances are taken from the first plane's mean, so that their squares do not cancel.
pub(super) fn set_moments(SetMoments { shape, moments, mean, variance }: SetMoments<'_>) {
    let moments = slice::<f32>(moments).as_chunks::<2>().0;
    let planes = (shape.set_examples * shape.set_channels) as f64;
    let per_element = (shape.plane as f64).recip();
    let terms = |plane: usize, _, first: usize| {
        let [mean, squares] = moments[plane].map(f64::from);
        let distance = mean - f64::from(moments[first][0]);
        [distance, distance * distance + squares * per_element]
    };
    let finish = |[distances, squares]: [f64; 2], first: usize| {
        let distance = distances / planes;
        let variance = squares / planes - distance * distance;
        [f64::from(moments[first][0]) + distance, if variance < 0.0 { 0.0 } else { variance }]
    };
    merge_sets(shape, [mean, variance], terms, finish);
}

pub(super) fn set_gradients(SetGradients { shape, weight, sums, means }: SetGradients<'_>) {
    let (weight, sums) = (slice::<f32>(weight), sums.map(slice::<f32>));
    let terms = |plane: usize, channel: usize, _| {
        sums.map(|sums| f64::from(sums[plane]) * f64::from(weight[channel]))
    };
    merge_sets(shape, means, terms, |totals, _| totals.map(|own| own / shape.set_len() as f64));
}

pub(super) fn blend_rows(BlendRows { rows, gain, keep, out }: BlendRows<'_>) {
    let (rows, out) = (slice::<f32>(rows), slice_mut::<f32>(out));
    let width = out.len();
    for (column, out) in out.iter_mut().enumerate() {
        let sum: f64 = rows.chunks(width).map(|row| f64::from(row[column])).sum();
        *out = gain * sum as f32 + if keep == 0.0 { 0.0 } else { keep * *out };
    }
}
