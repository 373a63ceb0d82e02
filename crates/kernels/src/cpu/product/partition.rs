//! How a product is split into tasks.

use std::ops::Range;

use super::microkernel::{MAX_STEPS, Microkernel};
use super::tile::{MAX_PANEL_WIDTH, ROWS, THIN_ROWS};
use crate::cpu::caches::{cache_len, has_last_level_in_parts};
use crate::cpu::parallel::TASKS_PER_THREAD;
use crate::{DType, Product};

/// The most columns in a task.
const MAX_COLUMNS: usize = 1024;
/// The fewest floats in a block of panels. With fewer, the left operand is fetched too often.
const MIN_BLOCK: usize = 32 * 1024;
/// The most. With [`MAX_SUMS`], a thread's workspace then stays inside what a budget leaves for it.
const MAX_BLOCK: usize = 4 * MIN_BLOCK;
/// The most float32 sums that a task keeps in the workspace, until they are rounded to 16 bits.
const MAX_SUMS: usize = 2 * MIN_ROWS * 512;
/// With at most this many rows, a block that is not yet packed has at most [`FEW_PANELS`]. Such a
/// block is finished so soon that the cache must hold it, its source and the next source at once.
const FEW_ROWS: usize = 128;
const FEW_PANELS: usize = 4;
/// The fewest rows in a task. Packing the right operand for each task then costs a few percent.
const MIN_ROWS: usize = 32 * ROWS;
/// Fetching and packing a block takes no longer than multiplying this many rows by it.
const PACKING_ROWS: usize = 16;
/// The fewest multiplications that are worth handing to another thread, which may share no cache
/// with this one.
const GRAIN: usize = 512 * 1024;
/// With this many rows, narrow panels arrive from the last-level cache as fast as they are used.
const STREAMING_ROWS: usize = 4 * ROWS;
/// Where it costs little, each thread's last rectangle is split into several tasks, so that the
/// threads finish together even if one is slower. These ranges are in quarters of its rows.
const LAST_PIECES: [Range<usize>; 3] = [0..2, 2..3, 3..4];

/// The size of the fewest equal parts of `len` that are at most `limit`, a multiple of `unit`.
pub(super) fn even_part(len: usize, limit: usize, unit: usize) -> usize {
    len.div_ceil(len.div_ceil(limit).max(1)).max(1).next_multiple_of(unit)
}

