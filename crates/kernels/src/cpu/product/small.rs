//! Products that stay in one thread's cache, for kernels that do a great many of them.

use super::denormals::FlushToZero;
use super::microkernel::Microkernel;
use super::tile::{Band, MAX_PANEL_WIDTH};
use crate::cpu::prefetch::Prefetcher;
use crate::{DType, Matrix};

/// A right operand, packed as float32.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Panels<'a> {
    words: &'a [f32],
    rows: usize,
    /// The rows that a product leaves out.
    first_row: usize,
    kernel: Microkernel,
}

/// The sizes of a product, and whether it adds to its output.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Extent {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub accumulate: bool,
}

impl<'a> Panels<'a> {
    /// The scratch length for packing a matrix.
    pub fn len(rows: usize, columns: usize) -> usize {
        rows * columns.next_multiple_of(MAX_PANEL_WIDTH)
    }

    /// Packs a matrix, padded with zeros to `columns` columns.
    pub fn new(matrix: Matrix<'_>, columns: usize, scratch: &'a mut [f32]) -> Self {
        let kernel = Microkernel::chosen(DType::F32);
        let [filled, len] = [matrix.columns, columns]
            .map(|columns| matrix.rows * columns.next_multiple_of(kernel.panel_width));
        if filled > 0 {
            kernel.pack(matrix, &mut scratch[..filled]);
        }
        scratch[filled..len].fill(0.0);
        Self { words: &scratch[..len], rows: matrix.rows, first_row: 0, kernel }
    }

    /// Copies a matrix into the rows that [`multiply`](Self::multiply) takes as its left operand.
    pub fn read_left(&self, matrix: Matrix<'_>, out: &mut [f32]) {
        self.kernel.read_left(matrix, out, matrix.columns);
    }

    /// A whole number of panels on every instruction set.
    pub const COLUMN_STEP: usize = MAX_PANEL_WIDTH;

    /// Without the first columns, whose number is a multiple of [`COLUMN_STEP`](Self::COLUMN_STEP).
    pub fn skip_columns(self, count: usize) -> Self {
        assert!(count.is_multiple_of(Self::COLUMN_STEP));
        Self { words: &self.words[count * self.rows..], ..self }
    }

    pub fn skip_rows(self, count: usize) -> Self {
        Self { first_row: self.first_row + count, ..self }
    }

    /// Multiplies `left` by the panels' first rows and columns, and advances `ahead` meanwhile.
    pub fn multiply(
        self,
        (left, left_stride): (&[f32], usize),
        Extent { rows, columns, depth, accumulate }: Extent,
        (out, out_stride): (&mut [f32], usize),
        ahead: &mut [Prefetcher],
    ) {
        let (kernel, width) = (self.kernel, self.kernel.panel_width);
        assert!(self.first_row + depth <= self.rows && columns * self.rows <= self.words.len());
        assert!(rows * left_stride <= left.len() && depth <= left_stride);
        assert!(rows * out_stride <= out.len() && columns <= out_stride);
        if depth == 0 && !accumulate {
            return out[..rows * out_stride].fill(0.0);
        }
        // SAFETY: bands do the only arithmetic on floats.
        let _flushing = unsafe { FlushToZero::begin() };
        for slab in kernel.slabs(depth) {
            let band = Band {
                rows,
                columns,
                steps: slab.len(),
                left: left.as_ptr().wrapping_add(slab.start),
                left_stride,
                panels: self.words[(self.first_row + slab.start) * width..].as_ptr(),
                panel_stride: self.rows * width,
                unpacked: None,
                out: out.as_mut_ptr(),
                out_stride,
                accumulate: accumulate || slab.start > 0,
            };
            // SAFETY: the assertions above keep the band inside the three slices.
            unsafe { (kernel.multiply)(&band, ahead) };
        }
    }
}
