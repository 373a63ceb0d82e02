//! Cuts a recorded time loop into pieces that recur, whatever the lengths of its sequences.
//!
//! A loop is pairs of calls: a product, which has the same operands at each step, and a cell kernel,
//! whose rows and addresses change. Those go into a table on the card, which makes the pairs equal.
//! A run of equal pairs is then cut into powers of two, so a few graphs serve every length.

use super::Gpu;
use super::launch::Pointer;
use super::recording::Call;
use super::recurrent::Arguments;
use crate::{Result, STEP_TABLE_LEN, ViewMut};

/// A piece of `n` pairs has the table's entries from `n` to `2n`.
const MAX_PAIRS: usize = 64;
const WORDS: usize = size_of::<Arguments>() / size_of::<u32>();
const _: () = assert!(2 * MAX_PAIRS * WORDS == STEP_TABLE_LEN);

/// Queues the calls. `table` has been checked.
pub(super) fn run(gpu: &Gpu, mut calls: &[Call], mut table: Option<ViewMut<'_>>) -> Result<()> {
    while !calls.is_empty() {
        // As many pieces as one upload serves: each has fewer pairs than the one before.
        let (mut pieces, mut entries, mut limit) = (Vec::new(), Vec::new(), usize::MAX);
        while let Some(pairs) = next_pairs(calls, table.is_some()).filter(|&pairs| pairs < limit) {
            let mut piece = calls.split_off(..(2 * pairs).max(1)).unwrap_or_default().to_vec();
            if let Some(table) = table.as_ref().filter(|_| has_one_step_in_each_pair(&piece)) {
                entries.resize(entries.len().max(2 * pairs), Arguments::default());
                move_arguments(&mut piece, &mut entries, table.view().address());
            }
            pieces.push(piece);
            limit = pairs;
        }
        if let Some(table) = table.as_mut().filter(|_| !entries.is_empty()) {
            let words: &[u32] = bytemuck::cast_slice(entries.as_flattened());
            gpu.staging.lock().upload(words.into(), table.reborrow().slice(0..words.len()))?;
        }
        pieces.into_iter().try_for_each(|piece| gpu.graphs.lock().run(gpu, piece))?;
    }
    Ok(())
}

/// The pairs of the piece that `calls` start with: zero for a last call, and `None` after it.
fn next_pairs(calls: &[Call], has_table: bool) -> Option<usize> {
    let general = |call: Call| match call {
        Call::Step(step) if has_table => Call::Step(step.reading(Pointer::default())),
        other => other,
    };
    let (pairs, _) = calls.as_chunks::<2>();
    let is_like_first = |pair: &&[Call; 2]| pair.map(general) == pairs[0].map(general);
    let equal = pairs.iter().take(MAX_PAIRS).take_while(is_like_first).count();
    (!calls.is_empty()).then(|| equal.checked_ilog2().map_or(0, |power| 1 << power))
}

fn has_one_step_in_each_pair(piece: &[Call]) -> bool {
    matches!(piece, [Call::Step(_), Call::Product(_), ..] | [Call::Product(_), Call::Step(_), ..])
}

/// Moves each step's arguments to `entries`, which will be copied to `address`.
fn move_arguments(piece: &mut [Call], entries: &mut [Arguments], address: usize) {
    let pairs = piece.len() / 2;
    for (at, call) in piece.iter_mut().enumerate() {
        let (Call::Step(step), entry) = (call, pairs + at / 2) else { continue };
        entries[entry] = step.arguments;
        *step = step.reading(Pointer((address + entry * size_of::<Arguments>()) as u64));
    }
}
