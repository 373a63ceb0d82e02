//! Copies a rectangle of any matrix, of any type and either layout, into rows of float32.

use std::ops::Range;

use super::cast_buffer::{BLOCK, CastBuffer};
use super::convert::{copy, copy_short, slice};
use super::isa::vectorized;
use super::parallel::{run, spans};
use crate::{DType, Matrix};

/// The side of the square that is transposed in registers.
const SIDE: usize = 8;

/// The part of a matrix in these rows and columns, neither of which may be empty.
pub(super) fn part<'a>(
    matrix: Matrix<'a>,
    rows: &Range<usize>,
    columns: &Range<usize>,
) -> Matrix<'a> {
    let (outer, inner) = if matrix.transposed { (columns, rows) } else { (rows, columns) };
    let start = outer.start * matrix.stride + inner.start;
    let end = (outer.end - 1) * matrix.stride + inner.end;
    Matrix {
        data: matrix.data.slice(start..end),
        rows: rows.len(),
        columns: columns.len(),
        ..matrix
    }
}

/// Writes the matrix to rows of `out` that start `out_stride` apart.
pub(super) fn read(matrix: Matrix<'_>, out: &mut [f32], out_stride: usize) {
    let Matrix { data, rows, columns, stride, transposed } = matrix;
    match (data.dtype(), transposed) {
        (DType::F32, false) => copy_rows(slice(data), stride, [rows, columns], out, out_stride),
        (DType::F32, true) => transpose(slice(data), stride, [rows, columns], out, out_stride),
        (_, false) => {
            for row in 0..rows {
                let out = &mut out[run(row * out_stride, columns)];
                copy(data.slice(run(row * stride, columns)), out.into());
            }
        }
        (_, true) => {
            let mut cast = CastBuffer::new();
            for columns in spans(0..columns, SIDE) {
                for rows in spans(0..rows, BLOCK / SIDE) {
                    let wide = cast.scratch(BLOCK);
                    read(part(matrix, &rows, &columns).transpose(), wide, rows.len());
                    let out = &mut out[rows.start * out_stride + columns.start..];
                    transpose(wide, rows.len(), [rows.len(), columns.len()], out, out_stride);
                }
            }
        }
    }
}

fn copy_rows(source: &[f32], stride: usize, shape: [usize; 2], out: &mut [f32], out_stride: usize) {
    let [rows, columns] = shape;
    vectorized!(for row in 0..rows {
        copy_short(&source[run(row * stride, columns)], &mut out[run(row * out_stride, columns)]);
    });
}

/// `out[row][column] = source[column][row]`.
fn transpose(source: &[f32], stride: usize, shape: [usize; 2], out: &mut [f32], out_stride: usize) {
    let [rows, columns] = shape;
    let [done_rows, done_columns] = transpose_squares(source, stride, shape, out, out_stride);
    for (rows, columns) in [(done_rows..rows, 0..done_columns), (0..rows, done_columns..columns)] {
        for columns in spans(columns, SIDE) {
            for row in rows.clone() {
                for column in columns.clone() {
                    out[row * out_stride + column] = source[column * stride + row];
                }
            }
        }
    }
}

/// Transposes whole squares with SIMD, if available. Returns the rows and columns that it did.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn transpose_squares(
    source: &[f32],
    stride: usize,
    shape: [usize; 2],
    out: &mut [f32],
    out_stride: usize,
) -> [usize; 2] {
    #[cfg(target_arch = "x86_64")]
    if super::isa::Isa::chosen() != super::isa::Isa::Portable && shape[0].min(shape[1]) >= SIDE {
        let [rows, columns] = shape.map(|size| size - size % SIDE);
        let source = source[..(columns - 1) * stride + rows].as_ptr();
        let out = out[..(rows - 1) * out_stride + columns].as_mut_ptr();
        // SAFETY: every set but `Portable` includes AVX, and the slices above end with the last
        // square.
        unsafe { avx::transpose(source, stride, [rows, columns], out, out_stride) };
        return [rows, columns];
    }
    [0, 0]
}

#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::*;

    use super::SIDE;

    /// # Safety
    /// Both sizes must be multiples of [`SIDE`], and both pointers valid for the whole shape.
    #[target_feature(enable = "avx")]
    pub unsafe fn transpose(
        source: *const f32,
        stride: usize,
        [rows, columns]: [usize; 2],
        out: *mut f32,
        out_stride: usize,
    ) {
        for column in (0..columns).step_by(SIDE) {
            for row in (0..rows).step_by(SIDE / 2) {
                // SAFETY: these are four rows and eight columns inside the shape.
                unsafe {
                    // Loading halves does the step that would otherwise cross the vector's lanes.
                    let load = |offset: usize| {
                        let low = source.add((column + offset) * stride + row);
                        _mm256_loadu2_m128(low.add(4 * stride), low)
                    };
                    let (a, b, c, d) = (load(0), load(1), load(2), load(3));
                    let (low_ab, high_ab) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                    let (low_cd, high_cd) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                    let place = |offset: usize| out.add((row + offset) * out_stride + column);
                    _mm256_storeu_ps(place(0), _mm256_shuffle_ps::<0x44>(low_ab, low_cd));
                    _mm256_storeu_ps(place(1), _mm256_shuffle_ps::<0xee>(low_ab, low_cd));
                    _mm256_storeu_ps(place(2), _mm256_shuffle_ps::<0x44>(high_ab, high_cd));
                    _mm256_storeu_ps(place(3), _mm256_shuffle_ps::<0xee>(high_ab, high_cd));
                }
            }
        }
    }
}
