//! Attention. A task is one head of keys in one sequence, whose matrices stay in one thread's cache.
//!
//! Scores exist for a tile of queries at a time. A tile holds whole rows, so the backward pass
//! needs no statistics from the forward pass.

mod head;
mod in_place;
mod probabilities;

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use self::head::{Head, padded};
use super::convert::slice_mut;
use super::prefetch::Prefetcher;
use super::product::{Extent, Panels, workspace};
use super::{block, pool};
use crate::{Attention, AttentionBackward, AttentionInputs, Matrix, Result, View};

/// The fewest scores that are worth handing to another thread.
const GRAIN: usize = 4 * 1024;

/// How the heads are divided among threads.
#[derive(Clone, Copy)]
struct Division {
    /// The neighbouring query heads in a task. They share their keys.
    heads_per_task: usize,
    /// Whether all sequences, and whether all heads, add to the same sums. Such tasks go to one
    /// thread, in a fixed order.
    shared: [bool; 2],
}

/// Runs `work` on each task's first head. `matrices` counts the key, query and score matrices of scratch space.
///
/// A head's rows are short and far apart, which defeats the hardware prefetcher. So `work` also
/// gets prefetchers for the next head's part of `like_queries` and `like_keys`.
fn for_each_head<'a, const QUERIES: usize, const KEYS: usize>(
    inputs: AttentionInputs<'a>,
    Division { heads_per_task, shared }: Division,
    (like_queries, like_keys): ([View<'a>; QUERIES], [View<'a>; KEYS]),
    matrices: [usize; 3],
    work: impl Fn(&Head<'_>, &mut [f32], &mut [Prefetcher]) + Sync,
) -> Result<()> {
    let heads = inputs.heads;
    let scores = |sequence: usize| heads.rows(sequence).iter().map(|rows| rows.len()).product();
    // Longest first, so that the threads finish together.
    let mut order = Vec::from_iter(0..heads.sequences());
    order.sort_by_key(|&sequence| Reverse::<usize>(scores(sequence)));
    let scratch_for = |&sequence: &usize| {
        let lens = Head::new(inputs, sequence, 0).matrix_lens();
        std::iter::zip(matrices, lens).map(|(count, len)| count * len).sum()
    };
    let scratch_len = order.iter().map(scratch_for).max().unwrap_or(0);
    let cost = order.iter().copied().map(scores).sum::<usize>().saturating_mul(heads.count);
    let (sequences, per_sequence) = (order.len(), heads.count / heads_per_task);
    let (tasks, next) = (sequences * per_sequence, AtomicUsize::new(0));
    let together = match shared {
        [false, false] => None,
        [false, true] => Some(per_sequence),
        [true, false] => Some(sequences.max(1)),
        [true, true] => Some(tasks.max(1)),
    };
    let threads = pool::threads().min(tasks / together.unwrap_or(1)).min(cost / GRAIN).max(1);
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

    let outcome = Mutex::new(Ok(()));
    pool::broadcast(threads, &|_| {
        let run = |scratch: &mut [f32]| {
            let (mut heads, mut ahead) =
                (std::iter::from_fn(claim).flatten().map(head).peekable(), Vec::new());
            while let Some(head) = heads.next() {
                ahead.clear();
                if let Some(next) = heads.peek() {
                    ahead.extend(next.prefetchers(like_queries, like_keys));
                }
                work(&head, scratch, &mut ahead);
            }
        };
        workspace::with(scratch_len, run).unwrap_or_else(|error| *outcome.lock() = Err(error));
    });
    outcome.into_inner()
}

/// Splits `COUNT` pieces of `len` off the front of the scratch space.
fn take<'a, const COUNT: usize>(scratch: &mut &'a mut [f32], len: usize) -> [&'a mut [f32]; COUNT] {
    std::array::from_fn(|_| {
        scratch.split_off_mut(..len).expect("the scratch space was sized for the head")
    })
}

fn matrix(values: &[f32], rows: usize, columns: usize) -> Matrix<'_> {
    Matrix::new(values[..rows * columns].into(), rows, columns)
}

