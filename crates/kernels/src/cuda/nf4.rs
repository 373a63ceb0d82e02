//! The launches of `device/nf4.cu`.

use super::Gpu;
use super::launch::{Floats, Grid, Pointer, parameters};
use super::module::EntryPoint;
use crate::args::NF4_LEVELS;
use crate::{DequantizeNf4, NF4_BLOCK, QuantizeNf4, Result};

pub(super) fn quantize_nf4(gpu: &Gpu, QuantizeNf4 { values, out }: QuantizeNf4<'_>) -> Result<()> {
    let len = values.len();
    let parameters = parameters! {
        values: Floats = values,
        out: Pointer = out,
        len: usize,
        levels: [f32; 16] = NF4_LEVELS,
    };
    let grid = Grid::over(len.div_ceil(NF4_BLOCK));
    // SAFETY: the check has seen that `out` has room for every block of `len` values.
    unsafe { gpu.launch(EntryPoint::quantize_nf4, grid, &parameters) }
}

pub(super) fn dequantize_nf4(gpu: &Gpu, args: DequantizeNf4<'_>) -> Result<()> {
    let len = args.out.view().len();
    let parameters = parameters! {
        codes: Pointer = args.codes,
        out: Floats = args.out,
        first: usize = args.first,
        len: usize,
        levels: [f32; 16] = NF4_LEVELS,
    };
    // SAFETY: the check has seen that `codes` holds the block of every value that is wanted.
    unsafe { gpu.launch(EntryPoint::dequantize_nf4, Grid::over_quads(1, len), &parameters) }
}
