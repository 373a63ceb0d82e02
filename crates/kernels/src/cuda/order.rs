//! The launches of `device/order.cu`.

use super::Gpu;
use super::launch::{Floats, Grid, Pointer, parameters};
use super::module::EntryPoint;
use super::row_threads::RowThreads;
use crate::{CumulativeSum, Result, TopK};

pub(super) fn top_k(gpu: &Gpu, args: TopK<'_>) -> Result<()> {
    let (rows, width) = (args.input.len() / args.width, args.width);
    let (threads, grid) = RowThreads::for_rows(rows, width);
    let parameters = parameters! {
        rows: usize,
        width: usize,
        count: usize = args.count,
        input: Floats = args.input,
        out: Pointer = args.out,
        threads: RowThreads,
        descending: bool = args.descending,
    };
    // SAFETY: by the check the input has `rows × width` floats, and the output `rows × count` ids.
    unsafe { gpu.launch(EntryPoint::top_k, grid, &parameters) }
}

pub(super) fn cumulative_sum(gpu: &Gpu, args: CumulativeSum<'_>) -> Result<()> {
    let [_, len, inner] = args.shape;
    let lanes = args.input.len() / len.max(1);
    let parameters = parameters! {
        lanes: usize,
        len: usize,
        inner: usize,
        input: Floats = args.input,
        out: Pointer = args.out,
        reverse: bool = args.reverse,
    };
    // SAFETY: by the check both views hold `lanes × len` elements.
    unsafe { gpu.launch(EntryPoint::cumulative_sum, Grid::over(lanes), &parameters) }
}
