//! Computes one rectangle of a product.

use std::iter::zip;
use std::ops::Range;

use super::denormals::FlushToZero;
use super::microkernel::Microkernel;
use super::panels;
use super::partition::{Partition, Task};
use super::right::{Right, batch};
use super::tile::{Band, ROWS, tile_rows};
use crate::cpu::block::part;
use crate::cpu::convert::{copy, slice};
use crate::cpu::parallel::{run, spans};
use crate::cpu::prefetch::Prefetcher;
use crate::{DType, LowRank, Matrix, Product, View, ViewMut};

/// The rows of the left operand that are fetched, and converted if need be, at one time.
const STRIP: usize = 8 * ROWS;

/// A product's arguments, shared by its threads.
pub(super) struct Operands<'a> {
    partition: &'a Partition,
    kernel: Microkernel,
    left: Matrix<'a>,
    right: Right<'a>,
    /// The right operand, and its panels.
    packed_right: Option<(Matrix<'a>, View<'a>)>,
    low_rank: Option<LowRank<'a>>,
    upcoming: [Option<View<'a>>; 3],
    /// Tasks write interleaved rectangles of it, which no slice can describe.
    out: ViewMut<'a>,
    out_stride: usize,
    accumulate: bool,
    slab_depth: usize,
}

impl<'a> Operands<'a> {
    pub fn new(args: Product<'a>, slab_depth: usize, partition: &'a Partition) -> Self {
        let (out_stride, right) = (args.out_stride(), Right::of(&args));
        let packed_right = args.packed_right.map(|panels| (args.right, panels));
        let Product { left, low_rank, upcoming, out, accumulate, .. } = args;
        let kernel = Microkernel::chosen(left.data.dtype());
        Self {
            partition,
            kernel,
            left,
            right,
            packed_right,
            low_rank,
            upcoming,
            out,
            out_stride,
            accumulate,
            slab_depth,
        }
    }

    fn reads_left_in_place(&self) -> bool {
        self.kernel.left_in_place(self.left).is_some()
    }

    fn sums_in_place(&self) -> bool {
        self.out.view().dtype() == DType::F32
    }

    /// Whether sums in the workspace must last from one slab to the next.
    fn keeps_sums(&self) -> bool {
        self.left.columns > self.slab_depth
    }

    /// The workspace lengths for a block of panels, for those of the low-rank term, for a strip, and
    /// for a task's sums.
    fn workspace_parts(&self) -> [usize; 4] {
        let steps = self.kernel.steps(self.slab_depth);
        let columns = self.partition.task_columns;
        let sums_rows = if self.keeps_sums() { self.partition.task_rows } else { ROWS };
        [
            if self.packed_right.is_some() { 0 } else { steps * columns },
            self.low_rank.map_or(0, |term| term.right.rows * columns),
            if self.reads_left_in_place() { 0 } else { STRIP * strip_stride(steps) },
            if self.sums_in_place() { 0 } else { sums_rows * columns },
        ]
    }

    pub fn workspace_len(&self) -> usize {
        self.workspace_parts().iter().sum()
    }

