//! The innermost loops: a product whose operands are read through tables of offsets.
//!
//! In an unfolded image, an element's address is an offset for its pixel plus an offset for its
//! channel and tap. So two short tables stand for the whole unfolded matrix, or for its transpose.

use std::ops::Range;

use super::simd::{lanes, with_vector};
use crate::cpu::prefetch::{CACHE_LINE, Prefetcher, prefetch};
use crate::cpu::product::vector::Vector;

/// The most rows in a tile.
const ROWS: usize = 6;
/// The steps between two calls of [`Prefetcher::advance`].
const UNROLL: usize = 4;

/// Pairs of offsets, with a bound that makes reading through them safe.
#[derive(Default)]
pub(super) struct Table {
    pairs: Vec<[usize; 2]>,
    largest: [usize; 2],
}

impl Table {
    pub fn extend(&mut self, pairs: impl IntoIterator<Item = [usize; 2]>) {
        let start = self.pairs.len();
        self.pairs.extend(pairs);
        let larger =
            |one: [usize; 2], other: &[usize; 2]| [one[0].max(other[0]), one[1].max(other[1])];
        self.largest = self.pairs[start..].iter().fold(self.largest, larger);
    }

    pub fn len(&self) -> usize {
        self.pairs.len()
    }
}

impl FromIterator<[usize; 2]> for Table {
    fn from_iter<I: IntoIterator<Item = [usize; 2]>>(pairs: I) -> Self {
        let mut table = Self::default();
        table.extend(pairs);
        table
    }
}

/// The parts of tensors that a task will need next. Products prefetch them, a little at each step.
#[derive(Default)]
pub(super) struct Upcoming {
    /// The last is first.
    queue: Vec<Prefetcher>,
}

impl Upcoming {
    /// Spreads these over products with `work` rows times steps in all.
    pub fn new(prefetchers: impl IntoIterator<Item = Option<Prefetcher>>, work: usize) -> Self {
        let mut queue = Vec::from_iter(prefetchers.into_iter().flatten());
        Prefetcher::spread(&mut queue, work / (ROWS * UNROLL));
        queue.reverse();
        Self { queue }
    }
}

/// For each row and column, a sum over the steps:
/// `out[row[1] + column] = Σ left[row[0] + step[0]] × right[step[1] + column]`.
pub(super) struct Gathered<'a> {
    pub rows: &'a Table,
    pub steps: &'a Table,
    /// At most a panel's width. It is rounded up to whole vectors.
    pub columns: usize,
    pub left: &'a [f32],
    /// Whether the column is added to the left offset too. There must be one vector of columns.
    pub is_depthwise: bool,
    pub right: &'a [f32],
    pub out: &'a mut [f32],
    pub accumulate: bool,
    /// Scratch space that the next product reads, and that may have left the L2 cache.
    pub next: [&'a [f32]; 2],
}

impl Gathered<'_> {
    pub fn multiply(self, upcoming: &mut Upcoming) {
        let Self { rows, steps, .. } = self;
        let vectors = self.columns.div_ceil(lanes());
        let width = vectors * lanes();
        let left_width = if self.is_depthwise { width } else { 1 };
        assert!(rows.largest[0] + steps.largest[0] + left_width <= self.left.len());
        assert!(steps.largest[1] + width <= self.right.len());
        assert!(rows.largest[1] + width <= self.out.len());
        with_vector!(V => {
            // SAFETY: the largest offsets are inside the slices, and the set is the chosen one.
            unsafe {
                match vectors {
                    1 if self.is_depthwise => by_tiles::<V, 1, true>(self, upcoming),
                    1 => by_tiles::<V, 1, false>(self, upcoming),
                    2 => by_tiles::<V, 2, false>(self, upcoming),
                    3 if V::PER_ROW >= 3 => by_tiles::<V, 3, false>(self, upcoming),
                    4 if V::PER_ROW >= 4 => by_tiles::<V, 4, false>(self, upcoming),
                    _ => unreachable!("a product is at most one panel wide"),
                }
            }
        });
    }
}

