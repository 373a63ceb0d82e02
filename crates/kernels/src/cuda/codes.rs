//! The launches of `device/codes.cu`.

use super::Gpu;
use super::launch::{Grid, Pointer, parameters};
use super::module::EntryPoint;
use super::row_threads::RowThreads;
use crate::{CODE_BLOCK, Decode, Encode, Result};

pub(super) fn encode(gpu: &Gpu, args: Encode<'_>) -> Result<()> {
    let len = args.values.len();
    let (threads, grid) = RowThreads::for_rows(len.div_ceil(CODE_BLOCK), CODE_BLOCK);
    let parameters = parameters! {
        values: Pointer = args.values,
        out: Pointer = args.out,
        len: usize,
        threads: RowThreads,
        is_signed: u32 = args.is_signed,
        seed: u32 = args.seed,
        first_index: u32 = args.first_index as u32,
    };
    // SAFETY: the check has seen that `out` has room for every block of `len` values.
    unsafe { gpu.launch(EntryPoint::encode, grid, &parameters) }
}

pub(super) fn decode(gpu: &Gpu, Decode { codes, is_signed, out }: Decode<'_>) -> Result<()> {
    let len = out.view().len();
    let parameters = parameters! {
        codes: Pointer = codes,
        out: Pointer = out,
        len: usize,
        is_signed: u32 = is_signed,
    };
    // SAFETY: the check has seen that `codes` holds every block of `len` values.
    unsafe { gpu.launch(EntryPoint::decode, Grid::over_quads(1, len), &parameters) }
}
