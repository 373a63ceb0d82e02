//! The launches of `device/codes.cu`.

use super::{
    Gpu,
    launch::{Grid, Pointer},
    module::Kernel,
    row_threads::Crew,
};
use crate::{CODE_BLOCK, Decode, Encode, Result};

pub(super) fn encode(gpu: &Gpu, args: Encode<'_>) -> Result<()> {
    #[repr(C)]
    struct Parameters {
        values: Pointer,
        out: Pointer,
        len: usize,
        crew: Crew,
        is_signed: u32,
        seed: u32,
        first_index: u32,
    }
    let len = args.values.len();
    let (crew, grid) = Crew::for_rows(len.div_ceil(CODE_BLOCK), CODE_BLOCK);
    let parameters = Parameters {
        values: args.values.into(),
        out: args.out.into(),
        len,
        crew,
        is_signed: args.is_signed.into(),
        seed: args.seed,
        first_index: args.first_index as u32,
    };
    // SAFETY: the check has seen that `out` has room for every block of `len` values.
    unsafe { gpu.launch(Kernel::Encode, grid, &parameters) }
}

pub(super) fn decode(gpu: &Gpu, Decode { codes, is_signed, out }: Decode<'_>) -> Result<()> {
    #[repr(C)]
    struct Parameters {
        codes: Pointer,
        out: Pointer,
        len: usize,
        is_signed: u32,
    }
    let len = out.view().len();
    let parameters =
        Parameters { codes: codes.into(), out: out.into(), len, is_signed: is_signed.into() };
    // SAFETY: the check has seen that `codes` holds every block of `len` values.
    unsafe { gpu.launch(Kernel::Decode, Grid::over_quads(1, len), &parameters) }
}
