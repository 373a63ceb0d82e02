//! The backward pass of attention.
//!
//! The gradient of a key head is a sum over its query heads' tiles. Usually one thread computes all
//! of it. Where that would leave threads idle, each takes single tiles, and they add their terms in
//! turn. The order of the sum, and so its bits, are the same either way.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Condvar, Mutex};

use super::division::{Division, GRAIN, for_each_head};
use super::head::{Head, Tile, padded};
use super::scratch::{self, BACKWARD, sums_len, take};
use crate::cpu::convert::slice_mut;
use crate::cpu::parallel::elements;
use crate::cpu::pool;
use crate::cpu::prefetch::Prefetcher;
use crate::cpu::product::{self, Extent, Panels, workspace};
use crate::{AttentionBackward, Matrix, Result};

pub(in crate::cpu) fn attention_backward(mut args: AttentionBackward<'_>) -> Result<()> {
    let given = slice_mut(args.scratch.take_front(args.scratch.view().len()));
    let AttentionBackward { inputs, gradient, key_gradient, value_gradient, bias_gradient, .. } =
        &args;
    let heads = inputs.heads;
    let scores = (0..heads.sequences()).map(|sequence| heads.scores(sequence));
    let largest = scores.clone().max().unwrap_or(0) as f64;
    let total = scores.sum::<usize>().saturating_mul(heads.key_count);
    let threads = pool::threads().min(total.saturating_mul(heads.per_key_head()) / GRAIN);
    // Taking turns costs some waiting, so it has to save a third of the time.
    if bias_gradient.is_none() && largest * threads as f64 > 1.5 * total as f64 {
        return by_tiles(&args, threads, given);
    }

    let summed_bias = inputs.bias.filter(|_| bias_gradient.is_some());
    let shared = [0, 1].map(|at| summed_bias.is_some_and(|bias| bias.shape[at] == 1));
    let division = Division { heads_per_task: heads.per_key_head(), shared };
    let like_keys = [inputs.keys, inputs.values, key_gradient.view(), value_gradient.view()];
    let touched = ([inputs.queries, gradient.view()], like_keys);
    for_each_head(*inputs, division, touched, (BACKWARD, given), |first, scratch, ahead| {
        let mut task = Task::new(&args, first, scratch);
        task.sums.iter_mut().for_each(|sums| sums.fill(0.0));
        for head in first.with_next(heads.per_key_head()) {
            // SAFETY: each head goes to one thread, once, with all that share its part of the bias.
            head.tiles().for_each(|tile| unsafe { task.differentiate(&head, &tile, true, ahead) });
        }
        // SAFETY: the task has all the heads that share these keys.
        unsafe { write_sums(&args, first, &task.sums) };
    })
}

/// The sums of the key head that is being added up, and the number of the tile that is next.
struct Turn<'a> {
    number: usize,
    sums: [&'a mut [f32]; 2],
}

fn by_tiles(args: &AttentionBackward<'_>, threads: usize, mut given: &mut [f32]) -> Result<()> {
    let (inputs, heads) = (args.inputs, args.inputs.heads);
    // Each tile, with its sequence and its head. A head without queries has one that is empty.
    let mut tiles = Vec::new();
    for sequence in 0..heads.sequences() {
        let own = Vec::from_iter(Head::new(inputs, sequence, 0).tiles());
        let own = if own.is_empty() { vec![(0..0, 0..0)] } else { own };
        for head in 0..heads.count {
            tiles.extend(own.iter().map(|tile| (sequence, head, tile.clone())));
        }
    }
    let key_head = |number: usize| {
        tiles.get(number).map(|(sequence, head, _)| (*sequence, head / heads.per_key_head()))
    };
    let (next, turned, sums_len) = (AtomicUsize::new(0), Condvar::new(), sums_len(&heads));
    let claim =
        || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&number| number < tiles.len());

    let (given_sums, mut outcome) = (given.split_off_mut(..2 * sums_len), Ok(()));
    let mut sum_in = |mut sums: &mut [f32]| {
        sums.fill(0.0);
        let turn = Mutex::new(Turn { number: 0, sums: take(&mut sums, sums_len) });
        let add_in_turn = |number: usize, head: &Head<'_>, terms: &[&mut [f32]; 2]| {
            // Every earlier tile is with a thread that is running, so the wait ends.
            let mut turn = turn.lock();
            turned.wait_while(&mut turn, |turn| turn.number != number);
            let seen = elements(&tiles[number].2.1, heads.width);
            for (sums, terms) in std::iter::zip(&mut turn.sums, terms) {
                product::accumulate(&mut sums[seen.clone()], &terms[seen.clone()]);
            }
            if key_head(number + 1) != key_head(number) {
                // SAFETY: only the last tile of a key head gets here.
                unsafe { write_sums(args, head, &turn.sums) };
                turn.sums.iter_mut().for_each(|sums| sums.fill(0.0));
            }
            turn.number += 1;
            turned.notify_all();
        };
        let run = |scratch: &mut [f32]| {
            let mut claimed = claim();
            while let Some(first) = claimed {
                let (sequence, head, _) = tiles[first];
                let mut task = Task::new(args, &Head::new(inputs, sequence, head), scratch);
                while let Some(number) = claimed.filter(|&next| key_head(next) == key_head(first)) {
                    let (_, head, tile) = &tiles[number];
                    let head = Head::new(inputs, sequence, *head);
                    if !tile.0.is_empty() {
                        // SAFETY: each tile goes to one thread, once, and the bias has no gradient.
                        unsafe { task.differentiate(&head, tile, false, &mut []) };
                    }
                    add_in_turn(number, &head, &task.sums);
                    claimed = claim();
                }
            }
        };
        outcome = scratch::broadcast(threads.min(tiles.len()), (&heads, BACKWARD), given, run);
    };
    match given_sums {
        Some(sums) => sum_in(sums),
        None => workspace::with(2 * sums_len, sum_in)?,
    }
    outcome
}

