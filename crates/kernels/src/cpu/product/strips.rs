//! A product of small depth that is never stored: each piece is used while it is in the L1 cache.

use std::iter::zip;
use std::ops::Range;

use super::denormals::FlushToZero;
use super::microkernel::Microkernel;
use super::tile::{Band, ROWS, tile_rows};
use crate::cpu::block::part;
use crate::cpu::parallel::spans;
use crate::cpu::prefetch::Prefetcher;
use crate::{DType, FactoredUpdate, Matrix};

/// The rows of the left operand that are copied at one time, and their stride in the copy.
const STRIP: usize = 8 * ROWS;
const STRIP_STRIDE: usize = FactoredUpdate::MAX_DEPTH + 16;
/// The most columns in a piece: a multiple of every panel's width.
const RUN: usize = 512;
/// The weights, and the most states that a rule keeps.
const MAX_UPCOMING: usize = 3;

#[repr(align(64))]
struct Aligned<T>(T);

/// `left × right` in float32, from one to [`FactoredUpdate::MAX_DEPTH`] deep.
pub(in crate::cpu) struct Strips<'a> {
    left: Matrix<'a>,
    panels: &'a [f32],
    width: usize,
}

impl<'a> Strips<'a> {
    /// `scratch` must have the packed length of `right`.
    pub fn new(left: Matrix<'a>, right: Matrix<'_>, scratch: &'a mut [f32]) -> Self {
        Microkernel::chosen(DType::F32).pack(right, scratch);
        Self { left, panels: scratch, width: right.columns }
    }

    /// Calls `take` on each piece of these rows, with its offset from the start of the first row.
    ///
    /// `upcoming` holds the addresses of arrays, shaped as those rows, that `take` will read. They
    /// are prefetched during the arithmetic.
    pub fn for_each_run(
        &self,
        rows: Range<usize>,
        upcoming: &[usize],
        mut take: impl FnMut(usize, &[f32]),
    ) {
        let (width, depth) = (self.width, self.left.columns);
        let kernel = Microkernel::chosen(DType::F32);
        let Aligned(strip) = &mut Aligned([0.0f32; STRIP * STRIP_STRIDE]);
        let Aligned(sums) = &mut Aligned([0.0f32; ROWS * RUN]);
        let left = |rows: &Range<usize>| part(self.left, rows, &(0..depth));

        for own in spans(rows.clone(), STRIP) {
            kernel.read_left(left(&own), strip, STRIP_STRIDE);
            let next = spans(own.end..rows.end, STRIP).next();
            let mut ahead = [Prefetcher::default(); MAX_UPCOMING + 1];
            ahead[MAX_UPCOMING] =
                next.map(|next| Prefetcher::over(left(&next))).unwrap_or_default();
            for band_rows in tile_rows(own.len()) {
                let first_row = own.start - rows.start + band_rows.start;
                for run in spans(0..width, RUN) {
                    // Prefetch `upcoming` in order, one band of rows ahead of its use.
                    let first = (first_row + ROWS) * width + run.start * band_rows.len();
                    let [offset, bytes] =
                        [first, band_rows.len() * run.len()].map(|len| len * size_of::<f32>());
                    for (ahead, start) in zip(&mut ahead[..MAX_UPCOMING], upcoming) {
                        *ahead = Prefetcher::at(start + offset, bytes);
                    }
                    Prefetcher::spread(&mut ahead, kernel.advances(ROWS, run.len(), depth));
                    let band = Band {
                        rows: band_rows.len(),
                        columns: run.len(),
                        steps: depth,
                        left: strip[band_rows.start * STRIP_STRIDE..].as_ptr(),
                        left_stride: STRIP_STRIDE,
                        panels: self.panels[run.start * depth..].as_ptr(),
                        panel_stride: kernel.panel_width * depth,
                        unpacked: None,
                        out: sums.as_mut_ptr(),
                        out_stride: RUN,
                        accumulate: false,
                    };
                    // SAFETY: the strip holds the band's rows at their whole depth, `new` has packed
                    // every panel, and `sums` holds any band. Nothing else computes while flushing.
                    unsafe {
                        let _flushing = FlushToZero::begin();
                        (kernel.multiply)(&band, &mut ahead);
                    }
                    for (row, sums) in zip(first_row.., sums.chunks(RUN).take(band_rows.len())) {
                        take(row * width + run.start, &sums[..run.len()]);
                    }
                }
            }
        }
    }
}
