//! Chooses the microkernel for an instruction set and a type, and packs operands for it.

use std::iter::zip;
use std::ops::Range;

use super::few_rows::{self, FewRows};
use super::pairs::{self, Paired};
use super::partition::even_part;
use super::right::Right;
use super::tile::{self, Band, ROWS};
use super::vector;
use super::widening::{self, Widening};
use crate::cpu::block::part;
use crate::cpu::convert::round_to;
use crate::cpu::isa::Isa;
use crate::cpu::parallel::spans;
use crate::cpu::prefetch::Prefetcher;
use crate::{DType, Matrix};

/// The most steps in one slab of depth.
pub(super) const MAX_STEPS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Microkernel {
    pub panel_width: usize,
    pub takes_pairs: bool,
    /// [`tile::multiply`], for an instruction set that the machine runs.
    pub multiply: unsafe fn(&Band, &mut [Prefetcher]),
    /// [`few_rows::multiply`] likewise.
    pub few_rows: unsafe fn(&FewRows<'_>, Range<usize>),
    /// [`widening::read`] likewise, unless the kernel takes pairs.
    widen: Option<unsafe fn(Matrix<'_>, &mut [f32], usize)>,
}

impl Microkernel {
    /// For operands of this type.
    pub fn chosen(dtype: DType) -> Self {
        match (Isa::chosen(), dtype == DType::BF16 && Isa::multiplies_bf16()) {
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, true) => Self::of_pairs::<pairs::Avx512>(),
            (_, true) => Self::of_pairs::<pairs::Emulated>(),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, _) => Self::of::<vector::x86::Avx512>(),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, _) => Self::of::<vector::x86::Avx2>(),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, _) => Self::of::<vector::arm::Neon>(),
            (Isa::Portable, _) => Self::of::<vector::Portable>(),
        }
    }

    fn of<V: Widening>() -> Self {
        Self {
            takes_pairs: false,
            few_rows: few_rows::multiply::<V>,
            widen: Some(widening::read::<V>),
            ..Self::of_pairs::<V>()
        }
    }

    fn of_pairs<V: Widening>() -> Self {
        let (panel_width, multiply) = (V::PER_ROW * V::LANES, tile::multiply::<V>);
        let few_rows = few_rows::multiply_typed::<V, f32>;
        Self { panel_width, takes_pairs: true, multiply, few_rows, widen: None }
    }

    /// The left operand as a matrix of words, if it is stored as one.
    pub fn left_in_place(self, left: Matrix<'_>) -> Option<Matrix<'_>> {
        match self.takes_pairs {
            _ if left.transposed => None,
            true => pairs::in_place(left, Paired::Columns),
            false => (left.data.dtype() == DType::F32).then_some(left),
        }
    }

    /// The right operand with an element for each step, if it is stored so.
    pub fn right_in_place(self, right: Matrix<'_>) -> Option<Matrix<'_>> {
        if self.takes_pairs { pairs::in_place(right, Paired::Rows) } else { Some(right) }
    }

    /// The number of 32-bit words that hold `depth` elements.
    pub fn steps(self, depth: usize) -> usize {
        if self.takes_pairs { depth.div_ceil(2) } else { depth }
    }

    /// How often bands of these sizes advance a [`Prefetcher`].
    pub fn advances(self, rows: usize, columns: usize, steps: usize) -> usize {
        rows.div_ceil(ROWS) * columns.div_ceil(self.panel_width) * (steps / tile::UNROLL)
    }

    pub fn slab_depth(self, depth: usize) -> usize {
        even_part(self.steps(depth), MAX_STEPS, 16) << usize::from(self.takes_pairs)
    }

    pub fn slabs(self, depth: usize) -> impl Iterator<Item = Range<usize>> {
        spans(0..depth, self.slab_depth(depth))
    }

    /// Writes a part of the left operand as rows of words.
    pub fn read_left(self, rows: Matrix<'_>, out: &mut [f32], out_stride: usize) {
        self.read(rows, Paired::Columns, out, out_stride);
    }

    /// Writes a part of the right operand as a row of panels, and pads the last with zeros.
    pub fn pack(self, block: Matrix<'_>, out: &mut [f32]) {
        let width = self.panel_width;
        // Reading a few whole stored rows at a time suits the hardware prefetcher.
        let is_short = block.columns <= tile::MAX_PANEL_WIDTH;
        let rows_at_once = if block.transposed || is_short { block.rows } else { 8 };
        for rows in spans(0..block.rows, rows_at_once) {
            let panels = out.chunks_mut(self.steps(block.rows) * width);
            for (columns, panel) in zip(spans(0..block.columns, width), panels) {
                let panel =
                    &mut panel[self.steps(rows.start) * width..self.steps(rows.end) * width];
                if columns.len() < width {
                    panel.fill(0.0);
                }
                self.read(part(block, &rows, &columns), Paired::Rows, panel, width);
            }
        }
    }

    /// As [`pack`](Self::pack), for a part of one slab that has to be converted first.
    pub fn convert_and_pack(self, block: Right<'_>, out: &mut [f32]) {
        /// The stored rows that are converted together. They stay in the L1 cache.
        const STORED_ROWS: usize = 16;
        #[repr(align(64))]
        struct Piece([f32; STORED_ROWS * MAX_STEPS]);

        let ([depth, columns], width) = (block.shape(), self.panel_width);
        let panel_len = self.steps(depth) * width;
        if let Some((stored, dtype)) = block.unrounded().filter(|_| !self.takes_pairs) {
            // Rounding the panels in the cache is quicker than storing 16 bits and widening them.
            let at_once = if stored.transposed { width } else { columns };
            for own in spans(0..columns, at_once) {
                let out = &mut out[own.start * depth..own.end.next_multiple_of(width) * depth];
                self.pack(part(stored, &(0..depth), &own), out);
                round_to(dtype, out);
            }
            return;
        }
        let Piece(scratch) = &mut Piece([0.0; _]);
        if !columns.is_multiple_of(width) {
            out[columns / width * panel_len..][..panel_len].fill(0.0);
        }
        let [height, len] =
            if block.is_transposed() { [depth, STORED_ROWS] } else { [STORED_ROWS, MAX_STEPS] };
        for rows in spans(0..depth, height) {
            for columns in spans(0..columns, len) {
                let piece = block.part(&rows, &columns).converted(scratch);
                for own in spans(0..columns.len(), width) {
                    let column = columns.start + own.start;
                    let start = column / width * panel_len + self.steps(rows.start) * width;
                    let out = &mut out[start + column % width..];
                    self.read(part(piece, &(0..rows.len()), &own), Paired::Rows, out, width);
                }
            }
        }
    }

    fn read(self, matrix: Matrix<'_>, paired: Paired, out: &mut [f32], out_stride: usize) {
        match self.widen {
            None => pairs::read(matrix, paired, out, out_stride),
            // SAFETY: the kernel was chosen for this machine.
            Some(widen) => unsafe { widen(matrix, out, out_stride) },
        }
    }
}
