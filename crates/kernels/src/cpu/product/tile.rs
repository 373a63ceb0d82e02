//! The innermost loops: a few rows of the left operand times each panel of the right, in registers.
//!
//! Operands are words of 32 bits, typed as floats. A word is one step of depth: a float32, or a
//! [pair](super::pairs) of bfloat16.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::thin;
use super::vector::Vector;
use crate::cpu::parallel::spans;
use crate::cpu::prefetch::{CACHE_LINE, Prefetcher, prefetch};

/// The most rows in a tile. Rows a power of two apart fall in one set of the eight-way L1 cache.
/// Six rows fit in a set, so the left operand can be read in place.
pub(super) const ROWS: usize = 6;
/// Up to this many rows are split into two equal rows of tiles, both shorter than [`ROWS`].
pub(super) const THIN_ROWS: usize = ROWS + 3;
/// The most columns in a tile, on any instruction set.
pub(super) const MAX_PANEL_WIDTH: usize = 64;
/// The steps between two calls of [`Prefetcher::advance`].
pub(super) const UNROLL: usize = 4;

/// Rows of tiles: `out = left × panels` or `out += left × panels`.
#[derive(Clone, Copy)]
pub(super) struct Band {
    pub rows: usize,
    pub columns: usize,
    pub steps: usize,
    /// `[rows, steps]`.
    pub left: *const f32,
    pub left_stride: usize,
    /// Each is `[steps, panel width]`, contiguous.
    pub panels: *const f32,
    pub panel_stride: usize,
    /// The source and stride of whole panels that are not yet packed. With over [`THIN_ROWS`] rows,
    /// or exactly [`ROWS`], the first row of tiles packs them during its arithmetic.
    pub unpacked: Option<(*const f32, usize)>,
    /// `[rows, columns]`.
    pub out: *mut f32,
    pub out_stride: usize,
    pub accumulate: bool,
}

impl Band {
    /// Some of its rows.
    #[inline(always)]
    pub fn part(&self, rows: &Range<usize>) -> Self {
        let left = self.left.wrapping_add(rows.start * self.left_stride);
        let out = self.out.wrapping_add(rows.start * self.out_stride);
        Self { rows: rows.len(), left, out, ..*self }
    }

    /// What is still to be packed after this band.
    pub fn still_unpacked(&self) -> Option<(*const f32, usize)> {
        self.unpacked.filter(|_| tile_rows(self.rows).all(|rows| rows.len() < ROWS))
    }
}

/// Splits rows into those of tiles. A tile of under four rows stalls on its own sums, so the last
/// two divide their rows evenly.
pub(super) fn tile_rows(rows: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let left = rows - start;
        let len =
            if (ROWS + 1..=THIN_ROWS).contains(&left) { left.div_ceil(2) } else { left.min(ROWS) };
        start += len;
        (len > 0).then(|| start - len..start)
    })
}

/// Computes a band, and meanwhile advances the prefetchers in order.
///
/// # Safety
/// The machine must run the instruction set, the band's pointers must be valid for their shapes,
/// and `out` must be the caller's alone.
pub(super) unsafe fn multiply<V: Vector>(band: &Band, ahead: &mut [Prefetcher]) {
    let mut rest = *band;
    while let Some(first) = tile_rows(rest.rows).next() {
        // The panels push the callers' variables out of the L1 cache, so returning after each row
        // of tiles would cost 1% of a step.
        let goes_on = first.len() == ROWS && rest.unpacked.is_none();
        let rows = match rest.rows % ROWS {
            _ if !goes_on => first.len(),
            last @ 1..=3 => rest.rows - ROWS - last,
            last => rest.rows - last,
        };
        let part = rest.part(&(0..rows));
        // SAFETY: the caller vouches for all rows.
        unsafe { multiply_alike::<V>(&part, ahead) };
        rest = Band { unpacked: part.still_unpacked(), ..rest.part(&(rows..rest.rows)) };
    }
}

/// A band whose tiles are of one height: it has at most [`ROWS`] rows or, if packed, a multiple.
#[inline(always)]
unsafe fn multiply_alike<V: Vector>(band: &Band, ahead: &mut [Prefetcher]) {
    let width = V::PER_ROW * V::LANES;
    let whole = band.columns / width;
    // SAFETY: these are the band's whole panels and its last, and the caller vouches for it.
    unsafe {
        match (V::PER_ROW, band.unpacked) {
            _ if whole == 0 => {}
            (_, Some(right)) if band.rows < ROWS => thin::multiply::<V>(band, right, whole * width),
            (4, Some(_)) => enter::<V, ROWS, 4, true>(band, whole, ahead),
            (_, Some(_)) => enter::<V, ROWS, 2, true>(band, whole, ahead),
            (4, None) => multiply_vectors::<V, 4>(band, whole, ahead),
            (_, None) => multiply_vectors::<V, 2>(band, whole, ahead),
        }
        if band.columns > whole * width {
            let last = Band {
                columns: band.columns - whole * width,
                panels: band.panels.add(whole * band.panel_stride),
                out: band.out.add(whole * width),
                ..*band
            };
            multiply_narrow::<V>(&last, ahead);
        }
    }
}

/// A band of at most one panel.
unsafe fn multiply_narrow<V: Vector>(band: &Band, ahead: &mut [Prefetcher]) {
    // SAFETY: the constant is the band's width, and the caller vouches for the rest.
    unsafe {
        match band.columns / V::LANES {
            _ if !band.columns.is_multiple_of(V::LANES) => {
                for rows in spans(0..band.rows, ROWS) {
                    multiply_ragged::<V>(&band.part(&rows), ahead);
                }
            }
            1 => multiply_vectors::<V, 1>(band, 1, ahead),
            3 if V::PER_ROW >= 3 => multiply_vectors::<V, 3>(band, 1, ahead),
            4 if V::PER_ROW >= 4 => multiply_vectors::<V, 4>(band, 1, ahead),
            _ => multiply_vectors::<V, 2>(band, 1, ahead),
        }
    }
}

