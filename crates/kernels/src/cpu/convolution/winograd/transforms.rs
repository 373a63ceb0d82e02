//! The transforms of F(4 × 4, 3 × 3), on a vector of channels at a time.
//!
//! The points are 0, ±A, ±B and infinity, in that order. Each transform applies one small matrix
//! to a tile's columns and then to its rows.

use crate::cpu::convolution::simd::{Simd, lanes, with_vector};

/// Near-reciprocal points keep the matrices well conditioned, and these have exact powers.
const A: f32 = 0.625;
const B: f32 = 1.5;
const A2: f32 = A * A;
const B2: f32 = B * B;
/// For 0, ±A and ±B: one over the product of the point's distances to the other finite points.
const SCALES: [f32; 3] = [1.0 / (A2 * B2), 0.5 / (A2 * (A2 - B2)), 0.5 / (B2 * (B2 - A2))];

/// A matrix of `TO` rows and `FROM` columns.
pub(super) trait Transform<const FROM: usize, const TO: usize> {
    /// # Safety
    /// The machine must run the instruction set.
    unsafe fn times<V: Simd>(column: [V; FROM]) -> [V; TO];
}

macro_rules! transform {
    (
        $(#[$doc:meta])* $name:ident: $from:literal => $to:literal,
        |$column:pat_param| $body:block
    ) => {
        $(#[$doc])*
        pub(super) struct $name;

        impl Transform<$from, $to> for $name {
            #[inline(always)]
            unsafe fn times<V: Simd>($column: [V; $from]) -> [V; $to] {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $body }
            }
        }
    };
}

/// `addend + factor × vector`.
#[inline(always)]
unsafe fn plus<V: Simd>(addend: V, factor: f32, vector: V) -> V {
    // SAFETY: the caller vouches for the instruction set.
    unsafe { V::splat(factor).multiply_add(vector, addend) }
}

#[inline(always)]
unsafe fn scaled<V: Simd>(factor: f32, vector: V) -> V {
    // SAFETY: the caller vouches for the instruction set.
    unsafe { V::splat(factor).multiply(vector) }
}

transform!(
    /// From six pixels that are read.
    Input: 6 => 6,
    |[x0, x1, x2, x3, x4, x5]| {
        let (even_a, odd_a) = (plus(x4, -B2, x2), plus(x3, -B2, x1));
        let (even_b, odd_b) = (plus(x4, -A2, x2), plus(x3, -A2, x1));
        [
            plus(plus(x4, -(A2 + B2), x2), A2 * B2, x0),
            plus(even_a, A, odd_a),
            plus(even_a, -A, odd_a),
            plus(even_b, B, odd_b),
            plus(even_b, -B, odd_b),
            plus(plus(x5, -(A2 + B2), x3), A2 * B2, x1),
        ]
    }
);

transform!(
    /// From three taps.
    Weight: 3 => 6,
    |[w0, w1, w2]| {
        let even_a = scaled(SCALES[1], plus(w0, A2, w2));
        let even_b = scaled(SCALES[2], plus(w0, B2, w2));
        [
            scaled(SCALES[0], w0),
            plus(even_a, SCALES[1] * A, w1),
            plus(even_a, -SCALES[1] * A, w1),
            plus(even_b, SCALES[2] * B, w1),
            plus(even_b, -SCALES[2] * B, w1),
            w2,
        ]
    }
);

transform!(
    /// From three taps in reverse, for the input's gradient.
    FlippedWeight: 3 => 6,
    |[w0, w1, w2]| { Weight::times([w2, w1, w0]) }
);

transform!(
    /// To four pixels of the result. Only the last of them needs the point at infinity.
    Sums: 6 => 4,
    |[zero, a, minus_a, b, minus_b, infinity]| {
        let (even_a, odd_a) = (a.add(minus_a), a.subtract(minus_a));
        let (even_b, odd_b) = (b.add(minus_b), b.subtract(minus_b));
        [
            zero.add(even_a).add(even_b),
            plus(scaled(A, odd_a), B, odd_b),
            plus(scaled(A2, even_a), B2, even_b),
            plus(plus(infinity, A2 * A, odd_a), B2 * B, odd_b),
        ]
    }
);

transform!(
    /// From four pixels of the output's gradient: the transpose of [`Sums`].
    Gradient: 4 => 6,
    |[y0, y1, y2, y3]| {
        let (even_a, odd_a) = (plus(y0, A2, y2), plus(y1, A2, y3));
        let (even_b, odd_b) = (plus(y0, B2, y2), plus(y1, B2, y3));
        let (a, minus_a) = (plus(even_a, A, odd_a), plus(even_a, -A, odd_a));
        [y0, a, minus_a, plus(even_b, B, odd_b), plus(even_b, -B, odd_b), y3]
    }
);

transform!(
    /// To the gradient of three taps: the transpose of [`Weight`].
    WeightSums: 6 => 3,
    |[zero, a, minus_a, b, minus_b, infinity]| {
        let (even_a, odd_a) = (a.add(minus_a), a.subtract(minus_a));
        let (even_b, odd_b) = (b.add(minus_b), b.subtract(minus_b));
        [
            plus(plus(scaled(SCALES[0], zero), SCALES[1], even_a), SCALES[2], even_b),
            plus(scaled(SCALES[1] * A, odd_a), SCALES[2] * B, odd_b),
            plus(plus(infinity, SCALES[1] * A2, even_a), SCALES[2] * B2, even_b),
        ]
    }
);

/// Where the vectors of a grid of tiles are. Each pair is for rows and for columns.
#[derive(Clone, Copy)]
pub(super) struct Strides {
    pub tiles: [usize; 2],
    pub within: [usize; 2],
}

impl Strides {
    fn extent(self, tiles: [usize; 2], side: usize) -> usize {
        let last =
            |axis: usize| (tiles[axis] - 1) * self.tiles[axis] + (side - 1) * self.within[axis];
        last(0) + last(1) + lanes()
    }
}

/// Transforms a grid of `[rows, columns]` tiles.
pub(super) fn apply<T: Transform<FROM, TO>, const FROM: usize, const TO: usize>(
    _: T,
    tiles: [usize; 2],
    (source, from): (&[f32], Strides),
    (out, to): (&mut [f32], Strides),
) {
    let source = source[..from.extent(tiles, FROM)].as_ptr();
    let out = out[..to.extent(tiles, TO)].as_mut_ptr();
    with_vector!(V => {
        // SAFETY: both slices hold the grid, and the instruction set is the chosen one.
        unsafe { each_tile::<V, T, FROM, TO>(tiles, (source, from), (out, to)) }
    });
}

#[expect(clippy::needless_range_loop, reason = "the loops unroll into named registers")]
unsafe fn each_tile<V: Simd, T: Transform<FROM, TO>, const FROM: usize, const TO: usize>(
    [rows, columns]: [usize; 2],
    (source, from): (*const f32, Strides),
    (out, to): (*mut f32, Strides),
) {
    // SAFETY: the caller vouches for both grids and for the instruction set.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for row in 0..rows {
                    for column in 0..columns {
                        let source = source.add(row * from.tiles[0] + column * from.tiles[1]);
                        let out = out.add(row * to.tiles[0] + column * to.tiles[1]);
                        let mut halfway = [[V::splat(0.0); TO]; FROM];
                        let mut line = [V::splat(0.0); FROM];
                        for across in 0..FROM {
                            for down in 0..FROM {
                                line[down] = V::load(
                                    source.add(down * from.within[0] + across * from.within[1]),
                                );
                            }
                            halfway[across] = T::times(line);
                        }
                        for down in 0..TO {
                            for across in 0..FROM {
                                line[across] = halfway[across][down];
                            }
                            let results = T::times(line);
                            for across in 0..TO {
                                results[across]
                                    .store(out.add(down * to.within[0] + across * to.within[1]));
                            }
                        }
                    }
                }
            },
        );
    }
}
