//! Measuring the time and memory of one op, for an [`Observer`](super::observer::Observer).

use std::fmt;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

use tealight_kernels::Backend;

use super::observer::{is_observed, note_op};
use super::{dry_run, with};
use crate::LayerName;

/// A part of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Phase {
    /// The forward pass of training.
    Forward,
    /// The backward pass, with the forward passes that it recomputes.
    Backward,
    /// From the finished gradients to the new weights.
    Update,
    /// A forward pass of validation or prediction.
    Inference,
}

impl fmt::Display for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One call of an op.
pub struct OpRecord {
    /// The innermost running layer, the op's name and the phase.
    pub label: (LayerName, &'static str, Phase),
    /// When the op began.
    pub start: Instant,
    /// The time including nested ops.
    pub whole_time: Duration,
    /// The time excluding nested ops.
    pub own_time: Duration,
    /// The peak growth of its thread's allocations during the op.
    pub peak_bytes: usize,
    /// The bytes that the op left allocated.
    pub kept_bytes: usize,
    /// Whether the op is the update of the weights, which ends a step.
    pub ends_step: bool,
    /// Whether measuring it meant waiting for a GPU.
    pub waited_for_card: bool,
}

/// The part of the context that spans use.
#[derive(Clone, Default)]
pub(super) struct Profiling {
    /// The observation that is limited to this context.
    pub observation: Option<u64>,
    innermost: Totals,
    /// The cards that this thread has given work since it last waited.
    busy_cards: Vec<&'static Backend>,
}

impl Profiling {
    pub fn for_another_thread(&self) -> Self {
        let innermost = Totals { phase: self.innermost.phase, ..Totals::default() };
        Self { observation: self.observation, innermost, busy_cards: Vec::new() }
    }
}

/// What has happened inside an open span so far.
#[derive(Clone, Copy, Default)]
struct Totals {
    phase: Option<Phase>,
    inner_time: Duration,
    grown_bytes: isize,
    peak_bytes: isize,
}

impl Totals {
    fn grow(&mut self, peak_bytes: isize, grown_bytes: isize) {
        self.peak_bytes = self.peak_bytes.max(self.grown_bytes + peak_bytes);
        self.grown_bytes += grown_bytes;
    }
}

/// Measures an op of the running layer until it is dropped.
#[must_use = "the span ends when this is dropped"]
pub struct Span {
    label: (LayerName, &'static str, Phase),
    start: Instant,
    ends_step: bool,
    outer: Totals,
    same_thread: PhantomData<*const ()>,
}

impl Span {
    pub(crate) const OPTIMIZER: &str = "optimizer";

    /// Whether a profiler is recording this thread's work.
    #[inline]
    pub(crate) fn is_enabled() -> bool {
        is_observed() && !dry_run::is_running()
    }

    /// An op's forward pass. A recomputed op counts as a part of the backward pass.
    #[inline]
    pub(crate) fn forward(op: &'static str) -> Option<Self> {
        Self::is_enabled().then(|| Self::begin(op, None, false))
    }

    /// Work in a phase of a step. `None` unless a profiler is running.
    #[inline]
    pub fn of(phase: Phase, op: &'static str) -> Option<Self> {
        Self::is_enabled().then(|| Self::begin(op, Some(phase), false))
    }

    /// The update of the weights, which ends a step.
    pub(crate) fn commit() -> Option<Self> {
        Self::is_enabled().then(|| Self::begin(Self::OPTIMIZER, Some(Phase::Update), true))
    }

    #[cold]
    fn begin(op: &'static str, phase: Option<Phase>, ends_step: bool) -> Self {
        wait_for_cards();
        with(|state| {
            let (scope, outer) = (&state.scope, state.profiling.innermost);
            let is_training = scope.batch().is_some() || scope.records;
            let of_pass = if is_training { Phase::Forward } else { Phase::Inference };
            let phase = phase.or(outer.phase).unwrap_or(of_pass);
            state.profiling.innermost = Totals { phase: Some(phase), ..Totals::default() };
            let label = (scope.owner.clone(), op, phase);
            Self { label, start: Instant::now(), ends_step, outer, same_thread: PhantomData }
        })
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let (waited_for_card, whole_time) = (wait_for_cards(), self.start.elapsed());
        let own = with(|state| {
            let own = state.profiling.innermost;
            self.outer.inner_time += whole_time;
            self.outer.grow(own.peak_bytes, own.grown_bytes);
            std::mem::replace(&mut state.profiling.innermost, self.outer)
        });
        note_op(&OpRecord {
            label: self.label.clone(),
            start: self.start,
            whole_time,
            own_time: whole_time.saturating_sub(own.inner_time),
            peak_bytes: own.peak_bytes as usize,
            kept_bytes: own.grown_bytes.max(0) as usize,
            ends_step: self.ends_step,
            waited_for_card,
        });
    }
}

/// Reports that this thread is about to give a card work.
#[inline]
pub(crate) fn note_card_use(card: &'static Backend) {
    if Span::is_enabled() {
        with(|state| {
            state.profiling.busy_cards.retain(|other| !std::ptr::eq(*other, card));
            state.profiling.busy_cards.push(card);
        });
    }
}

pub(super) fn note_growth(bytes: isize) {
    with(|state| state.profiling.innermost.grow(bytes, bytes));
}

/// Waits only for this thread's cards, so that others go on. Returns whether there was any.
fn wait_for_cards() -> bool {
    let cards = with(|state| std::mem::take(&mut state.profiling.busy_cards));
    // An empty download only waits. A card that fails here fails its next call too.
    cards.iter().for_each(|card| drop(card.download(&mut [])));
    !cards.is_empty()
}