pub(super) fn attention(Attention { inputs, out, .. }: Attention<'_>) -> Result<()> {
    let (heads, width) = (inputs.heads, inputs.heads.width);
    // Heads that share keys pack them once, unless that would leave threads idle.
    let is_enough = heads.sequences() * heads.key_count >= pool::threads();
    let heads_per_task = if is_enough { heads.per_key_head() } else { 1 };
    let division = Division { heads_per_task, shared: [false; 2] };
    let touched = ([inputs.queries, out.view()], [inputs.keys, inputs.values]);
    for_each_head(inputs, division, touched, [2, 1, 1], |first, mut scratch, ahead| {
        let [key_len, tile_len, scores_len] = first.matrix_lens();
        let [keys, values] = take(&mut scratch, key_len);
        let ([tile], [scores]) = (take(&mut scratch, tile_len), take(&mut scratch, scores_len));
        if first.reads_in_place() {
            let heads = (first, heads_per_task);
            // SAFETY: each head goes to one thread, once.
            return unsafe { in_place::attend(&inputs, heads, [keys, tile, scores], &out) };
        }
        let keys = first.pack_keys(inputs.keys, true, keys);
        let values = first.pack_keys(inputs.values, false, values);

        for head in first.with_next(heads_per_task) {
            for (positions, seen) in head.tiles() {
                let (keys, values) = (keys.skip_columns(seen.start), values.skip_rows(seen.start));
                let (rows, stride) = (positions.len(), padded(seen.len()));
                let to_scores = Extent { rows, columns: stride, depth: width, accumulate: false };
                head.read_queries(inputs.queries, &positions, tile);
                keys.multiply((tile, width), to_scores, (scores, stride), ahead);
                for (position, scores) in positions.clone().zip(scores.chunks_mut(stride)) {
                    head.query(position, seen.start).turn_into_weights(scores);
                }
                let from_scores = Extent { columns: width, depth: seen.len(), ..to_scores };
                values.multiply((scores, stride), from_scores, (tile, width), ahead);
                // SAFETY: each head goes to one thread, once.
                unsafe { head.write_queries(tile, &positions, &out) };
            }
        }
    })
}

pub(super) fn attention_backward(args: AttentionBackward<'_>) -> Result<()> {
    let AttentionBackward { inputs, gradient, key_gradient, value_gradient, bias_gradient, .. } =
        args;
    let (width, heads_per_task) = (inputs.heads.width, inputs.heads.per_key_head());
    let summed_bias = inputs.bias.filter(|_| bias_gradient.is_some());
    let shared = [0, 1].map(|at| summed_bias.is_some_and(|bias| bias.shape[at] == 1));
    let division = Division { heads_per_task, shared };
    let like_keys = [inputs.keys, inputs.values, key_gradient.view(), value_gradient.view()];
    let touched = ([inputs.queries, gradient.view()], like_keys);
    for_each_head(inputs, division, touched, [5, 3, 3], |first, mut scratch, ahead| {
        let [key_len, tile_len, scores_len] = first.matrix_lens();
        let [keys, keys_transposed, values, key_sums, value_sums] = take(&mut scratch, key_len);
        let [queries, upstream, panels] = take(&mut scratch, tile_len);
        let [scores, gradients, transposed] = take(&mut scratch, scores_len);
        let keys = first.pack_keys(inputs.keys, false, keys);
        let keys_transposed = first.pack_keys(inputs.keys, true, keys_transposed);
        let values = first.pack_keys(inputs.values, true, values);
        key_sums.fill(0.0);
        value_sums.fill(0.0);

        for head in first.with_next(heads_per_task) {
            for (positions, seen) in head.tiles() {
                let [keys_transposed, values] =
                    [keys_transposed, values].map(|all| all.skip_columns(seen.start));
                let (rows, stride) = (positions.len(), padded(seen.len()));
                let to_scores = Extent { rows, columns: stride, depth: width, accumulate: false };
                head.read_queries(inputs.queries, &positions, queries);
                head.read_queries(gradient.view(), &positions, upstream);
                keys_transposed.multiply((queries, width), to_scores, (scores, stride), ahead);
                values.multiply((upstream, width), to_scores, (gradients, stride), ahead);
                let both = scores.chunks_mut(stride).zip(gradients.chunks_mut(stride));
                for (position, (scores, gradients)) in positions.clone().zip(both) {
                    // SAFETY: the heads that share a part of the bias go to one thread.
                    let for_bias = unsafe { head.bias_gradient(position, bias_gradient.as_ref()) };
                    head.query(position, seen.start).differentiate(
                        scores,
                        gradients,
                        for_bias.map(slice_mut),
                    );
                }

                let to_keys =
                    Extent { rows: seen.len(), columns: width, depth: rows, accumulate: true };
                for (left, right, sums) in
                    [(&*scores, &*upstream, &mut *value_sums), (gradients, queries, key_sums)]
                {
                    block::read(matrix(left, rows, stride).transpose(), transposed, rows);
                    let right = Panels::new(matrix(right, rows, width), width, panels);
                    let sums = &mut sums[seen.start * width..];
                    right.multiply((transposed, rows), to_keys, (sums, width), ahead);
                }
                let from_scores = Extent { columns: width, depth: seen.len(), ..to_scores };
                let keys = keys.skip_rows(seen.start);
                keys.multiply((gradients, stride), from_scores, (upstream, width), ahead);
                // SAFETY: each head goes to one thread, once.
                unsafe { head.write_queries(upstream, &positions, &gradient) };
            }
        }
        // SAFETY: the task has all the heads that share these keys.
        unsafe {
            first.write_keys(key_sums, &key_gradient);
            first.write_keys(value_sums, &value_gradient);
        }
    })
}
