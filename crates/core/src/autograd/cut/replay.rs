//! Running the code on one side of a cut, and checking that it takes the steps that were traced.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::boundary::{Boundary, Leaf};
use super::{BLOCK, Cut, Role, Step};
use crate::context::threads::is_forked;
use crate::context::{self, AnyCell, dry_run};
use crate::{Error, ErrorKind, LayerName, Result, Tensor};

/// A pass has not reached its cut in the way that was traced.
#[derive(Debug, thiserror::Error)]
#[error("the ops before that differ between the parts of a batch, or from step to step")]
pub struct CutMissed;

impl CutMissed {
    pub(super) fn error() -> Error {
        ErrorKind::Model.error(Self)
    }
}

/// Unwinds the user's code at the cut. It never reaches a user.
#[derive(Debug, thiserror::Error)]
#[error("this part of a batch has run as far as it can without the others")]
struct Stopped;

pub(super) struct Replay(Arc<AnyCell>);

#[derive(Default)]
struct Progress {
    /// The steps that are still to come, the next one last.
    steps: Vec<Step>,
    uncounted_depth: usize,
    reads: usize,
    has_missed: bool,
    /// The tensors that cross the cut, if the pass stops there.
    kept: Vec<Tensor>,
    /// What replaces those tensors, the next one last, if the pass goes on.
    leaves: Option<Vec<Leaf>>,
}

impl Cut {
    /// Runs `pass` up to the cut, and returns the tensors that cross it.
    pub fn run_before<T>(&self, pass: impl FnOnce() -> Result<T>) -> Result<Vec<Tensor>> {
        let (outcome, progress) = self.replay(None, pass);
        match outcome {
            _ if progress.has_missed => Err(CutMissed::error()),
            _ if progress.steps.is_empty() => Ok(progress.kept),
            outcome => outcome.and(Err(CutMissed::error())),
        }
    }

    /// Runs `pass` on a whole batch. Up to the cut it only works out shapes, as a dry run does.
    pub fn run_after<T>(
        &self,
        boundary: &mut Boundary,
        pass: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut leaves = boundary.take_leaves();
        leaves.reverse();
        let skipping = dry_run::Skipping::begin();
        let (outcome, progress) = self.replay(Some(leaves), pass);
        drop(skipping);
        match progress.has_missed || (outcome.is_ok() && !progress.steps.is_empty()) {
            true => Err(CutMissed::error()),
            false => outcome,
        }
    }

    fn replay<T>(&self, leaves: Option<Vec<Leaf>>, pass: impl FnOnce() -> T) -> (T, Progress) {
        let (replay, steps) = (Replay(Arc::default()), self.steps.iter().rev().cloned().collect());
        *replay.progress() =
            Progress { steps, leaves, reads: dry_run::reads(), ..Default::default() };
        let _replaying = context::replace(|state| &mut state.cut_replay, Some(replay.0.clone()));
        let outcome = pass();
        (outcome, std::mem::take(&mut *replay.progress()))
    }
}

impl Progress {
    /// The role of this step, or `None` if it is not counted.
    fn advance(&mut self, name: &'static str) -> Result<Option<Role>> {
        if self.steps.is_empty() && self.leaves.is_none() {
            return Err(ErrorKind::Bug.error(Stopped));
        }
        if self.uncounted_depth > 0 {
            return Ok(None);
        }
        let Some(step) = self.steps.last() else { return Ok(None) };
        let has_read_zeros = self.leaves.is_some() && dry_run::reads() != self.reads;
        self.has_missed |= step.name != name
            || step.layer != LayerName::current()
            || has_read_zeros
            || is_forked();
        match self.has_missed {
            true => Err(CutMissed::error()),
            false => Ok(self.steps.pop().map(|step| step.role)),
        }
    }
}

impl Replay {
    #[inline]
    pub fn current() -> Option<Self> {
        context::with(|state| state.cut_replay.clone()).map(Self)
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.0.get::<Mutex<_>>().lock()
    }

    pub fn add_result(&self, name: &'static str, mut result: Tensor) -> Result<Tensor> {
        let mut progress = self.progress();
        let Some(role) = progress.advance(name)? else { return Ok(result) };
        let crosses = role != Role::Passing;
        if (name == BLOCK && result.is_mixed()) || (crosses && !result.is_stored()) {
            progress.has_missed = true;
            return Err(CutMissed::error());
        }
        let is_at_cut = progress.steps.is_empty();
        let Some(leaves) = &mut progress.leaves else {
            progress.kept.extend(crosses.then(|| result.clone()));
            return if is_at_cut { Err(ErrorKind::Bug.error(Stopped)) } else { Ok(result) };
        };
        let leaf = leaves.pop_if(|_| crosses);
        drop(progress);
        if let Some(leaf) = leaf {
            result = dry_run::unskipped(|| leaf.in_place_of(result)).inspect_err(|error| {
                self.progress().has_missed |= error.downcast_ref::<CutMissed>().is_some();
            })?;
        }
        if is_at_cut {
            dry_run::Skipping::end();
        }
        Ok(result)
    }

    pub fn uncounted<T>(&self, work: impl FnOnce() -> T) -> T {
        self.progress().uncounted_depth += 1;
        let result = work();
        self.progress().uncounted_depth -= 1;
        result
    }

    pub fn block(&self, call: impl FnOnce(bool) -> Result<Vec<Tensor>>) -> Result<Vec<Tensor>> {
        let role = self.progress().advance(BLOCK)?;
        match role {
            Some(Role::Open) => call(true),
            None => call(dry_run::is_skipping()),
            Some(_) => {
                let outputs = self.uncounted(|| call(dry_run::is_skipping()));
                self.progress().reads = dry_run::reads();
                outputs
            }
        }
    }

    pub fn note_effect(&self) {
        let mut progress = self.progress();
        progress.has_missed |= !progress.steps.is_empty();
    }

    pub fn miss(&self) {
        self.progress().has_missed = true;
    }
}
