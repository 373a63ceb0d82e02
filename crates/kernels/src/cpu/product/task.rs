//! Computes one rectangle of a product.

use std::iter::zip;
use std::ops::Range;

use super::denormals::FlushToZero;
use super::microkernel::{Microkernel, bands};
use super::panels;
use super::partition::{Partition, Task};
use super::tile::{Band, ROWS};
use crate::cpu::block::part;
use crate::cpu::convert::{copy, slice};
use crate::cpu::parallel::{run, spans};
use crate::cpu::prefetch::Prefetcher;
use crate::{DType, Matrix, Product, View, ViewMut};

/// The rows of the left operand that are fetched, and converted if need be, at one time.
const STRIP: usize = 8 * ROWS;

/// A product's arguments, shared by its threads.
pub(super) struct Operands<'a> {
    partition: &'a Partition,
    kernel: Microkernel,
    left: Matrix<'a>,
    right: Matrix<'a>,
    packed_right: Option<View<'a>>,
    /// Tasks write interleaved rectangles of it, which no slice can describe.
    out: ViewMut<'a>,
    out_stride: usize,
    accumulate: bool,
    slab_depth: usize,
}

/// Rows of float32 that one thread alone may write.
#[derive(Clone, Copy)]
struct Sums {
    start: *mut f32,
    stride: usize,
}

impl<'a> Operands<'a> {
    pub fn new(args: Product<'a>, slab_depth: usize, partition: &'a Partition) -> Self {
        let out_stride = args.out_stride();
        let Product { left, right, packed_right, out, accumulate, .. } = args;
        let kernel = Microkernel::chosen(left.data.dtype());
        Self {
            partition,
            kernel,
            left,
            right,
            packed_right,
            out,
            out_stride,
            accumulate,
            slab_depth,
        }
    }

    fn reads_left_in_place(&self) -> bool {
        self.left.data.dtype() == DType::F32 && !self.left.transposed
    }

    fn sums_in_place(&self) -> bool {
        self.out.view().dtype() == DType::F32
    }

    /// The workspace lengths for a block of panels, for a strip, and for a task's sums.
    fn workspace_parts(&self) -> [usize; 3] {
        let steps = self.kernel.steps(self.slab_depth);
        let columns = self.partition.task_columns;
        [
            if self.packed_right.is_some() { 0 } else { steps * columns },
            if self.reads_left_in_place() { 0 } else { STRIP * strip_stride(steps) },
            if self.sums_in_place() { 0 } else { self.partition.task_rows * columns },
        ]
    }

    pub fn workspace_len(&self) -> usize {
        self.workspace_parts().iter().sum()
    }

    /// # Safety
    /// No other thread may run the same task.
    pub unsafe fn run(&self, number: usize, workspace: &mut [f32]) {
        let Some(task) = self.partition.task(number) else { return };
        let [panels_len, strip_len, _] = self.workspace_parts();
        let (workspace, spare) = workspace.split_at_mut(panels_len + strip_len);
        let (width, columns) = (self.out_stride, task.columns.len());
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
        let target =
            |row| unsafe { ViewMut::new(self.out.view().slice(run(row_start(row), columns))) };
        if self.accumulate {
            for (row, sums) in zip(task.rows.clone(), spare.chunks_mut(columns)) {
                copy(target(row).view(), sums.into());
            }
        }
        let start = spare[..task.rows.len() * columns].as_mut_ptr();
        // SAFETY: the slice above holds the task's rows.
        unsafe { self.sum(&task, number, Sums { start, stride: columns }, workspace) };
        for (row, sums) in zip(task.rows.clone(), spare.chunks(columns)) {
            copy(sums.into(), target(row));
        }
    }

