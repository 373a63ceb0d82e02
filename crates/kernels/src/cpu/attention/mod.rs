//! Attention. A task is one head of keys in one sequence, whose matrices stay in one thread's cache.
//!
//! Scores exist for a tile of queries at a time. A tile holds whole rows, so the backward pass
//! needs no statistics from the forward pass.

mod backward;
mod division;
mod head;
mod in_place;
mod probabilities;
mod scratch;

pub(super) use self::backward::attention_backward;
use self::division::{Division, for_each_head};
use self::head::padded;
pub(crate) use self::scratch::wanted_len as attention_scratch_len;
use self::scratch::{FORWARD, take};
use super::convert::slice_mut;
use super::pool;
use super::product::Extent;
use crate::{Attention, Result};

pub(super) fn attention(Attention { inputs, scratch, out }: Attention<'_>) -> Result<()> {
    let (heads, width) = (inputs.heads, inputs.heads.width);
    // Heads that share keys pack them once, unless that would leave threads idle.
    let is_enough = heads.sequences() * heads.key_count >= pool::threads();
    let heads_per_task = if is_enough { heads.per_key_head() } else { 1 };
    let division = Division { heads_per_task, shared: [false; 2] };
    let touched = ([inputs.queries, out.view()], [inputs.keys, inputs.values]);
    for_each_head(
        inputs,
        division,
        touched,
        (FORWARD, slice_mut(scratch)),
        |first, mut scratch, ahead| {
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
                    let (keys, values) =
                        (keys.skip_columns(seen.start), values.skip_rows(seen.start));
                    let (rows, stride) = (positions.len(), padded(seen.len()));
                    let to_scores =
                        Extent { rows, columns: stride, depth: width, accumulate: false };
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
        },
    )
}
