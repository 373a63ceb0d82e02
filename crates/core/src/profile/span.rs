//! Timing one op on one thread.

use std::{
    cell::RefCell,
    marker::PhantomData,
    time::{Duration, Instant},
};

use super::{Phase, RECORDERS, is_on, recorder::Call};
use crate::{Device, LayerName, Pass, context::dry_run, context::scope::Scope};

thread_local! {
    /// The running ops, the innermost last.
    static OPEN: RefCell<Vec<Open>> = const { RefCell::new(Vec::new()) };
    /// The cards that this thread has given work since it last waited.
    static BUSY_CARDS: RefCell<Vec<Device>> = const { RefCell::new(Vec::new()) };
}

struct Open {
    call: Call,
    is_commit: bool,
    /// The time of the ops that ran inside it.
    inner: Duration,
    grown_bytes: isize,
}

/// Charges the time until it is dropped to an op of the running layer, less that of inner spans.
#[must_use = "the span ends when this is dropped"]
pub struct Span(PhantomData<*const ()>);

impl Span {
    pub(crate) const OPTIMIZER: &str = "optimizer";

    /// Whether a profiler is recording this thread's work.
    #[inline]
    pub(crate) fn is_wanted() -> bool {
        is_on() && !dry_run::is_running()
    }

    /// An op's forward pass. One that runs again inside the backward pass counts as part of that.
    #[inline]
    pub(crate) fn forward(op: &'static str) -> Option<Self> {
        Self::open(op, None, false)
    }

    /// Work in a phase of a step. `None` unless a profiler wants it.
    #[inline]
    pub fn of(phase: Phase, op: &'static str) -> Option<Self> {
        Self::open(op, Some(phase), false)
    }

    /// The change of the weights, with which a step ends.
    pub(crate) fn commit() -> Option<Self> {
        Self::open(Self::OPTIMIZER, Some(Phase::Update), true)
    }

    #[inline]
    fn open(op: &'static str, phase: Option<Phase>, is_commit: bool) -> Option<Self> {
        Self::is_wanted().then(|| Self::begin(op, phase, is_commit))
    }

    #[cold]
    fn begin(op: &'static str, phase: Option<Phase>, is_commit: bool) -> Self {
        wait_for_cards();
        let learns = Pass::is_training() || Scope::current().records;
        OPEN.with_borrow_mut(|open| {
            let outer = open.last().map(|outer| outer.call.label.2);
            let phase =
                phase.or(outer).unwrap_or(if learns { Phase::Forward } else { Phase::Inference });
            let call = Call::new((LayerName::current(), op, phase), Instant::now());
            open.push(Open { call, is_commit, inner: Duration::ZERO, grown_bytes: 0 });
        });
        Self(PhantomData)
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let waited = wait_for_cards();
        OPEN.with_borrow_mut(|open| {
            let Some(Open { mut call, is_commit, inner, grown_bytes }) = open.pop() else { return };
            call.whole = call.start.elapsed();
            call.own = call.whole.saturating_sub(inner);
            call.kept_bytes = grown_bytes.max(0) as usize;
            if let Some(outer) = open.last_mut() {
                outer.inner += call.whole;
            }
            for recorder in RECORDERS.lock().iter_mut().filter(|one| one.sight.covers_this_thread())
            {
                recorder.waits_for_cards |= waited;
                recorder.add(&call, is_commit);
            }
        });
    }
}

/// Reports that this thread is about to give a device work.
#[inline]
pub(crate) fn note_use(device: Device) {
    if Span::is_wanted() && !device.is_cpu() {
        let _ = BUSY_CARDS.try_with(|cards| {
            if !cards.borrow().contains(&device) {
                cards.borrow_mut().push(device);
            }
        });
    }
}

pub(super) fn note_growth(bytes: isize) {
    // A tensor in a thread-local variable may outlive this one.
    let _ = OPEN.try_with(|open| {
        for open in open.borrow_mut().iter_mut() {
            open.grown_bytes += bytes;
            open.call.peak_bytes = open.call.peak_bytes.max(open.grown_bytes.max(0) as usize);
        }
    });
}

/// Leaves other threads' cards alone, so that those go on. Returns whether there was any to wait for.
fn wait_for_cards() -> bool {
    let cards = BUSY_CARDS.take();
    for backend in cards.iter().filter_map(|card| card.opened_backend()) {
        // A download of nothing only waits. A card that fails here fails its next call too.
        let _ = backend.download(&mut []);
    }
    !cards.is_empty()
}