    /// # Safety
    /// `sums` must hold the task's rows and columns.
    unsafe fn sum(&self, task: &Task, number: usize, sums: Sums, workspace: &mut [f32]) {
        let (panel_scratch, strip_scratch) = workspace.split_at_mut(self.workspace_parts()[0]);
        let (left, depth) = (batch(self.left, task.batch), self.left.columns);
        // SAFETY: bands do the only arithmetic on floats; conversions to float32 are exact.
        let _flushing = unsafe { FlushToZero::begin() };
        for slab in spans(0..depth, self.slab_depth) {
            let (block, steps) = (self.right_block(task, &slab), self.kernel.steps(slab.len()));
            let (panels, mut unpacked) = self.panels(block, panel_scratch);
            let [next_left, next_block] = self.operands_after(task, number, &slab);
            let mut ahead = [next_left, next_block];

            for rows in spans(task.rows.clone(), STRIP) {
                let (strip, left_stride) = self.strip(part(left, &rows, &slab), strip_scratch);
                ahead[0] = match spans(rows.end..task.rows.end, STRIP).next() {
                    Some(following) => Prefetcher::over(part(left, &following, &slab)),
                    None => next_left,
                };
                let rows_left = task.rows.end - rows.start;
                let ahead = &mut ahead[..=usize::from(rows_left <= 2 * STRIP)];
                // A short last strip leaves too little time to prefetch, so count it with this one.
                let span = if rows_left <= STRIP + STRIP / 2 { rows_left } else { rows.len() };
                Prefetcher::spread(ahead, self.kernel.advances(span, task.columns.len(), steps));
                for in_strip in bands(rows.len()) {
                    let row = rows.start - task.rows.start + in_strip.start;
                    let band = Band {
                        rows: in_strip.len(),
                        columns: task.columns.len(),
                        steps,
                        left: strip[in_strip.start * left_stride..].as_ptr(),
                        left_stride,
                        panels,
                        panel_stride: steps * self.kernel.panel_width,
                        unpacked,
                        out: sums.start.wrapping_add(row * sums.stride),
                        out_stride: sums.stride,
                        accumulate: self.accumulate || slab.start > 0,
                    };
                    // SAFETY: the strip and the panels are as deep as the slab and cover the band,
                    // which lies inside the task. Packing writes only to this thread's workspace.
                    unsafe { (self.kernel.multiply)(&band, ahead) };
                    // A band of `ROWS` rows has packed the panels while reading them.
                    unpacked = unpacked.filter(|_| band.rows < ROWS);
                }
            }
        }
    }

    /// A block's panels and, if the bands are to pack the whole ones, their source and stride.
    fn panels(
        &self,
        block: Matrix<'_>,
        scratch: &mut [f32],
    ) -> (*const f32, Option<(*const f32, usize)>) {
        if self.packed_right.is_some() {
            return (slice::<f32>(block.data).as_ptr(), None);
        }
        let is_plain = block.data.dtype() == DType::F32 && !block.transposed;
        let in_whole_panels = block.columns - block.columns % self.kernel.panel_width;
        let start = if is_plain { in_whole_panels } else { 0 };
        if start < block.columns {
            let rest = part(block, &(0..block.rows), &(start..block.columns));
            self.kernel.pack(rest, &mut scratch[start * block.rows..]);
        }
        (scratch.as_mut_ptr(), is_plain.then(|| (slice::<f32>(block.data).as_ptr(), block.stride)))
    }

    /// A task's block of the right operand in one slab. A packed operand gives one long row.
    fn right_block(&self, task: &Task, slab: &Range<usize>) -> Matrix<'a> {
        let Some(packed) = self.packed_right else {
            return part(batch(self.right, task.batch), slab, &task.columns);
        };
        let panels = packed.slice(panels::place(self.right, slab, &task.columns));
        Matrix::new(panels, 1, panels.len())
    }

    /// Prefetchers for the strip and the block that this thread will probably need after this slab.
    fn operands_after(&self, task: &Task, number: usize, slab: &Range<usize>) -> [Prefetcher; 2] {
        let depth = self.left.columns;
        let operands = |task: &Task, start: usize| {
            let slab = start..depth.min(start + self.slab_depth);
            let rows = run(task.rows.start, task.rows.len().min(STRIP));
            let strip = part(batch(self.left, task.batch), &rows, &slab);
            [strip, self.right_block(task, &slab)].map(Prefetcher::over)
        };
        if slab.end < depth {
            return operands(task, slab.end);
        }
        self.partition.task(number + 1).map(|next| operands(&next, 0)).unwrap_or_default()
    }

    /// Some rows of the left operand as words, and their stride.
    fn strip<'b>(&self, rows: Matrix<'b>, scratch: &'b mut [f32]) -> (&'b [f32], usize) {
        if self.reads_left_in_place() {
            return (slice(rows.data), rows.stride);
        }
        let stride = strip_stride(self.kernel.steps(rows.columns));
        self.kernel.read_left(rows, scratch, stride);
        (scratch, stride)
    }
}

/// A cache line more than the rows need, so that they fall into different sets of the cache.
fn strip_stride(steps: usize) -> usize {
    steps.next_multiple_of(16) + 16
}

fn batch(matrix: Matrix<'_>, number: usize) -> Matrix<'_> {
    let stored_rows = if matrix.transposed { matrix.columns } else { matrix.rows };
    let start = number * stored_rows * matrix.stride;
    Matrix { data: matrix.data.slice(start..matrix.data.len()), ..matrix }
}
