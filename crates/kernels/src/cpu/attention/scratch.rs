//! Each thread's scratch space. It grows with the keys, so beyond a small size it comes from the
//! caller, whose budget counts it.

use std::iter::zip;

use parking_lot::Mutex;

use super::head::{TILE, matrix_lens};
use crate::cpu::pool;
use crate::cpu::product::workspace;
use crate::{Heads, Result};

/// The key, query and score matrices that a thread needs in each pass.
pub(super) const FORWARD: [usize; 3] = [2, 1, 1];
pub(super) const BACKWARD: [usize; 3] = [5, 3, 3];
/// The most floats that are taken from a thread's own workspace, which a budget's margin covers.
const MAX_WORKSPACE: usize = 352 * 1024;

/// The floats that the caller should give.
pub(crate) fn wanted_len(heads: &Heads<'_>, is_backward: bool) -> usize {
    let each = len(heads, if is_backward { BACKWARD } else { FORWARD });
    if each <= MAX_WORKSPACE {
        return 0;
    }
    let tiles = (0..heads.sequences()).map(|sequence| heads.rows(sequence)[0].len().div_ceil(TILE));
    let threads = pool::threads().min(tiles.sum::<usize>().saturating_mul(heads.count));
    let sums = if is_backward { 2 * sums_len(heads) } else { 0 };
    each.saturating_mul(threads.max(1)).saturating_add(sums)
}

/// The floats in the gradient of one head's keys, or of its values, in any sequence.
pub(super) fn sums_len(heads: &Heads<'_>) -> usize {
    let keys = (0..heads.sequences()).map(|sequence| heads.rows(sequence)[1].len());
    keys.max().unwrap_or(0).saturating_mul(heads.width)
}

fn len(heads: &Heads<'_>, matrices: [usize; 3]) -> usize {
    let for_sequence = |sequence: usize| {
        zip(matrices, matrix_lens(heads, sequence)).map(|(count, len)| count * len).sum()
    };
    (0..heads.sequences()).map(for_sequence).max().unwrap_or(0)
}

/// Runs `work` on up to `threads` threads, each with room for these matrices. If `given` has no
/// room for any, they use their workspaces.
pub(super) fn broadcast(
    threads: usize,
    (heads, matrices): (&Heads<'_>, [usize; 3]),
    given: &mut [f32],
    work: impl Fn(&mut [f32]) + Sync,
) -> Result<()> {
    let len = len(heads, matrices);
    let parts = given.chunks_exact_mut(len.max(1));
    let threads = if parts.len() == 0 { threads } else { threads.min(parts.len()) };
    let (parts, outcome) = (Mutex::new(parts), Mutex::new(Ok(())));
    pool::broadcast(threads, &|_| {
        let part = parts.lock().next();
        match part {
            Some(part) => work(part),
            None => {
                workspace::with(len, &work).unwrap_or_else(|error| *outcome.lock() = Err(error))
            }
        }
    });
    outcome.into_inner()
}

/// Splits `COUNT` pieces of `len` off the front of the scratch space.
pub(super) fn take<'a, const COUNT: usize>(
    scratch: &mut &'a mut [f32],
    len: usize,
) -> [&'a mut [f32]; COUNT] {
    std::array::from_fn(|_| {
        scratch.split_off_mut(..len).expect("the scratch space was sized for the head")
    })
}
