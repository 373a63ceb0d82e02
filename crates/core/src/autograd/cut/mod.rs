//! Splitting a batch whose examples mix, at the last point where they have not mixed yet (GradCache).
//!
//! The *steps* of a pass are the results of its ops, and its calls of blocks. A block that ends
//! before the cut is one step and then one for each output, so it may be recomputed, run in groups
//! or loop over its examples. [`search`] finds the cuts in a dry run, [`replay`] runs the code on
//! either side of one, and [`Boundary`] carries values and gradients across.

mod boundary;
mod replay;
mod search;

pub use boundary::Boundary;
pub use replay::CutMissed;
use replay::Replay;
use search::Trace;

use crate::autograd::recompute::{remove_heads, restore_heads};
use crate::context::{self, dry_run};
use crate::{LayerName, Result, Tensor};

const BLOCK: &str = "block";

/// A point in a pass at which every tensor that is still needed belongs to single examples, or to none.
#[derive(Clone, Debug)]
pub struct Cut {
    /// All steps before the cut.
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
struct Step {
    name: &'static str,
    layer: LayerName,
    role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    /// Nothing after the cut uses it.
    Passing,
    /// A block with the cut inside it.
    Open,
    /// A tensor that is used after the cut, and holds one example after another.
    PerExample,
    /// A tensor that is used after the cut, and depends on no example.
    Shared,
}

/// Whether the running code counts steps.
#[inline]
pub(crate) fn is_counting() -> bool {
    context::with(|state| state.cut_search.is_some() || state.cut_replay.is_some())
}

/// Counts the results of one op. At the cut this fails, unless the rest of the pass is to run.
pub(crate) fn count_results(name: &'static str, results: Vec<Tensor>) -> Result<Vec<Tensor>> {
    if !is_counting() {
        return Ok(results);
    }
    let count = results.len();
    let step = |(index, result)| match (Trace::current(), Replay::current()) {
        (Some(trace), _) => Ok(trace.add_result(name, result, index + 1 == count)),
        (_, Some(replay)) => replay.add_result(name, result),
        (None, None) => Ok(result),
    };
    results.into_iter().enumerate().map(step).collect()
}

/// Runs `work` without counting steps, because it is a part of one op.
pub(crate) fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    match (Trace::current(), Replay::current()) {
        (Some(trace), _) => trace.uncounted(work),
        (_, Some(replay)) => replay.uncounted(work),
        (None, None) => work(),
    }
}

/// Runs `work` as one step, because the ops in it depend on the precision or the plan.
pub fn as_one_step(name: &'static str, work: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    uncounted(work)?.counted_as(name)
}

/// Calls a block. `call` is told whether to leave out recomputation and groups.
pub fn count_block(call: impl FnOnce(bool) -> Result<Vec<Tensor>>) -> Result<Vec<Tensor>> {
    let outputs = match (Trace::current(), Replay::current()) {
        (Some(trace), _) => trace.block(|| call(true))?,
        (_, Some(replay)) => replay.block(call)?,
        (None, None) => return call(false),
    };
    let (outputs, heads) = remove_heads(outputs);
    restore_heads(count_results(BLOCK, outputs)?, heads)
}

/// Notes something that must happen once for a batch, and so after the cut.
pub(crate) fn note_effect() {
    Trace::current().inspect(|trace| trace.note_effect());
    Replay::current().inspect(|replay| replay.note_effect());
}

/// Notes that a pass takes or clears gradients itself. None of those would cross a cut.
pub(crate) fn note_own_gradients() {
    Trace::current().inspect(|trace| trace.rule_out_cuts());
    Replay::current().inspect(|replay| replay.miss());
}

/// The place of a new tensor in the running search, if there is one.
#[inline]
pub(crate) fn new_mark() -> Option<usize> {
    Trace::current().map(|trace| trace.add_uncounted())
}

impl Tensor {
    /// This tensor as the result of an op that leaves nothing on the tape. One that had nothing to do
    /// is a step too, so that the steps do not depend on precision, placement or the examples.
    pub(crate) fn counted_as(&self, name: &'static str) -> Result<Self> {
        if !is_counting() {
            return Ok(self.clone());
        }
        let mut result = count_results(name, vec![self.clone()])?.remove(0);
        // The host's values are real on both sides of a cut.
        result.mark = result.mark.filter(|_| self.mark.is_some());
        Ok(result)
    }

    /// Notes that the user's code gets these values. Computed ids are on the host in a dry run too,
    /// but may be made from its zeros.
    pub(crate) fn note_given_to_user(&self) {
        if self.mark.is_some() {
            dry_run::note_read();
        }
    }

    #[inline]
    pub(crate) fn note_use(&self) {
        if self.mark.is_some() {
            Trace::current().inspect(|trace| trace.note_use(self));
        }
    }
}
