//! A shallow product that is never stored: each run of it is handed over while in the first cache.

use std::ops::Range;

use super::{
    denormals::Flushing,
    multiplier::{Multiplier, bands},
    tile::{Band, ROWS},
};
use crate::{
    DType, FactoredUpdate, Matrix,
    cpu::{
        block::{self, part},
        parallel::spans,
        prefetch::{CACHE_LINE, Lookahead, prefetch},
    },
};

/// The rows of the left operand that are fetched at one time, and the room for each.
const STRIP: usize = 8 * ROWS;
const STRIP_STRIDE: usize = FactoredUpdate::DEEPEST + 16;
/// The longest run, a multiple of every panel's width.
const RUN: usize = 512;

#[repr(align(64))]
struct Aligned<T>(T);

/// `left × right` in float32, from one to [`FactoredUpdate::DEEPEST`] deep.
pub(in crate::cpu) struct Strips<'a> {
    left: Matrix<'a>,
    panels: &'a [f32],
    width: usize,
}

impl<'a> Strips<'a> {
    /// `room` must have the packed length of `right`.
    pub fn new(left: Matrix<'a>, right: Matrix<'_>, room: &'a mut [f32]) -> Self {
        Multiplier::chosen(DType::F32).pack(right, room);
        Self { left, panels: room, width: right.columns }
    }

    /// Shows `take` every run of these rows, with the place of its first element among theirs.
    ///
    /// `companions` are the addresses of arrays shaped as those rows, which `take` is going to
    /// read. They are fetched in the shadow of the arithmetic.
    pub fn for_each_run(
        &self,
        rows: Range<usize>,
        companions: &[usize],
        mut take: impl FnMut(usize, &[f32]),
    ) {
        let (width, depth) = (self.width, self.left.columns);
        let Multiplier { panel_width, multiply, .. } = Multiplier::chosen(DType::F32);
        let Aligned(strip) = &mut Aligned([0.0f32; STRIP * STRIP_STRIDE]);
        let Aligned(sums) = &mut Aligned([0.0f32; ROWS * RUN]);
        let left = |rows: &Range<usize>| part(self.left, rows, &(0..depth));
        // The companions are asked for in order, a tile's rows ahead of their use.
        let (mut asked, mut computed) = (0, ROWS * width);

        for own in spans(rows.clone(), STRIP) {
            block::read(left(&own), strip, STRIP_STRIDE);
            let next = spans(own.end..rows.end, STRIP).next();
            let mut next = [next.map(|next| Lookahead::over(left(&next))).unwrap_or_default()];
            for tile_rows in bands(own.len()) {
                for run in spans(0..width, RUN) {
                    // SAFETY: until the drop, tiles do the only arithmetic on floats.
                    let flushing = unsafe { Flushing::begin() };
                    for columns in spans(run.clone(), panel_width) {
                        computed += tile_rows.len() * columns.len();
                        while asked < computed * size_of::<f32>() {
                            companions.iter().for_each(|start| prefetch(start + asked));
                            asked += CACHE_LINE;
                        }
                        let tile = Band {
                            rows: tile_rows.len(),
                            columns: columns.len(),
                            steps: depth,
                            left: strip[tile_rows.start * STRIP_STRIDE..].as_ptr(),
                            left_stride: STRIP_STRIDE,
                            panels: self.panels[columns.start * depth..][..panel_width * depth]
                                .as_ptr(),
                            panel_stride: panel_width * depth,
                            unpacked: None,
                            out: sums[columns.start - run.start..].as_mut_ptr(),
                            out_stride: RUN,
                            accumulate: false,
                        };
                        // SAFETY: the strip holds the tile's rows at their whole depth, the panel
                        // has been sliced to its size, and `sums` holds any tile of a run.
                        unsafe { multiply(&tile, &mut next) };
                    }
                    drop(flushing);
                    for (row, sums) in tile_rows.clone().zip(sums.chunks(RUN)) {
                        take(
                            (own.start - rows.start + row) * width + run.start,
                            &sums[..run.len()],
                        );
                    }
                }
            }
        }
    }
}
