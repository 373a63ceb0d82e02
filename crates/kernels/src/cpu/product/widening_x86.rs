//! [`Widening`] for AVX2 and AVX-512.
//!
//! A block is transposed before it is widened, while it fills half as many registers. Each of its
//! rows is one load, since rows a power of two apart would evict one another before a second.

#![expect(clippy::needless_range_loop, reason = "the loops unroll into named registers")]

use std::arch::x86_64::*;

use super::vector::x86::{Avx2, Avx512};
use super::widening::Widening;
use crate::{DType, Element};

/// Transposes each square of `$side` vectors within every 128 bits, by interleaving its halves
/// once for each halving of the side.
macro_rules! transpose_squares {
    ($vectors:ident, $side:literal, $low:expr, $high:expr) => {
        for _ in 0..usize::ilog2($side) {
            let before = $vectors;
            for pair in 0..before.len() / 2 {
                let first = pair / ($side / 2) * $side + pair % ($side / 2);
                let (one, other) = (before[first], before[first + $side / 2]);
                $vectors[2 * pair] = $low(one, other);
                $vectors[2 * pair + 1] = $high(one, other);
            }
        }
    };
}

/// A loop whose body is too long for the compiler to unroll, which would put the vectors in memory.
macro_rules! unrolled {
    ($at:ident in [$($value:literal)*] $body:block) => {$({
        let $at: usize = $value;
        $body
    })*};
}

/// The upper bfloat16 of a word.
const UPPER: i32 = -1 << 16;

impl Widening for Avx512 {
    #[inline(always)]
    unsafe fn load_widened<T: Element>(from: *const T) -> Self {
        // SAFETY: the caller vouches for the elements and the instruction set.
        unsafe {
            match T::DTYPE {
                DType::F16 => _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())),
                DType::BF16 => {
                    let words = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
                    _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words))
                }
                _ => _mm512_loadu_ps(from.cast()),
            }
        }
    }

    #[inline(always)]
    unsafe fn for_each_column<T: Element>(
        from: *const T,
        stride: usize,
        mut take: impl FnMut(usize, Self),
    ) {
        // SAFETY: the caller vouches for the block and the instruction set.
        unsafe {
            let mut rows = [_mm512_setzero_si512(); 16];
            for row in 0..16 {
                rows[row] = _mm512_loadu_si512(from.add(row * stride).cast());
            }
            let mut columns = rows;
            if T::DTYPE == DType::F16 {
                transpose_squares!(rows, 8, _mm512_unpacklo_epi16, _mm512_unpackhi_epi16);
                let early = _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11);
                let late = _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15);
                // Each of these holds two columns that are eight apart.
                for at in 0..8 {
                    columns[at] = _mm512_permutex2var_epi64(rows[at], early, rows[at + 8]);
                    columns[at + 8] = _mm512_permutex2var_epi64(rows[at], late, rows[at + 8]);
                }
                unrolled!(at in [0 1 2 3 4 5 6 7] {
                    take(at, _mm512_cvtph_ps(_mm512_castsi512_si256(columns[at])));
                });
                unrolled!(at in [0 1 2 3 4 5 6 7] {
                    take(at + 8, _mm512_cvtph_ps(_mm512_extracti64x4_epi64::<1>(columns[at])));
                });
                unrolled!(at in [8 9 10 11 12 13 14 15] {
                    take(at + 8, _mm512_cvtph_ps(_mm512_castsi512_si256(columns[at])));
                });
                unrolled!(at in [8 9 10 11 12 13 14 15] {
                    take(at + 16, _mm512_cvtph_ps(_mm512_extracti64x4_epi64::<1>(columns[at])));
                });
                return;
            }
            transpose_squares!(rows, 4, _mm512_unpacklo_epi32, _mm512_unpackhi_epi32);
            // The squares themselves are transposed by parting the even from the odd, twice.
            for _ in 0..2 {
                for at in 0..8 {
                    let first = at / 4 * 8 + at % 4;
                    columns[at] = _mm512_shuffle_i32x4::<0x88>(rows[first], rows[first + 4]);
                    columns[at + 8] = _mm512_shuffle_i32x4::<0xdd>(rows[first], rows[first + 4]);
                }
                rows = columns;
            }
            unrolled!(at in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] {
                if T::DTYPE == DType::BF16 {
                    let upper = _mm512_and_si512(columns[at], _mm512_set1_epi32(UPPER));
                    take(2 * at, _mm512_castsi512_ps(_mm512_slli_epi32::<16>(columns[at])));
                    take(2 * at + 1, _mm512_castsi512_ps(upper));
                } else {
                    take(at, _mm512_castsi512_ps(columns[at]));
                }
            });
        }
    }
}

impl Widening for Avx2 {
    #[inline(always)]
    unsafe fn load_widened<T: Element>(from: *const T) -> Self {
        // SAFETY: the caller vouches for the elements and the instruction set.
        unsafe {
            match T::DTYPE {
                DType::F16 => _mm256_cvtph_ps(_mm_loadu_si128(from.cast())),
                DType::BF16 => {
                    let words = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
                    _mm256_castsi256_ps(_mm256_slli_epi32::<16>(words))
                }
                _ => _mm256_loadu_ps(from.cast()),
            }
        }
    }

    #[inline(always)]
    unsafe fn for_each_column<T: Element>(
        from: *const T,
        stride: usize,
        mut take: impl FnMut(usize, Self),
    ) {
        // SAFETY: the caller vouches for the block and the instruction set.
        unsafe {
            let mut rows = [_mm256_setzero_si256(); 8];
            for row in 0..8 {
                rows[row] = _mm256_loadu_si256(from.add(row * stride).cast());
            }
            if T::DTYPE == DType::F16 {
                transpose_squares!(rows, 8, _mm256_unpacklo_epi16, _mm256_unpackhi_epi16);
                unrolled!(at in [0 1 2 3 4 5 6 7] {
                    take(at, _mm256_cvtph_ps(_mm256_castsi256_si128(rows[at])));
                });
                unrolled!(at in [0 1 2 3 4 5 6 7] {
                    take(at + 8, _mm256_cvtph_ps(_mm256_extracti128_si256::<1>(rows[at])));
                });
                return;
            }
            transpose_squares!(rows, 4, _mm256_unpacklo_epi32, _mm256_unpackhi_epi32);
            let mut columns = rows;
            for at in 0..4 {
                columns[at] = _mm256_permute2x128_si256::<0x20>(rows[at], rows[at + 4]);
                columns[at + 4] = _mm256_permute2x128_si256::<0x31>(rows[at], rows[at + 4]);
            }
            unrolled!(at in [0 1 2 3 4 5 6 7] {
                if T::DTYPE == DType::BF16 {
                    let upper = _mm256_and_si256(columns[at], _mm256_set1_epi32(UPPER));
                    take(2 * at, _mm256_castsi256_ps(_mm256_slli_epi32::<16>(columns[at])));
                    take(2 * at + 1, _mm256_castsi256_ps(upper));
                } else {
                    take(at, _mm256_castsi256_ps(columns[at]));
                }
            });
        }
    }
}
