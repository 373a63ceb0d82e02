//! The launch of `device/rotary.cu`.

use super::Gpu;
use super::launch::{Floats, Grid, Pointer, parameters};
use super::module::EntryPoint;
use crate::{Result, Rotate};

pub(super) fn rotate(gpu: &Gpu, args: Rotate<'_>) -> Result<()> {
    let (rows, pairs) = (args.positions.len(), args.frequencies.len());
    let parameters = parameters! {
        rows: usize,
        heads: usize = args.heads,
        head_width: usize = args.head_width,
        pairs: usize,
        positions: Pointer = args.positions,
        frequencies: Pointer = args.frequencies,
        input: Floats = args.input.unwrap_or(args.out.view()),
        out: Floats = args.out,
        is_interleaved: bool = args.is_interleaved,
    };
    let grid = Grid::over(rows * (args.head_width - pairs));
    // SAFETY: by the check both matrices are `[rows, heads, head_width]`, and a head holds the pairs.
    unsafe { gpu.launch(EntryPoint::rotate, grid, &parameters) }
}
