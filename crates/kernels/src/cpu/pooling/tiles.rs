//! The parts of an input's plane in which a backward pass sums, in float32 and in the cache.

use std::ops::Range;

use crate::cpu::cast_buffer::{BLOCK, blocks};
use crate::cpu::convert::{copy, slice_mut};
use crate::cpu::parallel::{for_rows, spans};
use crate::{DType, PlaneAxis, Planes, ViewMut};

const TILE_LEN: usize = 8 * BLOCK;

/// Whole rows, or a part of one. Either way the elements follow one another.
pub(super) struct Tile {
    pub rows: Range<usize>,
    /// At most a [`BLOCK`].
    pub columns: Range<usize>,
    /// Where it is in its plane.
    pub elements: Range<usize>,
    /// The output's rows and columns that may read it.
    pub readers: [Range<usize>; 2],
}

fn tiles([height, width]: [PlaneAxis; 2]) -> impl Iterator<Item = Tile> {
    let tile_height = if width.input <= BLOCK { TILE_LEN / width.input } else { 1 };
    spans(0..height.input, tile_height).flat_map(move |rows| {
        blocks(width.input).map(move |columns| Tile {
            elements: rows.start * width.input + columns.start
                ..(rows.end - 1) * width.input + columns.end,
            readers: [readers(&height, &rows), readers(&width, &columns)],
            rows: rows.clone(),
            columns,
        })
    })
}

fn readers(axis: &PlaneAxis, positions: &Range<usize>) -> Range<usize> {
    let first_that = |holds: &dyn Fn(Range<isize>) -> bool| {
        let (mut low, mut high) = (0, axis.output);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) =
                if holds(axis.reach_of(middle)) { (low, middle) } else { (middle + 1, high) };
        }
        low
    };
    let start = first_that(&|reach| reach.end > positions.start as isize);
    start..first_that(&|reach| reach.start >= positions.end as isize)
}

/// Sets `out`, or adds to it. Each task calls `new_adder` once, and its result with a plane's
/// number, a tile, and the tile's sums to add to.
pub(super) fn sum_by_tiles<Add: FnMut(usize, &Tile, &mut [f32])>(
    planes: &Planes,
    mut out: ViewMut<'_>,
    accumulate: bool,
    new_adder: impl Fn() -> Add + Sync,
) {
    let (len, is_in_place) = (planes.input_len(), out.view().dtype() == DType::F32);
    let split_off = |range: &Range<usize>| out.take_front(range.len() * len);
    for_rows(planes.count, len.max(planes.output_len()), split_off, |range, mut out| {
        let (mut add, mut widened) = (new_adder(), [0.0; TILE_LEN]);
        let mut add_to = |plane, tile: &Tile, sums: &mut [f32]| {
            if !accumulate {
                sums.fill(0.0);
            }
            add(plane, tile, sums);
        };
        for tile in tiles(planes.axes) {
            for (start, plane) in (0..).step_by(len).zip(range.clone()) {
                let out =
                    out.reborrow().slice(start + tile.elements.start..start + tile.elements.end);
                if is_in_place {
                    add_to(plane, &tile, slice_mut(out));
                    continue;
                }
                let sums = &mut widened[..tile.elements.len()];
                if accumulate {
                    copy(out.view(), (&mut *sums).into());
                }
                add_to(plane, &tile, sums);
                copy((&*sums).into(), out);
            }
        }
    });
}
