//! Products that stay in one thread's cache, for kernels that do a great many of them.

use super::{
    denormals::Flushing,
    microkernel::{Multiplier, bands},
    tile::{Band, WIDEST_PANEL},
};
use crate::{DType, Matrix, cpu::prefetch::Lookahead};

/// A right operand, packed as float32.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Panels<'a> {
    words: &'a [f32],
    rows: usize,
    multiplier: Multiplier,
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
    /// The room for a matrix.
    pub fn len(rows: usize, columns: usize) -> usize {
        rows * columns.next_multiple_of(WIDEST_PANEL)
    }

    /// Packs a matrix, and adds zeros up to so many columns.
    pub fn new(matrix: Matrix<'_>, columns: usize, room: &'a mut [f32]) -> Self {
        let multiplier = Multiplier::chosen(DType::F32);
        let [filled, len] = [matrix.columns, columns]
            .map(|columns| matrix.rows * columns.next_multiple_of(multiplier.panel_width));
        if filled > 0 {
            multiplier.pack(matrix, &mut room[..filled]);
        }
        room[filled..len].fill(0.0);
        Self { words: &room[..len], rows: matrix.rows, multiplier }
    }

    /// Multiplies by the first rows and columns of the panels. Rows of `left` and of `out` start
    /// their strides apart, and `ahead` is fetched meanwhile.
    pub fn multiply(
        self,
        (left, left_stride): (&[f32], usize),
        Extent { rows, columns, depth, accumulate }: Extent,
        (out, out_stride): (&mut [f32], usize),
        ahead: &mut [Lookahead],
    ) {
        let (multiplier, width) = (self.multiplier, self.multiplier.panel_width);
        assert!(depth <= self.rows && columns * self.rows <= self.words.len());
        assert!(rows * left_stride <= left.len() && depth <= left_stride);
        assert!(rows * out_stride <= out.len() && columns <= out_stride);
        if depth == 0 && !accumulate {
            return out[..rows * out_stride].fill(0.0);
        }
        // SAFETY: bands do the only arithmetic on floats.
        let _flushing = unsafe { Flushing::begin() };
        for layer in multiplier.layers(depth) {
            for rows in bands(rows) {
                let band = Band {
                    rows: rows.len(),
                    columns,
                    steps: layer.len(),
                    left: left[rows.start * left_stride + layer.start..].as_ptr(),
                    left_stride,
                    panels: self.words[layer.start * width..].as_ptr(),
                    panel_stride: self.rows * width,
                    unpacked: None,
                    out: out[rows.start * out_stride..].as_mut_ptr(),
                    out_stride,
                    accumulate: accumulate || layer.start > 0,
                };
                // SAFETY: the assertions above keep every band inside the three slices.
                unsafe { (multiplier.multiply)(&band, ahead) };
            }
        }
    }
}
