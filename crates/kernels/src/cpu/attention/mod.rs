//! Attention. A task is one head of one sequence, whose matrices stay in one thread's cache.
//!
//! Scores exist for a tile of queries at a time. A tile holds whole rows, so the backward pass
//! needs no statistics from the forward pass.

mod head;
mod probabilities;

use std::{
    cmp::Reverse,
    sync::atomic::{AtomicUsize, Ordering},
};

use parking_lot::Mutex;

use self::head::Head;
use super::{
    pool,
    product::{product_within, workspace},
};
use crate::{Attended, Attention, AttentionBackward, Matrix, Product, Result};

/// The fewest scores that are worth handing to another thread.
const GRAIN: usize = 4 * 1024;

/// Runs `work` on each head, with room for so many matrices like its keys, queries and scores.
fn for_each_head(
    inputs: Attended<'_>,
    matrices: [usize; 3],
    work: impl Fn(&Head<'_>, &mut [f32]) -> Result<()> + Sync,
) -> Result<()> {
    let heads = inputs.heads;
    let scores = |sequence: usize| heads.rows(sequence).iter().map(|rows| rows.len()).product();
    // Longest first, so that the threads finish together.
    let mut order = Vec::from_iter(0..heads.sequences());
    order.sort_by_key(|&sequence| Reverse::<usize>(scores(sequence)));
    let room_for = |&sequence: &usize| {
        let lens = Head::new(inputs, sequence, 0).matrix_lens();
        std::iter::zip(matrices, lens).map(|(count, len)| count * len).sum()
    };
    let room_len = order.iter().map(room_for).max().unwrap_or(0);
    let cost = order.iter().copied().map(scores).sum::<usize>().saturating_mul(heads.count);
    let (tasks, next) = (order.len() * heads.count, AtomicUsize::new(0));

    let outcome = Mutex::new(Ok(()));
    let fail = |error| *outcome.lock() = Err(error);
    pool::share(pool::threads().min(tasks).min(cost / GRAIN), &|_| {
        let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&task| task < tasks);
        let run = |room: &mut [f32]| {
            let head = |task| Head::new(inputs, order[task / heads.count], task % heads.count);
            let done = std::iter::from_fn(claim).try_for_each(|task| work(&head(task), room));
            done.unwrap_or_else(fail);
        };
        workspace::with(room_len, run).unwrap_or_else(fail);
    });
    outcome.into_inner()
}

/// Takes `COUNT` pieces of `len` off the front of the room.
fn take<'a, const COUNT: usize>(room: &mut &'a mut [f32], len: usize) -> [&'a mut [f32]; COUNT] {
    std::array::from_fn(|_| room.split_off_mut(..len).expect("the room was sized for the head"))
}

fn matrix(values: &[f32], rows: usize, columns: usize) -> Matrix<'_> {
    Matrix::new(values[..rows * columns].into(), rows, columns)
}

fn multiply(left: Matrix<'_>, right: Matrix<'_>, out: &mut [f32], accumulate: bool) -> Result<()> {
    let out = &mut out[..left.rows * right.columns];
    product_within(1, Product { accumulate, ..Product::new(left, right, out.into()) })
}

pub(super) fn attention(Attention { inputs, out, .. }: Attention<'_>) -> Result<()> {
    let width = inputs.heads.width;
    for_each_head(inputs, [2, 1, 1], |head, mut room| {
        let [key_len, tile_len, scores_len] = head.matrix_lens();
        let [keys, values] = take(&mut room, key_len);
        let ([tile], [scores]) = (take(&mut room, tile_len), take(&mut room, scores_len));
        let keys = head.read_keys_transposed(inputs.keys, keys);
        head.read_keys(inputs.values, values);

        for (positions, seen) in head.tiles() {
            let rows = positions.len();
            head.read_queries(inputs.queries, &positions, tile);
            multiply(matrix(tile, rows, width), Matrix { columns: seen, ..keys }, scores, false)?;
            for (position, scores) in positions.clone().zip(scores.chunks_mut(seen)) {
                head.query(position).turn_into_weights(scores);
            }
            multiply(matrix(scores, rows, seen), matrix(values, seen, width), tile, false)?;
            // SAFETY: each head goes to one thread, once.
            unsafe { head.write_queries(tile, &positions, &out) };
        }
        Ok(())
    })
}

pub(super) fn attention_backward(args: AttentionBackward<'_>) -> Result<()> {
    let AttentionBackward { inputs, gradient, key_gradient, value_gradient, .. } = args;
    let width = inputs.heads.width;
    for_each_head(inputs, [5, 2, 2], |head, mut room| {
        let [key_len, tile_len, scores_len] = head.matrix_lens();
        let [keys, keys_transposed, values, key_sums, value_sums] = take(&mut room, key_len);
        let [queries, outer] = take(&mut room, tile_len);
        let [scores, slopes] = take(&mut room, scores_len);
        head.read_keys(inputs.keys, keys);
        let keys_transposed = head.read_keys_transposed(inputs.keys, keys_transposed);
        let values = head.read_keys_transposed(inputs.values, values);
        key_sums.fill(0.0);
        value_sums.fill(0.0);

        for (positions, seen) in head.tiles() {
            let rows = positions.len();
            head.read_queries(inputs.queries, &positions, queries);
            head.read_queries(gradient.view(), &positions, outer);
            let (queries, incoming) = (matrix(queries, rows, width), matrix(outer, rows, width));
            multiply(queries, Matrix { columns: seen, ..keys_transposed }, scores, false)?;
            multiply(incoming, Matrix { columns: seen, ..values }, slopes, false)?;
            let both = scores.chunks_mut(seen).zip(slopes.chunks_mut(seen));
            for (position, (scores, slopes)) in positions.clone().zip(both) {
                head.query(position).differentiate(scores, slopes);
            }
            let (weights, slopes) = (matrix(scores, rows, seen), matrix(slopes, rows, seen));
            multiply(weights.transpose(), incoming, value_sums, true)?;
            multiply(slopes.transpose(), queries, key_sums, true)?;
            multiply(slopes, matrix(keys, seen, width), outer, false)?;
            // SAFETY: each head goes to one thread, once.
            unsafe { head.write_queries(outer, &positions, &gradient) };
        }
        // SAFETY: as above.
        unsafe {
            head.write_keys(key_sums, &key_gradient);
            head.write_keys(value_sums, &value_gradient);
        }
        Ok(())
    })
}
