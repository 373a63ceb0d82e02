//! Products of bfloat16 with the instruction that multiplies pairs of them, `VDPBF16PS`.
//!
//! A word holds two neighbours in depth, the earlier in its low half. An odd depth ends with a zero.

use std::iter::zip;

use half::bf16;

use super::vector::Vector;
use super::widening::Widening;
use crate::cpu::block::{self, part};
use crate::cpu::cast_buffer::{BLOCK, CastBuffer};
use crate::cpu::convert::slice;
use crate::cpu::isa::vectorized;
use crate::cpu::parallel::{run, spans};
use crate::{Element, Matrix};

/// Which neighbours in a matrix share a word.
#[derive(Clone, Copy)]
pub(super) enum Paired {
    Rows,
    Columns,
}

impl Paired {
    /// The rows and columns of words that hold a matrix of this shape.
    fn words(self, [rows, columns]: [usize; 2]) -> [usize; 2] {
        match self {
            Self::Rows => [rows.div_ceil(2), columns],
            Self::Columns => [rows, columns.div_ceil(2)],
        }
    }

    fn transposed(self) -> Self {
        match self {
            Self::Rows => Self::Columns,
            Self::Columns => Self::Rows,
        }
    }
}

#[inline(always)]
fn word(low: bf16, high: bf16) -> f32 {
    f32::from_bits(u32::from(low.to_bits()) | u32::from(high.to_bits()) << 16)
}

/// The matrix as one of words, if its pairs are neighbours in memory, whole and aligned.
pub(super) fn in_place(matrix: Matrix<'_>, paired: Paired) -> Option<Matrix<'_>> {
    if matrix.transposed {
        return in_place(matrix.transpose(), paired.transposed()).map(Matrix::transpose);
    }
    let Matrix { data, rows, columns, stride, .. } = matrix;
    if matches!(paired, Paired::Rows) || !columns.is_multiple_of(2) || !stride.is_multiple_of(2) {
        return None;
    }
    let words: &[f32] =
        bytemuck::try_cast_slice(&slice::<bf16>(data)[..data.len() / 2 * 2]).ok()?;
    Some(Matrix { stride: stride / 2, ..Matrix::new(words.into(), rows, columns / 2) })
}

/// Writes a matrix of bfloat16 as rows of words that start `out_stride` apart.
pub(super) fn read(matrix: Matrix<'_>, paired: Paired, out: &mut [f32], out_stride: usize) {
    if let Some(words) = in_place(matrix, paired) {
        return block::read(words, out, out_stride);
    }
    let Matrix { data, rows, columns, stride, transposed } = matrix;
    if transposed {
        return read_transposed(matrix, paired, out, out_stride);
    }
    let source = slice::<bf16>(data);
    let row = move |row: usize| &source[run(row * stride, columns)];
    match paired {
        Paired::Columns => vectorized!(for at in 0..rows {
            let ((pairs, rest), out) = (row(at).as_chunks(), &mut out[at * out_stride..]);
            for (out, &[low, high]) in zip(&mut *out, pairs) {
                *out = word(low, high);
            }
            if let [last] = *rest {
                out[pairs.len()] = word(last, bf16::ZERO);
            }
        }),
        Paired::Rows => vectorized!(for at in 0..rows.div_ceil(2) {
            let lows = zip(&mut out[at * out_stride..], row(2 * at));
            if 2 * at + 1 == rows {
                lows.for_each(|(out, &low)| *out = word(low, bf16::ZERO));
                break;
            }
            for ((out, &low), &high) in zip(lows, row(2 * at + 1)) {
                *out = word(low, high);
            }
        }),
    }
}

/// Pairs the elements of the stored matrix into words, and transposes the words.
fn read_transposed(matrix: Matrix<'_>, paired: Paired, out: &mut [f32], out_stride: usize) {
    const COLUMNS: usize = 32;
    let mut cast = CastBuffer::new();
    for columns in spans(0..matrix.columns, COLUMNS) {
        for rows in spans(0..matrix.rows, 2 * BLOCK / COLUMNS) {
            let [height, width] = paired.words([rows.len(), columns.len()]);
            let words = cast.scratch(height * width);
            read(part(matrix, &rows, &columns).transpose(), paired.transposed(), words, height);
            let [row, column] = paired.words([rows.start, columns.start]);
            let words = Matrix::new((&*words).into(), width, height).transpose();
            block::read(words, &mut out[row * out_stride + column..], out_stride);
        }
    }
}

/// The instruction as Intel's manual defines it, so that any machine can test the code around it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Emulated([f32; 16]);

impl Vector for Emulated {
    const LANES: usize = 16;
    const PER_ROW: usize = 4;

    unsafe fn splat(value: f32) -> Self {
        Self([value; 16])
    }

    #[inline(never)]
    unsafe fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] + other.0[lane]))
    }

    /// Two fused steps, the high halves first, in which a denormal number counts as zero.
    #[inline(never)]
    unsafe fn multiply_add(self, factor: Self, addend: Self) -> Self {
        let flush = |x: f32| if x.is_subnormal() { 0f32.copysign(x) } else { x };
        let half = |word: f32, shift: u32| flush(f32::from_bits(word.to_bits() >> shift << 16));
        Self(std::array::from_fn(|lane| {
            [16, 0].into_iter().fold(flush(addend.0[lane]), |sum, shift| {
                flush(half(self.0[lane], shift).mul_add(half(factor.0[lane], shift), sum))
            })
        }))
    }
}