/// A rectangle of one batch's output.
pub(super) struct Task {
    pub batch: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

pub(super) struct Partition {
    pub threads: usize,
    pub task_rows: usize,
    pub task_columns: usize,
    ends_in_pieces: bool,
    batches: usize,
    rows: usize,
    columns: usize,
}

impl Partition {
    /// The product must not be empty.
    pub fn new(args: &Product<'_>, slab_depth: usize, threads: usize) -> Self {
        let (batches, rows, columns) = (args.batches, args.left.rows, args.right.columns);
        let depth = args.left.columns;
        // A product of very few rows is bound by reading the right operand.
        let cost = (batches * rows.max(ROWS) * columns).saturating_mul(depth);
        let threads = threads.min(cost / GRAIN).max(1);
        let wanted = if threads == 1 { 1 } else { (threads * TASKS_PER_THREAD).div_ceil(batches) };

        // The fewest parts, from `parts` on, that leave no thread idle during the last tasks.
        let balanced = |parts: usize, others: usize| {
            let is_even = |parts: &usize| (parts * others).is_multiple_of(threads);
            (parts..=parts + parts / 2).find(is_even).unwrap_or(parts)
        };

        let most_row_parts = (rows / MIN_ROWS).max(1);
        let kernel = Microkernel::chosen(args.left.data.dtype());
        let steps = kernel.steps(slab_depth);
        let is_unpacked = args.packed_right.is_none();
        // The L2 cache also holds the next block's source, and the rows that pass through.
        let block = (cache_len() / 4).max(MIN_BLOCK);
        let block = match args.left.data.dtype() {
            // Thin bands pack nothing, and are faster on long rows.
            DType::F32 if is_unpacked && rows <= THIN_ROWS && !args.right.transposed => {
                block.max(2 * MIN_BLOCK)
            }
            DType::F32 if is_unpacked && rows <= FEW_ROWS => {
                block.min(FEW_PANELS * MAX_STEPS * kernel.panel_width)
            }
            DType::F32 => block,
            // The left operand is converted again for each block, and its rows take half the room.
            _ => (2 * block).min(MAX_BLOCK),
        };
        let widest =
            (block / steps).clamp(MAX_PANEL_WIDTH, MAX_COLUMNS) / MAX_PANEL_WIDTH * MAX_PANEL_WIDTH;
        let parts = if args.packed_right.is_some() { wanted } else { threads.div_ceil(batches) };
        let parts = parts.div_ceil(most_row_parts).max(columns.div_ceil(widest));
        let parts = if most_row_parts == 1 { balanced(parts, batches) } else { parts };
        let task_columns = columns.div_ceil(parts).next_multiple_of(MAX_PANEL_WIDTH);

        let across = columns.div_ceil(task_columns);
        let for_all_threads = threads.div_ceil(batches * across);
        let row_parts = wanted.div_ceil(across).min(most_row_parts).max(for_all_threads);
        let row_parts = balanced(row_parts, batches * across);
        let rows_for = |row_parts: usize| rows.div_ceil(row_parts).next_multiple_of(ROWS);
        // The work of the busiest thread. Columns come in whole panels, so a few hundred of them
        // may divide so unevenly that it pays to pack them for several parts of the rows.
        let busiest = |&task_rows: &usize| {
            let tasks = (batches * rows.div_ceil(task_rows) * across).div_ceil(threads);
            (tasks / across * columns + tasks % across * task_columns) * (task_rows + PACKING_ROWS)
        };
        let choices = if is_unpacked && most_row_parts < threads { threads.min(4) } else { 1 };
        let choices = (1..=choices).map(|factor| rows_for(factor * row_parts));
        let mut task_rows = choices.min_by_key(busiest).unwrap_or(rows);
        // In a recurrent layer, a thread that always gets the same rows finds them in its cache.
        // But each then reads all panels, which for wide ones pays only where rows travel slowly.
        let keeps_to_rows = args.packed_right.is_some()
            && (kernel.panel_width < MAX_PANEL_WIDTH || has_last_level_in_parts())
            && (STREAMING_ROWS..=MIN_ROWS).contains(&(rows / threads));
        if keeps_to_rows {
            task_rows = rows.div_ceil(threads);
        }
        if args.out.view().dtype() != DType::F32 && depth > slab_depth {
            task_rows = even_part(task_rows, MAX_SUMS / task_columns / ROWS * ROWS, ROWS);
        }
        let ends_in_pieces = threads > 1 && (keeps_to_rows || task_rows >= 4 * MIN_ROWS);
        Self { threads, ends_in_pieces, task_rows, task_columns, batches, rows, columns }
    }

    fn rectangles(&self) -> usize {
        self.batches * self.rows.div_ceil(self.task_rows) * self.columns.div_ceil(self.task_columns)
    }

    /// The number of threads whose last rectangle is split into pieces.
    fn shares(&self) -> usize {
        if self.ends_in_pieces { self.threads.min(self.rectangles()) } else { 0 }
    }

    pub fn tasks(&self) -> usize {
        self.rectangles() + self.shares() * (LAST_PIECES.len() - 1)
    }

    /// `None` past the last task, and for an empty piece of a small rectangle.
    pub fn task(&self, number: usize) -> Option<Task> {
        let (shares, tasks) = (self.shares(), self.tasks());
        if number >= tasks || shares == 0 {
            return (number < tasks).then(|| self.rectangle(number));
        }
        let share = ((number + 1) * shares - 1) / tasks;
        let first_piece = (share + 1) * tasks / shares - LAST_PIECES.len();
        let earlier_pieces = share * (LAST_PIECES.len() - 1);
        let mut task = self.rectangle(number.min(first_piece) - earlier_pieces);
        if let Some(piece) = number.checked_sub(first_piece) {
            let (Range { start, end }, quarters) = (task.rows, &LAST_PIECES[piece]);
            let bound =
                |quarter| end.min(start + (end - start).div_ceil(ROWS) * quarter / 4 * ROWS);
            task.rows = bound(quarters.start)..bound(quarters.end);
        }
        Some(task).filter(|task| !task.rows.is_empty())
    }

    fn rectangle(&self, number: usize) -> Task {
        let across = self.columns.div_ceil(self.task_columns);
        let down = self.rows.div_ceil(self.task_rows);
        let part = |at: usize, size: usize, len: usize| at * size..len.min((at + 1) * size);
        Task {
            batch: number / (across * down),
            rows: part(number / across % down, self.task_rows, self.rows),
            columns: part(number % across, self.task_columns, self.columns),
        }
    }
}
