//! The rules that keep a pass exact and repeatable when its `forward` starts threads.
//!
//! A pass is *forked* while a captured [`Context`](super::Context) may be in use. Each call of
//! `Context::run` is then a *branch*, and so is the pass's own thread. The branches of one fork run
//! in an unknown order, so nothing may depend on it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use super::random::Key;
use super::scope::Mode;
use super::{ContextState, Restore, last_id, new_id, replace, with};
use crate::{Error, Result};

/// An outermost pass. Passes inside it, such as a teacher model's, share it.
pub(crate) struct RunningPass {
    id: u64,
    /// Whether a pass on another thread computes just what a pass inside this one would. Such
    /// passes may share tensors, as the threads of a server share a cache.
    is_plain_inference: bool,
    has_ended: AtomicBool,
    /// The id of the latest fork, and the number of captured contexts that keep it open.
    fork: Mutex<(u64, usize)>,
}

impl RunningPass {
    /// Runs `forward` as a part of this thread's pass, or as a new one.
    pub(super) fn run<T>(forward: impl FnOnce() -> T) -> T {
        struct End(Arc<RunningPass>, #[expect(dead_code)] Restore<Option<Arc<RunningPass>>>);
        impl Drop for End {
            fn drop(&mut self) {
                self.0.has_ended.store(true, Ordering::Release);
            }
        }
        let _end = with(|state| state.pass.is_none()).then(|| {
            let (has_ended, fork) = Default::default();
            let is_plain_inference = with(|ContextState { scope, dry_run, replica, .. }| {
                let has_no_trainer = !scope.is_run_by_trainer && dry_run.is_none() && *replica == 0;
                let is_whole = scope.examples.is_none() && scope.tracer.is_none();
                matches!(scope.mode, Mode::Inference) && has_no_trainer && is_whole
            });
            let pass = Arc::new(Self { id: new_id(), is_plain_inference, has_ended, fork });
            let tables = replace(|state| &mut state.tables, Some(Arc::default()));
            (End(pass.clone(), replace(|state| &mut state.pass, Some(pass))), tables)
        });
        forward()
    }

    pub(super) fn new_branch(&self) -> Result<u64> {
        let problem =
            "the pass of this `Context` has ended. Join a thread before `forward` returns";
        if self.has_ended() { Err(Error::thread(problem)) } else { Ok(new_id()) }
    }

    fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Acquire)
    }
}

/// Keeps a pass forked.
pub(super) struct Capture(Arc<RunningPass>, ThreadId);

impl Capture {
    pub fn new(pass: Arc<RunningPass>) -> Arc<Self> {
        let (id, captures) = &mut *pass.fork.lock();
        (*id, *captures) = (if *captures == 0 { new_id() } else { *id }, *captures + 1);
        Arc::new(Self(pass.clone(), thread::current().id()))
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        // A drop on another thread comes at no fixed point of the pass, so the fork stays open.
        if thread::current().id() == self.1 {
            self.0.fork.lock().1 -= 1;
        }
    }
}

/// One of the threads of a fork.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Branch {
    pub fork: u64,
    id: u64,
}

impl Branch {
    /// `None` unless the running pass is forked.
    pub fn current() -> Option<Self> {
        with(|state| Self::of(state))
    }

    fn of(state: &ContextState) -> Option<Self> {
        let (fork, captures) = *state.pass.as_ref()?.fork.lock();
        (captures > 0).then_some(Self { fork, id: state.branch })
    }
}

/// Whether other threads may be working on the running pass.
pub(crate) fn is_forked() -> bool {
    Branch::current().is_some()
}

/// Whether this thread neither runs a pass nor is one of a trainer's further workers.
pub(crate) fn is_outside_any_pass() -> bool {
    with(|state| state.pass.is_none() && state.replica == 0)
}

/// The use count and the last branch of each resource whose order of use matters, such as a layer's
/// random stream.
pub(super) type Uses = HashMap<Key, (u64, Option<Branch>)>;

/// Counts `more` uses of a resource, and returns the total. Refuses two branches of one fork.
pub(crate) fn count_use(resource: Key, more: u64) -> Result<u64> {
    let count = with(|state| {
        let (branch, mut uses) = (Branch::of(state), state.uses.lock());
        let (count, last) = uses.entry(resource).or_default();
        if last.zip(branch).is_some_and(|(last, own)| last.fork == own.fork && last != own) {
            return None;
        }
        (*count, *last) = (*count + more, branch);
        Some(*count)
    });
    count.ok_or_else(|| {
        Error::thread(
            "two threads use this layer's dropout, noise or running statistics, so the result \
             would depend on which is faster. Give each thread a layer of its own. If they do run \
             one after the other, capture a `Context` for each, and drop it after the join",
        )
    })
}

/// Where a tensor was made, which decides the threads that may use it.
#[derive(Clone)]
pub(crate) enum Creator {
    Pass(Arc<RunningPass>),
    /// Outside any pass. Holds [`last_id`] at the time when a layer or a parameter last contributed
    /// to the values, or zero for plain data.
    NoPass(u64),
}

impl Creator {
    pub fn current() -> Self {
        with(|state| match &state.pass {
            Some(pass) => Self::Pass(pass.clone()),
            None if state.scope.owner.is_layer() => Self::NoPass(last_id()),
            None => Self::NoPass(0),
        })
    }

    /// Adds an operand of the op that computes this tensor.
    pub fn include(&mut self, input: &Self, is_parameter: bool) {
        if let (Self::NoPass(own), Self::NoPass(input)) = (self, input) {
            *own = (*own).max(if is_parameter { last_id() } else { *input });
        }
    }

    /// Refuses a tensor that has passed between a running pass and a thread outside that pass.
    pub fn expect_usable(&self) -> Result<()> {
        let running = || with(|state| state.pass.as_ref().map(|pass| pass.id));
        let is_usable = match self {
            Self::NoPass(0) => true,
            // A tensor from after the start of this thread's pass can only be another thread's.
            Self::NoPass(then) => running().is_none_or(|id| id > *then),
            Self::Pass(pass) => {
                running().is_some_and(|id| id == pass.id || pass.is_plain_inference)
                    || pass.has_ended()
            }
        };
        is_usable.then_some(()).ok_or_else(|| {
            Error::thread(
                "a tensor has crossed between a running pass and a thread that is not a part of it, \
                 which would compute in another precision and outside the memory plan. Call \
                 `let context = Context::current()` before starting the thread, and do the thread's \
                 work in `context.run(|| ..)`",
            )
        })
    }
}
