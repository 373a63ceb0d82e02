//! The right operand, which may have to be decoded or rounded. That happens a piece at a time, just
//! before the piece is packed, so no converted copy of it is ever in memory.

use std::iter::zip;
use std::ops::Range;

use half::{bf16, f16};

use crate::cpu::block::part;
use crate::cpu::cast_buffer::{CastBuffer, blocks};
use crate::cpu::convert::{copy, slice};
use crate::cpu::nf4::dequantize;
use crate::cpu::parallel::run;
use crate::cpu::prefetch::Prefetcher;
use crate::{DType, Matrix, NF4_BLOCK, Product, ViewMut, nf4_len};

#[derive(Clone, Copy)]
pub(super) struct Right<'a> {
    /// With `nf4_start`, its data are words of NF4, and the rest describes their values.
    stored: Matrix<'a>,
    nf4_start: Option<usize>,
    /// The left operand's type.
    dtype: DType,
}

impl<'a> Right<'a> {
    pub fn of(args: &Product<'a>) -> Self {
        Self { stored: args.right, nf4_start: args.nf4_start, dtype: args.left.data.dtype() }
    }

    pub fn shape(self) -> [usize; 2] {
        [self.stored.rows, self.stored.columns]
    }

    pub fn is_transposed(self) -> bool {
        self.stored.transposed
    }

    /// The matrix, if packing reads it as it is. That widens 16 bits, and converts nothing else.
    pub fn as_stored(self) -> Option<Matrix<'a>> {
        let is_readable = self.dtype == DType::F32 || self.dtype == self.stored.data.dtype();
        (is_readable && self.nf4_start.is_none()).then_some(self.stored)
    }

    /// The matrix and the type to round it to, unless it has to be decoded.
    pub fn unrounded(self) -> Option<(Matrix<'a>, DType)> {
        self.nf4_start.is_none().then_some((self.stored, self.dtype))
    }

    /// The size of an element that packing reads.
    pub fn element_bytes(self) -> usize {
        self.as_stored().map_or(self.dtype, |stored| stored.data.dtype()).bytes()
    }

    /// The operand of a later batch. NF4 has only one.
    pub fn batch(self, number: usize) -> Self {
        Self { stored: batch(self.stored, number), ..self }
    }

    /// Neither range may be empty.
    pub fn part(self, rows: &Range<usize>, columns: &Range<usize>) -> Self {
        let Some(start) = self.nf4_start else {
            return Self { stored: part(self.stored, rows, columns), ..self };
        };
        let (outer, inner) = if self.is_transposed() { (columns, rows) } else { (rows, columns) };
        Self {
            stored: Matrix { rows: rows.len(), columns: columns.len(), ..self.stored },
            nf4_start: Some(start + outer.start * self.stored.stride + inner.start),
            ..self
        }
    }

    pub fn prefetcher(self) -> Prefetcher {
        let Some(start) = self.nf4_start else { return Prefetcher::over(self.stored) };
        let Matrix { data, rows, columns, stride, .. } = self.in_stored_order();
        if !stride.is_multiple_of(NF4_BLOCK) {
            return Prefetcher::default();
        }
        let first = nf4_len(start - start % NF4_BLOCK);
        let words = data.slice(first..nf4_len(start + (rows - 1) * stride + columns));
        let (columns, stride) = (nf4_len(start + columns) - first, nf4_len(stride));
        Prefetcher::over(Matrix { stride, ..Matrix::new(words, rows, columns.min(stride)) })
    }

    /// The same values in the left operand's type, which `scratch` must have room for.
    pub fn converted(self, scratch: &mut [f32]) -> Matrix<'_> {
        let Matrix { data, rows, columns, stride, .. } = self.in_stored_order();
        let mut out: ViewMut<'_> = match self.dtype {
            DType::F16 => bytemuck::cast_slice_mut::<_, f16>(scratch).into(),
            DType::BF16 => bytemuck::cast_slice_mut::<_, bf16>(scratch).into(),
            _ => scratch.into(),
        };
        let mut cast = CastBuffer::new();
        let (runs, len) = if columns == stride { (1, rows * columns) } else { (rows, columns) };
        for (start, target) in zip((0..runs).map(|at| at * stride), (0..).step_by(len)) {
            let mut out = out.reborrow().slice(run(target, len));
            match self.nf4_start {
                Some(first) => dequantize(slice(data), first + start, out),
                None if data.dtype() == DType::F32 => copy(data.slice(run(start, len)), out),
                None => blocks(len).for_each(|block| {
                    let values = cast.read(data.slice(run(start + block.start, block.len())));
                    copy(values.into(), out.take_front(block.len()));
                }),
            }
        }
        let converted = Matrix::new(out.into_view().slice(0..rows * columns), rows, columns);
        if self.is_transposed() { converted.transpose() } else { converted }
    }

    fn in_stored_order(self) -> Matrix<'a> {
        if self.is_transposed() { self.stored.transpose() } else { self.stored }
    }
}

/// One of the matrices that follow one another in a view.
pub(super) fn batch(matrix: Matrix<'_>, number: usize) -> Matrix<'_> {
    let stored_rows = if matrix.transposed { matrix.columns } else { matrix.rows };
    let start = number * stored_rows * matrix.stride;
    Matrix { data: matrix.data.slice(start..matrix.data.len()), ..matrix }
}
