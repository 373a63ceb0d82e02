//! One query's attention to a cache, which is read once and not packed.

use std::iter::zip;
use std::ops::{Add, Range};

use super::head::{Head, KEYS_AT_ONCE, padded};
use super::probabilities::{LANES, merge_lanes};
use crate::cpu::block;
use crate::cpu::isa::vectorized;
use crate::cpu::parallel::{run, spans};
use crate::cpu::prefetch::prefetch_all;
use crate::{AttentionInputs, Matrix, View, ViewMut};

/// Attends with `head` and its next heads, `count` in all, which share their keys.
///
/// # Safety
/// No other thread may touch these heads' part of `out`.
pub(super) unsafe fn attend(
    inputs: &AttentionInputs<'_>,
    (head, count): (&Head<'_>, usize),
    [widened, tile, scores]: [&mut [f32]; 3],
    out: &ViewMut<'_>,
) {
    let Some((position, _)) = head.tiles().next() else { return };
    let (width, seen) = (inputs.heads.width, head.visible(0));
    let stride = padded(seen.len());
    let (tile, scores) = (&mut tile[..count * width], &mut scores[..count * stride]);
    for (head, query) in zip(head.with_next(count), tile.chunks_mut(width)) {
        head.read_queries(inputs.queries, &position, query);
    }
    for_rows(head, inputs.keys, &seen, widened, |first, keys| {
        let heads = zip(tile.chunks(width), scores.chunks_mut(stride));
        vectorized!(for (query, scores) in heads {
            for (score, key) in zip(&mut scores[first..], keys.clone()) {
                *score = dot(query, &key[..width]);
            }
        })
    });
    for (head, scores) in zip(head.with_next(count), scores.chunks_mut(stride)) {
        head.query(0, seen.start).turn_into_weights(scores);
    }
    tile.fill(0.0);
    for_rows(head, inputs.values, &seen, widened, |first, values| {
        let heads = zip(tile.chunks_mut(width), scores.chunks(stride));
        vectorized!(for (sums, weights) in heads {
            for (weight, value) in zip(&weights[first..], values.clone()) {
                zip(&mut *sums, value).for_each(|(sum, value)| *sum += weight * value);
            }
        })
    });
    for (head, sums) in zip(head.with_next(count), tile.chunks(width)) {
        // SAFETY: the caller vouches for the heads.
        unsafe { head.write_queries(sums, &position, out) };
    }
}

/// Gives `work` a few of the `seen` rows at a time, as float32, with the first one's index in `seen`.
/// A row may be followed by other heads' features.
fn for_rows(
    head: &Head<'_>,
    source: View<'_>,
    seen: &Range<usize>,
    widened: &mut [f32],
    mut work: impl FnMut(usize, std::slice::Chunks<'_, f32>),
) {
    for positions in spans(seen.clone(), KEYS_AT_ONCE) {
        // The weights have gone through the caches since these rows did, and the rows are far apart.
        let next =
            head.key_part(source, &(positions.end..seen.end.min(positions.end + KEYS_AT_ONCE)));
        (0..next.rows)
            .for_each(|row| prefetch_all(next.data.slice(run(row * next.stride, next.columns))));
        let part @ Matrix { rows, columns, .. } = head.key_part(source, &positions);
        let rows = match part.data.on_host() {
            Some(floats) => floats.chunks(part.stride),
            None => {
                block::read(part, widened, columns);
                widened[..rows * columns].chunks(columns)
            }
        };
        work(positions.start - seen.start, rows);
    }
}

#[inline(always)]
fn dot(left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_rest), (right, right_rest)) =
        (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (left, right) in zip(left, right) {
        lanes = std::array::from_fn(|lane| lanes[lane] + left[lane] * right[lane]);
    }
    let rest = zip(left_rest, right_rest).map(|(x, y)| x * y);
    merge_lanes(lanes, f32::add) + rest.sum::<f32>()
}