unsafe fn by_tiles<V: Vector, const VECTORS: usize, const DEPTHWISE: bool>(
    mut product: Gathered<'_>,
    upcoming: &mut Upcoming,
) {
    let addresses = |floats: &[f32]| -> Range<usize> {
        floats.as_ptr().addr()..floats.as_ptr().addr() + size_of_val(floats)
    };
    // A tile prefetches one line of these at each step.
    let bytes = (product.steps.len() * CACHE_LINE).max(1);
    let mut next = product.next.into_iter().flat_map(|floats| addresses(floats).step_by(bytes));
    let (whole, rest) = product.rows.pairs.as_chunks::<ROWS>();
    macro_rules! tile {
        ($height:expr, $rows:expr) => {
            while upcoming.queue.pop_if(|ahead| ahead.is_done()).is_some() {}
            let nothing = &mut Prefetcher::default();
            let ahead = upcoming.queue.last_mut().unwrap_or(nothing);
            in_registers::<V, { $height }, VECTORS, DEPTHWISE>(
                &mut product,
                $rows,
                next.next(),
                ahead,
            );
        };
    }
    // SAFETY: each tile is as high as its rows or one higher, and the caller vouches for the rest.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for rows in
                    whole.iter().map(|rows| &rows[..]).chain((rest.len() > 4).then_some(rest))
                {
                    tile!(ROWS, rows);
                }
                if (3..=4).contains(&rest.len()) {
                    tile!(4, rest);
                } else if (1..=2).contains(&rest.len()) {
                    tile!(2, rest);
                }
            },
        );
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the loops unroll into named registers")]
unsafe fn in_registers<
    V: Vector,
    const HEIGHT: usize,
    const VECTORS: usize,
    const DEPTHWISE: bool,
>(
    product: &mut Gathered<'_>,
    rows: &[[usize; 2]],
    next: Option<usize>,
    place: &mut Prefetcher,
) {
    let (right, out) = (product.right.as_ptr(), product.out.as_mut_ptr());
    let (groups, rest) = product.steps.pairs.as_chunks::<UNROLL>();
    let mut ahead = *place;
    // SAFETY: the caller vouches for every offset, and for `HEIGHT` rows or one fewer.
    unsafe {
        let mut lefts = [product.left.as_ptr(); HEIGHT];
        for row in 0..HEIGHT {
            let or_last = if row + 1 < HEIGHT { row } else { rows.len() - 1 };
            lefts[row] = lefts[row].add(rows.get_unchecked(or_last)[0]);
        }
        // Otherwise the compiler adds the two offsets anew for each element.
        let lefts = if DEPTHWISE { lefts } else { std::hint::black_box(lefts) };
        let mut sums = [[V::splat(0.0); VECTORS]; HEIGHT];
        macro_rules! step {
            ($step:expr) => {
                let [in_left, in_right] = $step;
                let mut factors = [V::splat(0.0); VECTORS];
                for vector in 0..VECTORS {
                    factors[vector] = V::load(right.add(in_right + vector * V::LANES));
                }
                for row in 0..HEIGHT {
                    let left = lefts[row].add(in_left);
                    let left = if DEPTHWISE { V::load(left) } else { V::splat(*left) };
                    for vector in 0..VECTORS {
                        sums[row][vector] = left.multiply_add(factors[vector], sums[row][vector]);
                    }
                }
            };
        }
        for (number, group) in groups.iter().enumerate() {
            ahead.advance();
            if !DEPTHWISE {
                // Prefetching all output rows at once would fill the miss queue.
                if let Some(row) = rows.get(number) {
                    for line in (0..VECTORS * size_of::<V>()).step_by(CACHE_LINE) {
                        prefetch(out.add(row[1]).addr() + line);
                    }
                }
                if let Some(next) = next {
                    for line in 0..UNROLL {
                        prefetch(next + (number * UNROLL + line) * CACHE_LINE);
                    }
                }
            }
            for at in 0..UNROLL {
                step!(group[at]);
            }
        }
        for &step in rest {
            step!(step);
        }
        for row in 0..HEIGHT {
            if row + 1 < HEIGHT || row < rows.len() {
                let out = out.add(rows.get_unchecked(row)[1]);
                for vector in 0..VECTORS {
                    let (out, sum) = (out.add(vector * V::LANES), sums[row][vector]);
                    if product.accumulate { V::load(out).add(sum) } else { sum }.store(out);
                }
            }
        }
    }
    *place = ahead;
}