    /// # Safety
    /// No other thread may run the same task.
    pub unsafe fn run(&self, number: usize, workspace: &mut [f32]) {
        let Some(task) = &self.partition.task(number) else { return };
        let [panels_len, low_rank_len, strip_len, _] = self.workspace_parts();
        let (panel_scratch, workspace) = workspace.split_at_mut(panels_len);
        let (low_rank_panels, workspace) = workspace.split_at_mut(low_rank_len);
        let (strip_scratch, sums) = workspace.split_at_mut(strip_len);
        let (left, depth) = (batch(self.left, task.batch), self.left.columns);
        let float32 = Microkernel::chosen(DType::F32);
        // SAFETY: bands do the only arithmetic on floats; conversions ignore the mode.
        let _flushing = unsafe { FlushToZero::begin() };
        for slab in spans(0..depth, self.slab_depth) {
            let (steps, is_last) = (self.kernel.steps(slab.len()), slab.end == depth);
            let (panels, mut unpacked) = self.panels(task, &slab, panel_scratch);
            let low_rank = self.low_rank.filter(|_| is_last);
            if let Some(LowRank { right, .. }) = low_rank {
                float32.pack(part(right, &(0..right.rows), &task.columns), low_rank_panels);
            }
            let [next_left, next_block] = self.operands_after(task, number, &slab);
            let [first, second, third] = self.upcoming_after(task, &slab);
            let mut ahead = [Prefetcher::default(), next_left, next_block, first, second, third];

            for rows in spans(task.rows.clone(), STRIP) {
                let (strip, left_stride) = self.strip(part(left, &rows, &slab), strip_scratch);
                if !self.sums_in_place() && is_last {
                    ahead[0] = Prefetcher::over(self.output(task, &rows));
                }
                ahead[1] = match spans(rows.end..task.rows.end, STRIP).next() {
                    Some(following) => Prefetcher::over(part(left, &following, &slab)),
                    None => next_left,
                };
                let rows_left = task.rows.end - rows.start;
                let ahead = if rows_left <= 2 * STRIP { &mut ahead[..] } else { &mut ahead[..2] };
                // A short last strip leaves too little time to prefetch, so count it with this one.
                let span = if rows_left <= STRIP + STRIP / 2 { rows_left } else { rows.len() };
                Prefetcher::spread(ahead, self.kernel.advances(span, task.columns.len(), steps));
                let output = self.output(task, &rows);
                let whole = Band {
                    rows: rows.len(),
                    columns: task.columns.len(),
                    steps,
                    left: strip.as_ptr(),
                    left_stride,
                    panels,
                    panel_stride: steps * self.kernel.panel_width,
                    unpacked,
                    out: std::ptr::with_exposed_provenance_mut(output.data.address()),
                    out_stride: output.stride,
                    accumulate: self.accumulate || slab.start > 0,
                };
                let term = low_rank.map(|LowRank { left, .. }| {
                    low_rank_term(whole, part(left, &rows, &(0..left.columns)), low_rank_panels)
                });
                // SAFETY: the strip and the panels are as deep as the slab and cover these rows,
                // which lie inside the task, and no other task overlaps that. Packing writes only to
                // this thread's workspace.
                unsafe {
                    if self.sums_in_place() {
                        self.multiply(whole, term, ahead);
                    } else {
                        let first =
                            if self.keeps_sums() { rows.start - task.rows.start } else { 0 };
                        let sums = &mut sums[first * output.columns..];
                        self.multiply_and_round((whole, term), (output, sums), &slab, ahead);
                    }
                }
                unpacked = whole.still_unpacked();
            }
        }
    }