/// Words are only moved, so `T` must be `f32`.
impl Widening for Emulated {
    unsafe fn load_widened<T: Element>(from: *const T) -> Self {
        // SAFETY: the caller vouches for the words.
        unsafe { Self::load(from.cast()) }
    }

    unsafe fn for_each_column<T: Element>(
        from: *const T,
        stride: usize,
        mut take: impl FnMut(usize, Self),
    ) {
        for column in 0..Self::LANES {
            // SAFETY: the caller vouches for the block.
            let word = |row: usize| unsafe { *from.cast::<f32>().add(row * stride + column) };
            take(column, Self(std::array::from_fn(word)));
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) use x86::Avx512;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{Element, Widening};

    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub(in crate::cpu::product) struct Avx512(__m512);

    impl super::Vector for Avx512 {
        const LANES: usize = super::Emulated::LANES;
        const PER_ROW: usize = super::Emulated::PER_ROW;

        #[inline(always)]
        unsafe fn splat(value: f32) -> Self {
            // SAFETY: the caller vouches for the instruction set.
            Self(unsafe { _mm512_set1_ps(value) })
        }

        #[inline(always)]
        unsafe fn add(self, other: Self) -> Self {
            // SAFETY: as above.
            Self(unsafe { _mm512_add_ps(self.0, other.0) })
        }

        #[inline(always)]
        unsafe fn multiply_add(self, factor: Self, addend: Self) -> Self {
            // SAFETY: as above, and any bits are a vector of bfloat16.
            unsafe {
                let left = transmute::<__m512, __m512bh>(self.0);
                Self(_mm512_dpbf16_ps(addend.0, left, transmute::<__m512, __m512bh>(factor.0)))
            }
        }

        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,avx512bf16")]
        unsafe fn enter(body: impl FnOnce()) {
            body();
        }
    }

    /// Words are only moved, so `T` must be `f32`.
    impl Widening for Avx512 {
        #[inline(always)]
        unsafe fn load_widened<T: Element>(from: *const T) -> Self {
            // SAFETY: the caller vouches for the words and the instruction set.
            Self(unsafe { __m512::load_widened(from) })
        }

        #[inline(always)]
        unsafe fn for_each_column<T: Element>(
            from: *const T,
            stride: usize,
            mut take: impl FnMut(usize, Self),
        ) {
            // SAFETY: the caller vouches for the block and the instruction set.
            unsafe {
                __m512::for_each_column(
                    from,
                    stride,
                    #[inline(always)]
                    |column, words| take(column, Self(words)),
                );
            }
        }
    }
}
