//! The right operand in the order that tiles read it.
//!
//! Each layer of depth is a row of panels, and each panel is `[steps, panel width]`, contiguous.
//! The last panel is padded with zeros.

use std::ops::Range;

use super::{microkernel::Multiplier, tile::WIDEST_PANEL};
use crate::{
    Location, Matrix, Pack, Result, View,
    args::Check,
    cpu::{
        block::part,
        convert::slice_mut,
        parallel::{for_each, run, spans},
    },
};

/// Room for the panels of any type.
pub fn packed_len(rows: usize, columns: usize) -> Option<usize> {
    columns.checked_next_multiple_of(WIDEST_PANEL)?.checked_mul(rows)
}

pub fn check_len(kernel: &'static str, matrix: Matrix<'_>, packed: View<'_>) -> Result<()> {
    let len = packed_len(matrix.rows, matrix.columns).unwrap_or(usize::MAX);
    Check::new(kernel, Location::Cpu, false).exactly("packed", packed, len)
}

/// Where the panels for some columns of one layer are, in what [`pack`] made of a matrix.
pub(super) fn place(
    matrix: Matrix<'_>,
    layer: &Range<usize>,
    columns: &Range<usize>,
) -> Range<usize> {
    let multiplier = Multiplier::chosen(matrix.data.dtype());
    let padded = |columns: usize| columns.next_multiple_of(multiplier.panel_width);
    let [before, steps] = [layer.start, layer.len()].map(|depth| multiplier.steps(depth));
    run(before * padded(matrix.columns) + columns.start * steps, padded(columns.len()) * steps)
}

pub fn pack(Pack { matrix, mut out }: Pack<'_>) -> Result<()> {
    const TASK_COLUMNS: usize = 256;
    check_len("pack", matrix, out.view())?;
    let (cost, multiplier) = (out.view().len(), Multiplier::chosen(matrix.data.dtype()));
    let blocks = multiplier.layers(matrix.rows).flat_map(|layer| {
        spans(0..matrix.columns, TASK_COLUMNS).map(move |columns| (layer.clone(), columns))
    });
    let tasks = blocks.map(|(layer, columns)| {
        (part(matrix, &layer, &columns), out.take_front(place(matrix, &layer, &columns).len()))
    });
    for_each(cost, tasks, |(block, out)| multiplier.pack(block, slice_mut(out)));
    Ok(())
}