    /// Some of a task's rows in the output.
    fn output(&self, task: &Task, rows: &Range<usize>) -> Matrix<'_> {
        let (columns, stride) = (task.columns.len(), self.out_stride);
        let start = (task.batch * self.left.rows + rows.start) * stride + task.columns.start;
        let data = self.out.view().slice(run(start, (rows.len() - 1) * stride + columns));
        Matrix { stride, ..Matrix::new(data, rows.len(), columns) }
    }

    /// # Safety
    /// As for each of the bands.
    unsafe fn multiply(&self, band: Band, term: Option<Band>, ahead: &mut [Prefetcher]) {
        // SAFETY: the caller vouches for both.
        unsafe {
            (self.kernel.multiply)(&band, ahead);
            if let Some(term) = &term {
                (Microkernel::chosen(DType::F32).multiply)(term, &mut []);
            }
        }
    }

    /// As [`multiply`](Self::multiply), for a 16-bit `output`. Its float32 sums are in `scratch`, and
    /// each row of tiles is rounded after the last slab, while it is in the L1 cache.
    ///
    /// # Safety
    /// As for a band. No other thread may touch the elements of `output`.
    unsafe fn multiply_and_round(
        &self,
        (mut strip, term): (Band, Option<Band>),
        (output, scratch): (Matrix<'_>, &mut [f32]),
        slab: &Range<usize>,
        ahead: &mut [Prefetcher],
    ) {
        let Matrix { data, columns, stride, .. } = output;
        for rows in tile_rows(strip.rows) {
            let first = if self.keeps_sums() { rows.start } else { 0 };
            let sums = &mut scratch[run(first * columns, rows.len() * columns)];
            let stored = || rows.clone().map(|row| data.slice(run(row * stride, columns)));
            if self.accumulate && slab.start == 0 {
                let pairs = zip(stored(), sums.chunks_mut(columns));
                pairs.for_each(|(row, sums)| copy(row, sums.into()));
            }
            let out = sums.as_mut_ptr();
            let into_sums = |all: Band| Band { out, out_stride: columns, ..all.part(&rows) };
            let band = into_sums(strip);
            // SAFETY: `sums` holds the band, and the caller vouches for the rest.
            unsafe { self.multiply(band, term.map(into_sums), ahead) };
            strip.unpacked = band.still_unpacked();
            if slab.end == self.left.columns {
                for (row, sums) in zip(stored(), sums.chunks(columns)) {
                    // SAFETY: the caller vouches for the row.
                    copy(sums.into(), unsafe { ViewMut::new(row) });
                }
            }
        }
    }

    /// A task's panels in one slab and, if the bands are to pack the whole ones, their source and stride.
    fn panels(
        &self,
        task: &Task,
        slab: &Range<usize>,
        scratch: &mut [f32],
    ) -> (*const f32, Option<(*const f32, usize)>) {
        if let Some(panels) = self.packed_block(task, slab) {
            return (slice::<f32>(panels).as_ptr(), None);
        }
        let block = self.right_block(task, slab);
        let Some(block) = block.as_stored() else {
            self.kernel.convert_and_pack(block, scratch);
            return (scratch.as_ptr(), None);
        };
        let is_plain = block.data.dtype() == DType::F32 && !block.transposed;
        let in_whole_panels = block.columns - block.columns % self.kernel.panel_width;
        let start = if is_plain { in_whole_panels } else { 0 };
        if start < block.columns {
            let rest = part(block, &(0..block.rows), &(start..block.columns));
            self.kernel.pack(rest, &mut scratch[start * block.rows..]);
        }
        (scratch.as_mut_ptr(), is_plain.then(|| (slice::<f32>(block.data).as_ptr(), block.stride)))
    }

    fn right_block(&self, task: &Task, slab: &Range<usize>) -> Right<'a> {
        self.right.batch(task.batch).part(slab, &task.columns)
    }

    fn packed_block(&self, task: &Task, slab: &Range<usize>) -> Option<View<'a>> {
        let (right, packed) = self.packed_right?;
        Some(packed.slice(panels::place(right, slab, &task.columns)))
    }

    /// Prefetchers for the strip and the block that this thread will probably need after this slab.
    fn operands_after(&self, task: &Task, number: usize, slab: &Range<usize>) -> [Prefetcher; 2] {
        let depth = self.left.columns;
        let operands = |task: &Task, start: usize| {
            let slab = start..depth.min(start + self.slab_depth);
            let rows = run(task.rows.start, task.rows.len().min(STRIP));
            let strip = part(batch(self.left, task.batch), &rows, &slab);
            let block = match self.packed_block(task, &slab) {
                Some(panels) => Prefetcher::at(panels.address(), panels.byte_len()),
                None => self.right_block(task, &slab).prefetcher(),
            };
            [Prefetcher::over(strip), block]
        };
        if slab.end < depth {
            return operands(task, slab.end);
        }
        self.partition.task(number + 1).map(|next| operands(&next, 0)).unwrap_or_default()
    }

    /// In a task's last slab, prefetchers for its share of what the next kernel needs. The tasks of
    /// some rows divide those rows' part among them, as they do the columns.
    fn upcoming_after(&self, task: &Task, slab: &Range<usize>) -> [Prefetcher; 3] {
        let [depth, columns] = self.right.shape();
        let share = |column: usize| {
            let before = task.rows.start * columns + task.rows.len() * column;
            before as f64 / (self.left.rows * columns) as f64
        };
        self.upcoming.map(|view| {
            view.filter(|_| slab.end == depth).map_or_else(Prefetcher::default, |view| {
                let [start, end] = [task.columns.start, task.columns.end]
                    .map(|column| (share(column) * view.byte_len() as f64) as usize);
                Prefetcher::at(view.address() + start, end - start)
            })
        })
    }

    /// Some rows of the left operand as words, and their stride.
    fn strip<'b>(&self, rows: Matrix<'b>, scratch: &'b mut [f32]) -> (&'b [f32], usize) {
        if let Some(words) = self.kernel.left_in_place(rows) {
            return (slice(words.data), words.stride);
        }
        let stride = strip_stride(self.kernel.steps(rows.columns));
        self.kernel.read_left(rows, scratch, stride);
        (scratch, stride)
    }
}

/// The band that adds `left × panels` to the result of `band`.
fn low_rank_term(band: Band, left: Matrix<'_>, panels: &[f32]) -> Band {
    Band {
        steps: left.columns,
        left: slice::<f32>(left.data).as_ptr(),
        left_stride: left.stride,
        panels: panels.as_ptr(),
        panel_stride: left.columns * Microkernel::chosen(DType::F32).panel_width,
        unpacked: None,
        accumulate: true,
        ..band
    }
}

/// A cache line more than the rows need, so that they fall into different sets of the cache.
fn strip_stride(steps: usize) -> usize {
    steps.next_multiple_of(16) + 16
}
