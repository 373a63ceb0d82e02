//! Computes one rectangle of a product.

use std::{iter::zip, ops::Range};

use super::{
    panels,
    plan::{Plan, Task, layer_depth, layers},
    prefetch::Lookahead,
    tile::{Multiplier, ROWS, Tile},
};
use crate::{
    DType, Matrix, Product, View, ViewMut,
    cpu::{
        block::{self, part},
        convert::{copy, slice},
        parallel::{run, spans},
    },
};

/// The rows of the left operand that are fetched, and converted if need be, at one time.
const STRIP: usize = 8 * ROWS;

/// A product's arguments, shared by its threads.
pub(super) struct Operands<'a> {
    plan: &'a Plan,
    multiplier: Multiplier,
    left: Matrix<'a>,
    right: Matrix<'a>,
    packed_right: Option<View<'a>>,
    /// Tasks write interleaved rectangles of it, which no slice can describe.
    out: ViewMut<'a>,
    accumulate: bool,
}

/// Rows of float32 that one thread alone may write.
#[derive(Clone, Copy)]
struct Sums {
    start: *mut f32,
    stride: usize,
}

impl<'a> Operands<'a> {
    pub fn new(args: Product<'a>, plan: &'a Plan) -> Self {
        let Product { left, right, packed_right, out, accumulate, .. } = args;
        Self { plan, multiplier: Multiplier::chosen(), left, right, packed_right, out, accumulate }
    }

    fn reads_left_in_place(&self) -> bool {
        self.left.data.dtype() == DType::F32 && !self.left.transposed
    }

    fn sums_in_place(&self) -> bool {
        self.out.view().dtype() == DType::F32
    }

    /// The room for a block of panels, for a strip, and for a task's sums.
    fn workspace_parts(&self) -> [usize; 3] {
        let (depth, columns) = (layer_depth(self.left.columns), self.plan.task_columns);
        [
            if self.packed_right.is_some() { 0 } else { depth * columns },
            if self.reads_left_in_place() { 0 } else { STRIP * strip_stride(depth) },
            if self.sums_in_place() { 0 } else { self.plan.task_rows * columns },
        ]
    }

    pub fn workspace_len(&self) -> usize {
        self.workspace_parts().iter().sum()
    }

    /// # Safety
    /// No other thread may run the same task.
    pub unsafe fn run(&self, number: usize, workspace: &mut [f32]) {
        let task = self.plan.task(number).expect("the plan has counted its tasks");
        let [panels_len, strip_len, _] = self.workspace_parts();
        let (workspace, spare) = workspace.split_at_mut(panels_len + strip_len);
        let (width, columns) = (self.right.columns, task.columns.len());
        let row_start =
            |row: usize| (task.batch * self.left.rows + row) * width + task.columns.start;

        if self.sums_in_place() {
            let address = self.out.view().address() + row_start(task.rows.start) * size_of::<f32>();
            let sums =
                Sums { start: std::ptr::with_exposed_provenance_mut(address), stride: width };
            // SAFETY: this is the task's rectangle of the output, which no other task overlaps.
            return unsafe { self.sum(&task, number, sums, workspace) };
        }
        // SAFETY: as above, a row at a time.
        let home =
            |row| unsafe { ViewMut::new(self.out.view().slice(run(row_start(row), columns))) };
        if self.accumulate {
            for (row, sums) in zip(task.rows.clone(), spare.chunks_mut(columns)) {
                copy(home(row).view(), sums.into());
            }
        }
        let start = spare[..task.rows.len() * columns].as_mut_ptr();
        // SAFETY: the slice above holds the task's rows.
        unsafe { self.sum(&task, number, Sums { start, stride: columns }, workspace) };
        for (row, sums) in zip(task.rows.clone(), spare.chunks(columns)) {
            copy(sums.into(), home(row));
        }
    }

