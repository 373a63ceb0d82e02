//! The right operand in the order that tiles read it.
//!
//! Each layer of depth is a row of panels, and each panel is `[depth, panel width]`, contiguous.
//! The last panel is padded with zeros.

use std::{iter::zip, ops::Range};

use super::{plan::layers, tile::Multiplier};
use crate::{
    Location, Matrix, Pack, Result, View,
    check::Check,
    cpu::{
        block::{self, part},
        convert::slice_mut,
        parallel::{for_each, run, spans},
    },
};

fn padded(columns: usize) -> Option<usize> {
    columns.checked_next_multiple_of(Multiplier::chosen().panel_width)
}

pub fn packed_len(rows: usize, columns: usize) -> Option<usize> {
    padded(columns)?.checked_mul(rows)
}

pub fn check_len(kernel: &'static str, matrix: Matrix<'_>, packed: View<'_>) -> Result<()> {
    let len = packed_len(matrix.rows, matrix.columns).unwrap_or(usize::MAX);
    Check::new(kernel, Location::Cpu, false).exactly("packed", packed, len)
}

/// Where the panels for some columns of one layer are, in a packed matrix of `width` columns.
pub(super) fn place(width: usize, layer: &Range<usize>, columns: &Range<usize>) -> Range<usize> {
    let padded = |columns| padded(columns).expect("the packed length has been checked");
    run(
        layer.start * padded(width) + columns.start * layer.len(),
        padded(columns.len()) * layer.len(),
    )
}

pub fn pack(Pack { matrix, mut out }: Pack<'_>) -> Result<()> {
    const TASK_COLUMNS: usize = 256;
    check_len("pack", matrix, out.view())?;
    let cost = out.view().len();
    let blocks = layers(matrix.rows).flat_map(|layer| {
        spans(0..matrix.columns, TASK_COLUMNS).map(move |columns| (layer.clone(), columns))
    });
    let tasks = blocks.map(|(layer, columns)| {
        (
            part(matrix, &layer, &columns),
            out.take_front(place(matrix.columns, &layer, &columns).len()),
        )
    });
    for_each(cost, tasks, |(block, out)| pack_block(block, slice_mut(out)));
    Ok(())
}

/// Packs a block that is one layer deep.
pub(super) fn pack_block(block: Matrix<'_>, out: &mut [f32]) {
    let width = Multiplier::chosen().panel_width;
    // A few stored rows at a time are read from end to end, as the hardware's prefetcher likes.
    let rows_at_once = if block.transposed { block.rows } else { 8 };
    for rows in spans(0..block.rows, rows_at_once) {
        for (columns, panel) in
            zip(spans(0..block.columns, width), out.chunks_mut(block.rows * width))
        {
            let panel = &mut panel[rows.start * width..rows.end * width];
            if columns.len() < width {
                panel.fill(0.0);
            }
            block::read(part(block, &rows, &columns), panel, width);
        }
    }
}