/// A tile that ends inside a vector is computed on the stack, with the panel's padding.
#[inline(never)]
unsafe fn multiply_ragged<V: Vector>(band: &Band, ahead: &mut [Prefetcher]) {
    let mut spare = MaybeUninit::<[[f32; MAX_PANEL_WIDTH]; ROWS]>::uninit();
    let (out, columns) =
        (spare.as_mut_ptr().cast::<f32>(), band.columns.next_multiple_of(V::LANES));
    let padded = Band { columns, out, out_stride: MAX_PANEL_WIDTH, accumulate: false, ..*band };
    // SAFETY: `spare` holds any tile, and only what the tile wrote is read. A panel is whole
    // vectors, and the caller vouches for the rest.
    unsafe {
        multiply_narrow::<V>(&padded, ahead);
        for row in 0..band.rows {
            for column in 0..band.columns {
                let sum = *out.add(row * MAX_PANEL_WIDTH + column);
                let place = band.out.add(row * band.out_stride + column);
                *place = if band.accumulate { *place + sum } else { sum };
            }
        }
    }
}

#[inline(always)]
unsafe fn multiply_vectors<V: Vector, const VECTORS: usize>(
    band: &Band,
    tiles: usize,
    ahead: &mut [Prefetcher],
) {
    macro_rules! by_rows {
        ($($rows:literal)*) => {
            match band.rows.min(ROWS) {
                $($rows => enter::<V, $rows, VECTORS, false>(band, tiles, ahead),)*
                _ => unreachable!("a tile has one to six rows"),
            }
        };
    }
    // SAFETY: the constants are the tiles' shape, and the caller vouches for the rest.
    unsafe { by_rows!(1 2 3 4 5 6) }
}

/// Computes the first tiles of each row of tiles, in a function that is compiled for the instruction set.
#[inline(always)]
unsafe fn enter<V: Vector, const HEIGHT: usize, const VECTORS: usize, const PACKS: bool>(
    band: &Band,
    tiles: usize,
    ahead: &mut [Prefetcher],
) {
    // SAFETY: the caller vouches for the tiles and the instruction set.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let (mut band, mut tile, nothing) = (*band, 0, &mut Prefetcher::default());
                let mut unfinished = ahead.iter_mut().filter(|ahead| !ahead.is_done());
                while band.rows > 0 {
                    let place = unfinished.next().unwrap_or(nothing);
                    let mut ahead = *place;
                    let is_last = ahead.is_done();
                    while band.rows > 0 && (is_last || !ahead.is_done()) {
                        in_registers::<V, HEIGHT, VECTORS, PACKS>(&band, tile, &mut ahead);
                        tile += 1;
                        if tile == tiles {
                            (band, tile) = (band.part(&(HEIGHT..band.rows)), 0);
                        }
                    }
                    *place = ahead;
                }
            },
        );
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the loops unroll into named registers")]
unsafe fn in_registers<V: Vector, const HEIGHT: usize, const VECTORS: usize, const PACKS: bool>(
    band: &Band,
    tile: usize,
    ahead: &mut Prefetcher,
) {
    let Band { steps, left, left_stride, out_stride, accumulate, .. } = *band;
    let column = tile * V::PER_ROW * V::LANES;
    // SAFETY: every offset is inside the band's shapes, for which the caller vouches.
    unsafe {
        let (panel, out) = (band.panels.add(tile * band.panel_stride), band.out.add(column));
        let (source, source_stride) = band.unpacked.unwrap_or((panel, 0));
        let mut sums = [[V::splat(0.0); VECTORS]; HEIGHT];
        macro_rules! step {
            ($at:expr) => {
                let mut right = [V::splat(0.0); VECTORS];
                for vector in 0..VECTORS {
                    let packed = panel.add(($at * V::PER_ROW + vector) * V::LANES);
                    if PACKS {
                        right[vector] =
                            V::load(source.add($at * source_stride + column + vector * V::LANES));
                        right[vector].store(packed.cast_mut());
                    } else {
                        right[vector] = V::load(packed);
                    }
                }
                for row in 0..HEIGHT {
                    let factor = V::splat(*left.add(row * left_stride + $at));
                    for vector in 0..VECTORS {
                        sums[row][vector] = factor.multiply_add(right[vector], sums[row][vector]);
                    }
                }
            };
        }
        // Unrolled around the stores of a wide panel, the sums would not stay in their registers.
        let group_steps = if PACKS && VECTORS > 2 { std::hint::black_box(UNROLL) } else { UNROLL };
        for group in 0..steps / UNROLL {
            if size_of::<V>() == CACHE_LINE {
                ahead.advance_far()
            } else {
                ahead.advance()
            }
            // Prefetching all output rows at once would fill the miss queue and delay the panel.
            if group < HEIGHT {
                for line in (0..VECTORS * size_of::<V>()).step_by(CACHE_LINE) {
                    prefetch(out.add(group * out_stride).addr() + line);
                }
            }
            for offset in 0..group_steps {
                step!(group * UNROLL + offset);
            }
        }
        for at in steps - steps % UNROLL..steps {
            step!(at);
        }
        for row in 0..HEIGHT {
            for vector in 0..VECTORS {
                let (place, sum) =
                    (out.add(row * out_stride + vector * V::LANES), sums[row][vector]);
                if accumulate { V::load(place).add(sum) } else { sum }.store(place);
            }
        }
    }
}
