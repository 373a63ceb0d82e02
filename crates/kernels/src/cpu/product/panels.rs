//! The right operand in the order that tiles read it.
//!
//! Each slab of depth is a row of panels, and each panel is `[steps, panel width]`, contiguous. The
//! last panel is padded with zeros.

use std::ops::Range;

use super::microkernel::Microkernel;
use super::tile::MAX_PANEL_WIDTH;
use crate::args::Check;
use crate::cpu::block::part;
use crate::cpu::convert::slice_mut;
use crate::cpu::parallel::{for_each, run, spans};
use crate::{Location, Matrix, Pack, Result, View};

/// The packed length of a matrix, which is enough for any type.
pub fn packed_len(rows: usize, columns: usize) -> Option<usize> {
    columns.checked_next_multiple_of(MAX_PANEL_WIDTH)?.checked_mul(rows)
}

pub fn check_len(kernel: &'static str, matrix: Matrix<'_>, packed: View<'_>) -> Result<()> {
    let len = packed_len(matrix.rows, matrix.columns).unwrap_or(usize::MAX);
    Check::new(kernel, Location::Cpu, false).exactly("packed", packed, len)
}

/// The position of one slab's panels for some columns, in the output of [`pack`].
pub(super) fn place(
    matrix: Matrix<'_>,
    slab: &Range<usize>,
    columns: &Range<usize>,
) -> Range<usize> {
    let kernel = Microkernel::chosen(matrix.data.dtype());
    let padded = |columns: usize| columns.next_multiple_of(kernel.panel_width);
    let [before, steps] = [slab.start, slab.len()].map(|depth| kernel.steps(depth));
    run(before * padded(matrix.columns) + columns.start * steps, padded(columns.len()) * steps)
}

pub fn pack(Pack { matrix, mut out }: Pack<'_>) -> Result<()> {
    const TASK_COLUMNS: usize = 256;
    check_len("pack", matrix, out.view())?;
    let (cost, kernel) = (out.view().len(), Microkernel::chosen(matrix.data.dtype()));
    let blocks = kernel.slabs(matrix.rows).flat_map(|slab| {
        spans(0..matrix.columns, TASK_COLUMNS).map(move |columns| (slab.clone(), columns))
    });
    let tasks = blocks.map(|(slab, columns)| {
        (part(matrix, &slab, &columns), out.take_front(place(matrix, &slab, &columns).len()))
    });
    for_each(cost, tasks, |(block, out)| kernel.pack(block, slice_mut(out)));
    Ok(())
}