/// # Safety
/// No other thread may touch the gradients of this head's keys and values.
unsafe fn write_sums(args: &AttentionBackward<'_>, head: &Head<'_>, sums: &[&mut [f32]; 2]) {
    // SAFETY: the caller vouches for the head.
    unsafe {
        head.write_keys(sums[0], &args.key_gradient);
        head.write_keys(sums[1], &args.value_gradient);
    }
}

/// One thread's work on one key head.
struct Task<'a> {
    args: &'a AttentionBackward<'a>,
    keys: Panels<'a>,
    keys_transposed: Panels<'a>,
    values_transposed: Panels<'a>,
    /// The gradients of the keys and of the values.
    sums: [&'a mut [f32]; 2],
    like_queries: [&'a mut [f32]; 3],
    like_scores: [&'a mut [f32]; 3],
}

impl<'a> Task<'a> {
    fn new(args: &'a AttentionBackward<'a>, head: &Head<'_>, mut scratch: &'a mut [f32]) -> Self {
        let [key_len, tile_len, scores_len] = head.matrix_lens();
        let [keys, keys_transposed, values] = take(&mut scratch, key_len);
        Self {
            args,
            keys: head.pack_keys(args.inputs.keys, false, keys),
            keys_transposed: head.pack_keys(args.inputs.keys, true, keys_transposed),
            values_transposed: head.pack_keys(args.inputs.values, true, values),
            sums: take(&mut scratch, key_len),
            like_queries: take(&mut scratch, tile_len),
            like_scores: take(&mut scratch, scores_len),
        }
    }

    /// Writes the gradient of a tile's queries, and puts its terms in the sums of the keys it sees.
    ///
    /// # Safety
    /// No other thread may touch the tile's part of the queries' gradient, or of the bias's.
    unsafe fn differentiate(
        &mut self,
        head: &Head<'_>,
        (positions, seen): &Tile,
        accumulate: bool,
        ahead: &mut [Prefetcher],
    ) {
        let AttentionBackward { inputs, gradient, bias_gradient, .. } = self.args;
        let [queries, upstream, panels] = &mut self.like_queries;
        let [scores, gradients, transposed] = &mut self.like_scores;
        let [keys_transposed, values] =
            [self.keys_transposed, self.values_transposed].map(|all| all.skip_columns(seen.start));
        let (rows, stride, width) = (positions.len(), padded(seen.len()), inputs.heads.width);
        let to_scores = Extent { rows, columns: stride, depth: width, accumulate: false };
        head.read_queries(inputs.queries, positions, queries);
        head.read_queries(gradient.view(), positions, upstream);
        keys_transposed.multiply((queries, width), to_scores, (scores, stride), ahead);
        values.multiply((upstream, width), to_scores, (gradients, stride), ahead);
        let both = scores.chunks_mut(stride).zip(gradients.chunks_mut(stride));
        for (position, (scores, gradients)) in positions.clone().zip(both) {
            // SAFETY: the caller vouches for the bias.
            let for_bias = unsafe { head.bias_gradient(position, bias_gradient.as_ref()) };
            let query = head.query(position, seen.start);
            query.differentiate(scores, gradients, for_bias.map(slice_mut));
        }

        let to_keys = Extent { rows: seen.len(), columns: width, depth: rows, accumulate };
        let [key_sums, value_sums] = &mut self.sums;
        for (left, right, sums) in
            [(&**scores, &**upstream, value_sums), (&**gradients, &**queries, key_sums)]
        {
            let right = Panels::new(matrix(right, rows, width), width, panels);
            right.read_left(matrix(left, rows, stride).transpose(), transposed);
            let sums = &mut sums[seen.start * width..];
            right.multiply((transposed, rows), to_keys, (sums, width), ahead);
        }
        let from_scores = Extent { columns: width, depth: seen.len(), ..to_scores };
        let keys = self.keys.skip_rows(seen.start);
        keys.multiply((gradients, stride), from_scores, (upstream, width), ahead);
        // SAFETY: the caller vouches for the tile.
        unsafe { head.write_queries(upstream, positions, gradient) };
    }
}

fn matrix(values: &[f32], rows: usize, columns: usize) -> Matrix<'_> {
    Matrix::new(values[..rows * columns].into(), rows, columns)
}
