//! The innermost loop: a few rows of the left operand times one panel of the right, in registers.

use super::{
    prefetch::{CACHE_LINE, Lookahead, prefetch},
    vector::{self, Vector},
};
use crate::cpu::isa::Isa;

/// The most rows in a tile. Rows a power of two apart share a set of the first cache, which has
/// eight ways; with six, the left operand can be read where it lies.
pub(super) const ROWS: usize = 6;
/// The most columns in a tile, on any instruction set.
pub(super) const WIDEST_PANEL: usize = 64;
/// Steps of depth between two requests to the [`Lookahead`].
const UNROLL: usize = 4;

/// `out = left × panel` or `out += left × panel`.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    /// From one to [`ROWS`].
    pub rows: usize,
    /// From one to the panel's width.
    pub columns: usize,
    pub depth: usize,
    /// `[rows, depth]`.
    pub left: *const f32,
    pub left_stride: usize,
    /// `[depth, panel width]`, contiguous.
    pub panel: *const f32,
    /// Where the panel's rows still lie, and their stride. The tile then reads them from there and
    /// writes the panel, in the shadow of its arithmetic. It must have all rows and columns.
    pub unpacked: Option<(*const f32, usize)>,
    /// `[rows, columns]`.
    pub out: *mut f32,
    pub out_stride: usize,
    pub accumulate: bool,
}

/// The innermost loop of the chosen instruction set.
#[derive(Clone, Copy)]
pub(super) struct Multiplier {
    pub panel_width: usize,
    /// Needs the tile's pointers to be valid for their shapes, and `out` to be the caller's alone.
    pub multiply: unsafe fn(&Tile, &mut Lookahead),
}

impl Multiplier {
    pub fn chosen() -> Self {
        match Isa::chosen() {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => Self::of::<vector::x86::Avx512>(),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => Self::of::<vector::x86::Avx2>(),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => Self::of::<vector::arm::Neon>(),
            Isa::Portable => Self::of::<vector::Portable>(),
        }
    }

    fn of<V: Vector>() -> Self {
        Self { panel_width: V::PER_ROW * V::LANES, multiply: multiply::<V> }
    }
}

unsafe fn multiply<V: Vector>(tile: &Tile, lookahead: &mut Lookahead) {
    // SAFETY: the caller vouches for the tile, and the instruction set is the chosen one.
    unsafe {
        if tile.unpacked.is_some() {
            return V::enter(
                #[inline(always)]
                || match V::PER_ROW {
                    4 => in_registers::<V, ROWS, 4, true>(tile, lookahead),
                    _ => in_registers::<V, ROWS, 2, true>(tile, lookahead),
                },
            );
        }
        if !tile.columns.is_multiple_of(V::LANES) {
            return multiply_ragged::<V>(tile, lookahead);
        }
        match tile.columns / V::LANES {
            1 => multiply_vectors::<V, 1>(tile, lookahead),
            3 if V::PER_ROW >= 3 => multiply_vectors::<V, 3>(tile, lookahead),
            4 if V::PER_ROW >= 4 => multiply_vectors::<V, 4>(tile, lookahead),
            _ => multiply_vectors::<V, 2>(tile, lookahead),
        }
    }
}

/// A tile that ends inside a vector is computed on the stack, with the panel's padding.
unsafe fn multiply_ragged<V: Vector>(tile: &Tile, lookahead: &mut Lookahead) {
    let mut spare = [[0.0; WIDEST_PANEL]; ROWS];
    let (out, columns) =
        (spare.as_mut_ptr().cast::<f32>(), tile.columns.next_multiple_of(V::LANES));
    // SAFETY: `spare` holds any tile, a panel is whole vectors, and the caller vouches for it.
    unsafe {
        let homes = (0..tile.rows)
            .map(|row| (tile.out.add(row * tile.out_stride), out.add(row * WIDEST_PANEL)));
        if tile.accumulate {
            homes
                .clone()
                .for_each(|(home, spare)| spare.copy_from_nonoverlapping(home, tile.columns));
        }
        multiply::<V>(&Tile { columns, out, out_stride: WIDEST_PANEL, ..*tile }, lookahead);
        homes.for_each(|(home, spare)| home.copy_from_nonoverlapping(spare, tile.columns));
    }
}

#[inline(always)]
unsafe fn multiply_vectors<V: Vector, const VECTORS: usize>(
    tile: &Tile,
    lookahead: &mut Lookahead,
) {
    macro_rules! by_rows {
        ($($rows:literal)*) => {
            match tile.rows {
                $($rows => V::enter(
                    #[inline(always)]
                    || in_registers::<V, $rows, VECTORS, false>(tile, lookahead),
                ),)*
                _ => unreachable!("a tile has one to six rows"),
            }
        };
    }
    // SAFETY: the constants are the tile's shape, and the caller vouches for the rest.
    unsafe { by_rows!(1 2 3 4 5 6) }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the loops unroll into named registers")]
unsafe fn in_registers<V: Vector, const HEIGHT: usize, const VECTORS: usize, const PACKS: bool>(
    tile: &Tile,
    lookahead: &mut Lookahead,
) {
    let Tile { depth, left, left_stride, panel, out, out_stride, accumulate, .. } = *tile;
    let (source, source_stride) = tile.unpacked.unwrap_or((panel, 0));
    let mut ahead = *lookahead;
    // SAFETY: every offset is inside the tile's shapes, for which the caller vouches.
    unsafe {
        let mut sums = [[V::splat(0.0); VECTORS]; HEIGHT];
        macro_rules! step {
            ($at:expr) => {
                let mut right = [V::splat(0.0); VECTORS];
                for vector in 0..VECTORS {
                    let packed = panel.add(($at * V::PER_ROW + vector) * V::LANES);
                    if PACKS {
                        right[vector] =
                            V::load(source.add($at * source_stride + vector * V::LANES));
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
        for group in 0..depth / UNROLL {
            ahead.advance();
            // All rows at once would fill the queue of misses, and hold up the panel.
            if group < HEIGHT {
                for line in (0..VECTORS * size_of::<V>()).step_by(CACHE_LINE) {
                    prefetch(out.add(group * out_stride).addr() + line);
                }
            }
            for offset in 0..UNROLL {
                step!(group * UNROLL + offset);
            }
        }
        for at in depth - depth % UNROLL..depth {
            step!(at);
        }
        for row in 0..HEIGHT {
            for vector in 0..VECTORS {
                let (place, mut sum) =
                    (out.add(row * out_stride + vector * V::LANES), sums[row][vector]);
                if accumulate {
                    sum = V::load(place).multiply_add(V::splat(1.0), sum);
                }
                sum.store(place);
            }
        }
    }
    *lookahead = ahead;
}
