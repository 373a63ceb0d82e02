//! What an op knows besides its arguments, so that `forward` takes nothing but tensors.
//!
//! This module imports no other. It holds the crate's only thread-local variable, and the types
//! that every other module needs: devices, layer names, precisions and errors.

pub(crate) mod device;
pub(crate) mod dry_run;
pub(crate) mod error;
pub(crate) mod layer_name;
pub(crate) mod observer;
pub(crate) mod precision;
pub(crate) mod random;
pub(crate) mod replica;
pub(crate) mod scope;
pub(crate) mod span;
pub(crate) mod threads;
pub(crate) mod usage;

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use scope::Scope;
use threads::{Capture, RunningPass, Uses};

use crate::Result;

/// The settings of the running [`Pass`](crate::Pass), captured for a thread that `forward` starts:
/// precision, device, layer name, random streams, gradient recording and the memory plan.
///
/// ```
/// # use tealight_core::{Context, Pass, Tensor};
/// let forward = |input: &Tensor| {
///     let context = Context::current();
///     let (left, right) = std::thread::scope(|scope| {
///         let left = scope.spawn(|| context.run(|| input.relu()));
///         let right = scope.spawn(|| context.run(|| input.abs()));
///         (left.join().unwrap(), right.join().unwrap())
///     });
///     left?.add(&right?)
/// };
/// let output = Pass::inference().run(|| forward(&Tensor::new([-1.0, 2.0], [2])?))?;
/// assert_eq!(output.to_vec()?, [1.0, 4.0]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
///
/// The result does not depend on the threads' timing. These uses fail with
/// [`Error::Thread`](crate::Error::Thread):
///
/// - using a tensor of the running pass on another thread without its context;
/// - one layer's dropout, noise or running statistics on two threads;
/// - `backward` inside [`run`](Self::run).
///
/// A thread without the context may prepare data. Ops that use no parameter and no tensor of the
/// pass compute in float32 there, as they do outside any pass.
///
/// The threads count as concurrent until the capturing thread drops the last clone, or else until
/// the pass ends. So let the threads borrow the context, as above, and avoid moving it.
#[derive(Clone)]
pub struct Context {
    state: ContextState,
    _capture: Option<Arc<Capture>>,
}

impl Context {
    /// Captures this thread's context.
    pub fn current() -> Self {
        let mut state = with(|state| state.clone());
        state.profiling = state.profiling.for_another_thread();
        Self { _capture: state.pass.clone().map(Capture::new), state }
    }

    /// Runs `work` on this thread as a part of the captured pass, which must not have ended.
    pub fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut state = self.state.clone();
        match &state.pass {
            Some(pass) => state.branch = pass.new_branch()?,
            // Threads that run passes of their own must not update each other's statistics.
            None => state.pending_statistics = with(|own| own.pending_statistics.clone()),
        }
        dry_run::collect_work();
        let _outer = replace(|state| state, state);
        let result = work();
        dry_run::collect_work();
        result
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Context({})", self.state.scope.owner)
    }
}

/// One thread's context.
#[derive(Clone, Default)]
pub(crate) struct ContextState {
    pub scope: Scope,
    pass: Option<Arc<RunningPass>>,
    uses: Arc<Mutex<Uses>>,
    /// Identifies this call of [`Context::run`] inside a pass. Zero on the pass's own thread.
    pub branch: u64,
    replica: usize,
    dry_run: Option<dry_run::DryRunState>,
    profiling: span::Profiling,
    /// The optimizer whose loss scale the running backward pass applies.
    pub loss_scaler: Option<u64>,
    /// Whether an optimizer runs the backward pass, so that its step will follow.
    pub is_optimizers_backward: bool,
    /// The running statistics for which a hand-written loop has proposed new values.
    pub pending_statistics: Arc<AnyCell>,
    /// The search for the cuts of the running pass.
    pub cut_search: Option<Arc<AnyCell>>,
    /// The tables of indices that the running pass has put on its devices.
    pub tables: Option<Arc<AnyCell>>,
    /// How far a pass on one side of a cut has come.
    pub cut_replay: Option<Arc<AnyCell>>,
}

thread_local! {
    static CURRENT: RefCell<ContextState> = RefCell::default();
}

/// Gives `access` this thread's context. It must not call anything that reads the context, which
/// includes dropping a tensor.
#[inline]
pub(crate) fn with<T>(access: impl FnOnce(&mut ContextState) -> T) -> T {
    match CURRENT.try_with(|_| ()) {
        Ok(()) => CURRENT.with_borrow_mut(access),
        // A model in a user's thread-local variable may be dropped after this one.
        Err(_) => access(&mut ContextState::default()),
    }
}

/// Sets one field of this thread's context until the guard is dropped.
pub(crate) fn replace<T>(field: fn(&mut ContextState) -> &mut T, value: T) -> Restore<T> {
    let outer = with(|state| std::mem::replace(field(state), value));
    Restore { field, outer, same_thread: PhantomData }
}

#[must_use = "the field gets its earlier value back when this is dropped"]
pub(crate) struct Restore<T> {
    field: fn(&mut ContextState) -> &mut T,
    outer: T,
    same_thread: PhantomData<*const ()>,
}

impl<T> Drop for Restore<T> {
    fn drop(&mut self) {
        with(|state| std::mem::swap((self.field)(state), &mut self.outer));
    }
}

static LAST_ID: AtomicU64 = AtomicU64::new(0);

/// A number above zero, and above all earlier ones in this process.
fn new_id() -> u64 {
    LAST_ID.fetch_add(1, Ordering::Relaxed) + 1
}

fn last_id() -> u64 {
    LAST_ID.load(Ordering::Relaxed)
}

/// Holds a value whose type belongs to a higher module, which this one may not import.
#[derive(Default)]
pub(crate) struct AnyCell(OnceLock<Box<dyn Any + Send + Sync>>);

impl AnyCell {
    /// Returns the value, creating its default on the first call.
    pub fn get<T: Any + Default + Send + Sync>(&self) -> &T {
        let value = self.0.get_or_init(|| Box::new(T::default()));
        value.downcast_ref().expect("each cell is used with one type")
    }
}
