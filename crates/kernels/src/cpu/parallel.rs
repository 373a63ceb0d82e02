//! Splits a kernel's work into tasks, which threads claim one at a time.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::pool;

/// The fewest elements that are worth handing to another thread.
const GRAIN: usize = 16 * 1024;
/// Several tasks for each thread let the others make up for one that is late.
pub(super) const TASKS_PER_THREAD: usize = 4;

/// Splits a range into pieces of `step`. The last may be shorter.
pub(super) fn spans(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(step).map(move |start| start..end.min(start + step))
}

/// The elements of some rows.
pub(super) fn elements(rows: &Range<usize>, width: usize) -> Range<usize> {
    rows.start * width..rows.end * width
}

/// The `len` elements from `start` on.
pub(super) fn run(start: usize, len: usize) -> Range<usize> {
    start..start + len
}

/// Splits rows that each cost as much as `width` elements into tasks.
pub(super) fn row_tasks(rows: usize, width: usize) -> impl Iterator<Item = Range<usize>> {
    let even_share = rows.div_ceil(pool::threads() * TASKS_PER_THREAD);
    spans(0..rows, even_share.max(GRAIN.div_ceil(width.max(1))))
}

/// Runs tasks that together cost as much as `cost` elements.
pub(super) fn for_each<T>(
    cost: usize,
    tasks: impl Iterator<Item = T> + Send,
    work: impl Fn(T) + Sync,
) {
    let most_tasks = tasks.size_hint().1.unwrap_or(usize::MAX);
    let tasks = Mutex::new(tasks.fuse());
    let claim = || tasks.lock().next();
    let threads = pool::threads().min(most_tasks).min(cost / GRAIN);
    pool::broadcast(threads, &|_| std::iter::from_fn(claim).for_each(&work));
}

/// Runs `work` on ranges of rows. `split_off` is called on the ranges in order, and returns each
/// range's part of the outputs.
///
/// A thread gets the same rows in successive kernels, so they may still be in its cache.
pub(super) fn for_rows<T: Send>(
    rows: usize,
    width: usize,
    mut split_off: impl FnMut(&Range<usize>) -> T + Send,
    work: impl Fn(Range<usize>, T) + Sync,
) {
    let tasks = row_tasks(rows, width).map(|rows| (split_off(&rows), rows));
    let run = |(outputs, rows)| work(rows, outputs);
    let threads = pool::threads().min(rows.saturating_mul(width) / GRAIN);
    if threads <= 1 {
        return tasks.for_each(run);
    }
    let tasks = Vec::from_iter(tasks.map(|task| Mutex::new(Some(task))));
    with_work_stealing(threads, tasks.len(), |numbers| {
        numbers.filter_map(|number| tasks[number].lock().take()).for_each(run);
    });
}

/// Gives each of up to `threads` threads an iterator. Together the iterators yield `0..tasks`.
///
/// A thread does its own share of the tasks before it steals from others. So it can predict its
/// next task, and finds the same data in its cache when a kernel is called again.
pub(super) fn with_work_stealing(
    threads: usize,
    tasks: usize,
    work: impl Fn(&mut dyn Iterator<Item = usize>) + Sync,
) {
    const MAX_SHARES: usize = 32;
    #[repr(align(64))]
    struct CacheLine(AtomicUsize);

    let threads = threads.min(tasks);
    let shares = threads.clamp(1, MAX_SHARES);
    let first = |share: usize| share * tasks / shares;
    let claimed = [const { CacheLine(AtomicUsize::new(0)) }; MAX_SHARES];
    let claim = |share: usize| {
        let task = first(share) + claimed[share].0.fetch_add(1, Ordering::Relaxed);
        (task < first(share + 1)).then_some(task)
    };
    pool::broadcast(threads, &|thread| {
        let order = (0..shares).map(|step| (thread + step) % shares);
        work(&mut order.flat_map(|share| std::iter::from_fn(move || claim(share))));
    });
}
