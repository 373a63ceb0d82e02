//! The launches of `device/rows.cu`.

use super::{
    Gpu,
    launch::{Floats, Grid, Pointer},
    module::Kernel,
};
use crate::{Dropout, GatherRows, Result, SumRows};

pub(super) fn gather_rows(gpu: &Gpu, args: GatherRows<'_>) -> Result<()> {
    #[repr(C)]
    struct Parameters {
        rows: usize,
        width: usize,
        table_rows: usize,
        table: Floats,
        out: Floats,
        indices: Pointer,
    }
    let (rows, width) = (args.indices.len(), args.width);
    let parameters = Parameters {
        rows,
        width,
        table_rows: args.table.len() / width,
        table: args.table.into(),
        out: args.out.into(),
        indices: args.indices.into(),
    };
    // SAFETY: by the check the output has a row for each index, and the kernel checks the indices.
    unsafe { gpu.launch(Kernel::GatherRows, Grid::over_quads(rows, width), &parameters) }
}

pub(super) fn sum_rows(gpu: &Gpu, args: SumRows<'_>) -> Result<()> {
    #[repr(C)]
    struct Parameters {
        groups: usize,
        width: usize,
        source_rows: usize,
        member_count: usize,
        out_rows: usize,
        source: Floats,
        members: Pointer,
        starts: Pointer,
        targets: Pointer,
        out: Pointer,
        accumulate: bool,
    }
    let (groups, width) = (args.targets.len(), args.width);
    let parameters = Parameters {
        groups,
        width,
        source_rows: args.source.len() / width,
        member_count: args.members.len(),
        out_rows: args.out.view().len() / width,
        source: args.source.into(),
        members: args.members.into(),
        starts: args.starts.into(),
        targets: args.targets.into(),
        out: args.out.into(),
        accumulate: args.accumulate,
    };
    // SAFETY: by the check each group has a start, an end and a target. The kernel compares those
    // and the members with the views' own sizes.
    unsafe { gpu.launch(Kernel::SumRows, Grid::over_quads(groups, width), &parameters) }
}

pub(super) fn dropout(gpu: &Gpu, args: Dropout<'_>) -> Result<()> {
    #[repr(C)]
    struct Parameters {
        rows: usize,
        width: usize,
        input: Floats,
        out: Floats,
        keys: Pointer,
        threshold: u32,
        scale: f32,
    }
    let out = args.out.view();
    let (rows, width) = (out.len() / args.width, args.width);
    let parameters = Parameters {
        rows,
        width,
        input: args.input.unwrap_or(out).into(),
        out: out.into(),
        keys: args.mask.keys.into(),
        threshold: args.mask.threshold,
        scale: args.mask.scale,
    };
    // SAFETY: by the check, the input and output hold `rows × width` floats, and each row has a key.
    unsafe { gpu.launch(Kernel::Dropout, Grid::over_quads(rows, width), &parameters) }
}
