//! The settings of the running pass and layer.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::random::Key;
use super::threads::{RunningPass, Uses, count_use};
use super::{AnyCell, Restore, replace, with};
use crate::{Device, Error, LayerName, Precision, Result};

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    OutsidePass,
    /// With the key of the seed and the batch number.
    Training(Key),
    Inference,
}

/// What the running code is to batch norm's statistics.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Observing {
    Counted,
    /// It has run before, or runs in another worker too, and counts there.
    Repeated,
    /// It only checks a split, on examples that need not form whole groups.
    Probed,
}

/// The part of the context that a pass or a layer sets for the code inside it.
#[derive(Clone)]
pub(crate) struct Scope {
    /// The running layer, which errors name and memory is charged to.
    pub owner: LayerName,
    /// The running layer's random stream.
    pub stream: Key,
    pub mode: Mode,
    pub device: Option<Device>,
    pub precision: Precision,
    /// Whether ops go on the tape.
    pub records: bool,
    pub checks_for_nan: bool,
    /// Whether new buffers on a card must have the same addresses in the next step, for CUDA graphs.
    pub keeps_addresses: bool,
    /// The examples of the batch that the running pass or group covers.
    pub examples: Option<Range<usize>>,
    pub tracer: Option<Tracing>,
    /// Whether a trainer runs the pass, and so updates running statistics at its commit point.
    pub is_run_by_trainer: bool,
    pub observing: Observing,
    pub token_limit: Option<usize>,
    /// The updates before this pass, and those of the whole run if that is known.
    pub step: Option<(usize, Option<usize>)>,
    /// Set when the user's code asks for the step.
    pub reads_step: Option<Arc<AtomicBool>>,
}

/// The state of a [`Tracer`](crate::Tracer).
#[derive(Clone, Default)]
pub(crate) struct Tracing {
    pub findings: Arc<AnyCell>,
    /// If false, traced ops compute in float32, whatever a pass or a layer asks for.
    pub keeps_precision: bool,
}

impl Default for Scope {
    fn default() -> Self {
        Self {
            owner: LayerName::default(),
            stream: Key::new(0),
            mode: Mode::OutsidePass,
            device: None,
            precision: Precision::F32,
            records: true,
            checks_for_nan: false,
            keeps_addresses: false,
            examples: None,
            tracer: None,
            is_run_by_trainer: false,
            observing: Observing::Counted,
            token_limit: None,
            step: None,
            reads_step: None,
        }
    }
}

impl Scope {
    pub fn current() -> Self {
        Self::read(Self::clone)
    }

    /// Reads the current scope without cloning it.
    #[inline]
    pub fn read<T>(read: impl FnOnce(&Self) -> T) -> T {
        with(|state| read(&state.scope))
    }

    pub fn is_traced() -> bool {
        Self::read(|scope| scope.tracer.is_some())
    }

    /// Identifies the batch of a training pass.
    pub fn batch(&self) -> Option<Key> {
        if let Mode::Training(batch) = self.mode { Some(batch) } else { None }
    }

    pub fn enter(mut self) -> Entered {
        if self.tracer.as_ref().is_some_and(|tracer| !tracer.keeps_precision) {
            self.precision = Precision::F32;
        }
        Entered { _outer: replace(|state| &mut state.scope, self) }
    }

    /// Enters a changed copy of the current scope.
    pub fn change(change: impl FnOnce(&mut Self)) -> Entered {
        let mut scope = Self::current();
        change(&mut scope);
        scope.enter()
    }

    /// The random stream for this call of the running layer, or `None` in an inference pass.
    pub fn draw() -> Result<Option<Key>> {
        match Self::read(|scope| scope.mode) {
            Mode::Inference => Ok(None),
            _ => Self::draw_in_any_pass().map(Some),
        }
    }

    pub fn draw_in_any_pass() -> Result<Key> {
        let (mode, stream) = Self::read(|scope| (scope.mode, scope.stream));
        let batch = match mode {
            Mode::OutsidePass => return Err(Error::NoPass { layer: LayerName::current() }),
            Mode::Inference => Key::new(0),
            Mode::Training(batch) => batch,
        };
        Ok(batch.with_key(stream).with(count_use(stream, 1)?))
    }
}

/// Refuses to run outside a pass, for a layer that must know whether this is training.
pub fn expect_pass() -> Result<()> {
    match Scope::read(|scope| scope.mode) {
        Mode::OutsidePass => Err(Error::NoPass { layer: LayerName::current() }),
        _ => Ok(()),
    }
}

/// Restores the outer scope when it is dropped.
#[must_use = "the scope ends when this is dropped"]
pub struct Entered {
    _outer: Restore<Scope>,
}

/// A point in a pass, from which code can be run again with the same random numbers.
#[derive(Clone)]
pub(crate) struct ScopeSnapshot {
    scope: Scope,
    uses: Uses,
}

impl ScopeSnapshot {
    pub fn start_of_pass(scope: Scope) -> Self {
        Self { scope, uses: Uses::new() }
    }

    pub fn now() -> Self {
        with(|state| Self { scope: state.scope.clone(), uses: state.uses.lock().clone() })
    }

    /// Runs `forward` from this point, and leaves the running pass's random numbers as they were.
    pub fn replay<T>(self, forward: impl FnOnce() -> T) -> T {
        let _scope = self.scope.enter();
        let _uses = replace(|state| &mut state.uses, Arc::new(self.uses.into()));
        RunningPass::run(forward)
    }

    /// Advances the running pass's random numbers as far as a replay from this point to `end` did.
    pub fn skip_to(&self, end: &Self) -> Result<()> {
        let before = |resource| self.uses.get(resource).map_or(0, |(count, _)| *count);
        let mut used = end.uses.iter().filter(|(resource, (count, _))| *count > before(resource));
        used.try_for_each(|(resource, (count, _))| {
            count_use(*resource, count - before(resource)).map(drop)
        })
    }
}
