//! Divides heads among threads.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::head::Head;
use super::scratch;
use crate::cpu::pool;
use crate::cpu::prefetch::Prefetcher;
use crate::{AttentionInputs, Result, View};

/// The fewest scores that are worth handing to another thread.
pub(super) const GRAIN: usize = 4 * 1024;
/// The same for a cache, where the time goes into fetching the keys and values.
const CACHE_GRAIN: usize = 256;

/// How the heads are divided among threads.
#[derive(Clone, Copy)]
pub(super) struct Division {
    /// The neighbouring query heads in a task. They share their keys.
    pub heads_per_task: usize,
    /// Whether all sequences, and whether all heads, add to the same sums. Such tasks go to one
    /// thread, in a fixed order.
    pub shared: [bool; 2],
}

/// Runs `work` on each task's first head. `matrices` and `given` are as for [`scratch::broadcast`].
///
/// A head's rows are short and far apart, which defeats the hardware prefetcher. So `work` also
/// gets prefetchers for the next head's part of `like_queries` and `like_keys`.
pub(super) fn for_each_head<'a, const QUERIES: usize, const KEYS: usize>(
    inputs: AttentionInputs<'a>,
    Division { heads_per_task, shared }: Division,
    (like_queries, like_keys): ([View<'a>; QUERIES], [View<'a>; KEYS]),
    (matrices, given): ([usize; 3], &mut [f32]),
    work: impl Fn(&Head<'_>, &mut [f32], &mut [Prefetcher]) + Sync,
) -> Result<()> {
    let heads = inputs.heads;
    let scores = |sequence: usize| heads.scores(sequence);
    // Longest first, so that the threads finish together.
    let mut order = Vec::from_iter(0..heads.sequences());
    order.sort_by_key(|&sequence| Reverse::<usize>(scores(sequence)));
    let cost = order.iter().copied().map(scores).sum::<usize>().saturating_mul(heads.count);
    let (sequences, per_sequence) = (order.len(), heads.count / heads_per_task);
    let (tasks, next) = (sequences * per_sequence, AtomicUsize::new(0));
    let together = match shared {
        [false, false] => None,
        [false, true] => Some(per_sequence),
        [true, false] => Some(sequences.max(1)),
        [true, true] => Some(tasks.max(1)),
    };
    let grain = if heads.key_starts.is_some() { CACHE_GRAIN } else { GRAIN };
    let threads = pool::threads().min(tasks / together.unwrap_or(1)).min(cost / grain).max(1);
    let head = |task: usize| {
        let (place, number) = match shared[0] {
            true => (task % sequences, task / sequences),
            false => (task / per_sequence, task % per_sequence),
        };
        Head::new(inputs, order[place], number * heads_per_task)
    };
    // Neighbouring heads share pages, so a thread claims several while many are left.
    let claim = || {
        let batch = tasks.saturating_sub(next.load(Ordering::Relaxed)) / (4 * threads);
        let count = together.unwrap_or(batch.clamp(1, per_sequence));
        let first = next.fetch_add(count, Ordering::Relaxed);
        (first < tasks).then(|| first..tasks.min(first + count))
    };

    scratch::broadcast(threads, (&heads, matrices), given, |scratch| {
        let (mut heads, mut ahead) =
            (std::iter::from_fn(claim).flatten().map(head).peekable(), Vec::new());
        while let Some(head) = heads.next() {
            ahead.clear();
            if let Some(next) = heads.peek() {
                ahead.extend(next.prefetchers(like_queries, like_keys));
            }
            work(&head, scratch, &mut ahead);
        }
    })
}
