//! The launches of `device/rows.cu`.

use super::Gpu;
use super::launch::{Floats, Grid, Pointer, parameters};
use super::module::EntryPoint;
use super::row_threads::Mask;
use crate::{Dropout, GatherRows, Result, SumRows, WriteRows};

pub(super) fn gather_rows(gpu: &Gpu, args: GatherRows<'_>) -> Result<()> {
    let (rows, width) = (args.indices.len(), args.width);
    let parameters = parameters! {
        rows: usize,
        width: usize,
        table_rows: usize = args.table.len() / width,
        table: Floats = args.table,
        out: Floats = args.out,
        indices: Pointer = args.indices,
    };
    // SAFETY: by the check the output has a row for each index, and the kernel checks the indices.
    unsafe { gpu.launch(EntryPoint::gather_rows, Grid::over_octets(rows, width), &parameters) }
}

pub(super) fn write_rows(gpu: &Gpu, args: WriteRows<'_>) -> Result<()> {
    let (rows, width) = (args.indices.len(), args.width);
    let parameters = parameters! {
        rows: usize,
        width: usize,
        table_rows: usize = args.table.view().len() / width,
        source: Floats = args.source,
        table: Floats = args.table,
        indices: Pointer = args.indices,
    };
    // SAFETY: by the check the source has a row for each index, and the kernel checks the indices.
    unsafe { gpu.launch(EntryPoint::write_rows, Grid::over_quads(rows, width), &parameters) }
}

pub(super) fn sum_rows(gpu: &Gpu, args: SumRows<'_>) -> Result<()> {
    let (groups, width) = (args.targets.len(), args.width);
    let parameters = parameters! {
        groups: usize,
        width: usize,
        source_rows: usize = args.source.len() / width,
        member_count: usize = args.members.len(),
        out_rows: usize = args.out.view().len() / width,
        source: Floats = args.source,
        members: Pointer = args.members,
        starts: Pointer = args.starts,
        targets: Pointer = args.targets,
        out: Pointer = args.out,
        accumulate: bool = args.accumulate,
    };
    // SAFETY: by the check each group has a start, an end and a target. The kernel compares those
    // and the members with the views' own sizes.
    unsafe { gpu.launch(EntryPoint::sum_rows, Grid::over_quads(groups, width), &parameters) }
}

pub(super) fn dropout(gpu: &Gpu, args: Dropout<'_>) -> Result<()> {
    let out = args.out.view();
    let (rows, width) = (out.len() / args.width, args.width);
    let parameters = parameters! {
        rows: usize,
        width: usize,
        input: Floats = args.input.unwrap_or(out),
        out: Floats = out,
        mask: Mask = Some(args.mask),
    };
    // SAFETY: by the check, the input and output hold `rows × width` floats, and each row has a place.
    unsafe { gpu.launch(EntryPoint::dropout, Grid::over_octets(rows, width), &parameters) }
}