    /// # Safety
    /// `sums` must hold the task's rows and columns.
    unsafe fn sum(&self, task: &Task, number: usize, sums: Sums, workspace: &mut [f32]) {
        let (panel_room, strip_room) = workspace.split_at_mut(self.workspace_parts()[0]);
        let (left, depth) = (batch(self.left, task.batch), self.left.columns);
        let panel_width = self.multiplier.panel_width;
        for layer in layers(depth) {
            let block = self.right_block(task, &layer);
            let panels = if self.packed_right.is_some() {
                slice(block.data)
            } else {
                panels::pack_block(block, panel_room);
                &*panel_room
            };
            let mut next_block = self.block_after(task, number, &layer);

            for rows in spans(task.rows.clone(), STRIP) {
                let (strip, left_stride) = self.strip(part(left, &rows, &layer), strip_room);
                let following = rows.end..task.rows.end.min(rows.end + STRIP);
                let mut next_strip = Lookahead::default();
                if !following.is_empty() {
                    next_strip = Lookahead::over(part(left, &following, &layer));
                }
                for tile_rows in spans(0..rows.len(), ROWS) {
                    let first_sum = (rows.start - task.rows.start + tile_rows.start) * sums.stride;
                    for columns in spans(0..task.columns.len(), panel_width) {
                        let tile = Tile {
                            rows: tile_rows.len(),
                            columns: columns.len(),
                            depth: layer.len(),
                            left: strip[tile_rows.start * left_stride..].as_ptr(),
                            left_stride,
                            panel: panels[columns.start * layer.len()..].as_ptr(),
                            out: sums.start.wrapping_add(first_sum + columns.start),
                            out_stride: sums.stride,
                            accumulate: self.accumulate || layer.start > 0,
                        };
                        let is_near_end = task.rows.end - rows.start <= 2 * STRIP;
                        let ahead = if next_strip.is_done() && is_near_end {
                            &mut next_block
                        } else {
                            &mut next_strip
                        };
                        // SAFETY: the strip and the panels are as deep as the layer and cover the
                        // tile, which lies inside the task.
                        unsafe { (self.multiplier.multiply)(&tile, ahead) };
                    }
                }
            }
        }
    }

    /// What a task reads of the right operand in one layer: one long row, if that came packed.
    fn right_block(&self, task: &Task, layer: &Range<usize>) -> Matrix<'a> {
        let Some(packed) = self.packed_right else {
            return part(batch(self.right, task.batch), layer, &task.columns);
        };
        let panels = packed.slice(panels::place(self.right.columns, layer, &task.columns));
        Matrix::new(panels, 1, panels.len())
    }

    /// The block that this thread is likely to need next.
    fn block_after(&self, task: &Task, number: usize, layer: &Range<usize>) -> Lookahead {
        let depth = self.left.columns;
        let layer_from = |start: usize| start..depth.min(start + layer_depth(depth));
        let block = if layer.end < depth {
            Some(self.right_block(task, &layer_from(layer.end)))
        } else {
            self.plan.task(number + 1).map(|next| self.right_block(&next, &layer_from(0)))
        };
        block.map(Lookahead::over).unwrap_or_default()
    }

    /// Some rows of the left operand as float32, and their stride.
    fn strip<'b>(&self, rows: Matrix<'b>, room: &'b mut [f32]) -> (&'b [f32], usize) {
        if self.reads_left_in_place() {
            return (slice(rows.data), rows.stride);
        }
        block::read(rows, room, strip_stride(rows.columns));
        (room, strip_stride(rows.columns))
    }
}

/// A cache line more than the rows need, so that they fall into different sets of the cache.
fn strip_stride(depth: usize) -> usize {
    depth.next_multiple_of(16) + 16
}

fn batch(matrix: Matrix<'_>, number: usize) -> Matrix<'_> {
    let stored_rows = if matrix.transposed { matrix.columns } else { matrix.rows };
    let start = number * stored_rows * matrix.stride;
    Matrix { data: matrix.data.slice(start..matrix.data.len()), ..matrix }
}
