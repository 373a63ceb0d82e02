//! The launches of `device/nf4.cu`.

use super::Gpu;
use super::launch::{Floats, Grid, Pointer, parameters};
use super::module::EntryPoint;
use crate::args::NF4_LEVELS;
use crate::{DequantizeNf4, Error, QuantizeNf4, Result};

pub(super) fn quantize_nf4(_: &Gpu, _: QuantizeNf4<'_>) -> Result<()> {
    Err(Error::Contract { kernel: "quantize_nf4", problem: "codes are made on the host".into() })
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
