//! What a forward pass knows besides its input, so that `forward` takes nothing else.

use std::{cell::RefCell, collections::HashMap, fmt, marker::PhantomData, ops::Range};

use crate::{
    Device, Error, LayerName, Precision, Result, Tracer, context::random::Key,
    parameter::move_statistics_before,
};

/// One forward pass over a batch or a micro-batch. A `Trainer` makes these; a hand-written loop
/// makes its own.
///
/// ```
/// # use tealight_core::{Pass, Rows, Tensor};
/// let input = Tensor::new(vec![1.0; 8], [2, 4])?.with_rows(Rows::examples(2))?;
/// let dropped = |batch_number| Pass::training(7, batch_number).run(|| input.dropout(0.5)?.to_vec());
/// assert_eq!(dropped(0)?, dropped(0)?);
/// assert_ne!(dropped(0)?, dropped(1)?);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Pass(Scope);

impl Pass {
    /// Dropout is on and gradients are recorded. Give all micro-batches of a batch one number.
    pub fn training(seed: u64, batch_number: u64) -> Self {
        Self(Scope { mode: Mode::Training(Key::new(seed).with(batch_number)), ..Scope::default() })
    }

    /// Dropout is off and nothing is kept for a backward pass.
    pub fn inference() -> Self {
        Self(Scope { mode: Mode::Inference, records: false, ..Scope::default() })
    }

    /// Where layers that have no parameters and are not pinned run. Default: where their input is.
    #[must_use]
    pub fn device(mut self, device: Device) -> Self {
        self.0.device = Some(device);
        self
    }

    /// Default: [`Precision::F32`].
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Self {
        self.0.precision = precision;
        self
    }

    /// Fails at the first op that produces NaN or positive infinity, and names its layer. Slow.
    #[must_use]
    pub fn checking_for_nan(mut self) -> Self {
        self.0.checks_for_nan = true;
        self
    }

    /// Says which examples of the batch a micro-batch holds. [`Rows`](crate::Rows) that are made
    /// for as many examples then start where it does, so that noise is the whole batch's. A `Trainer`
    /// says it by itself. Default: the pass starts at the batch's first example.
    #[must_use]
    pub fn examples(mut self, examples: Range<usize>) -> Self {
        self.0.examples = Some(examples);
        self
    }

    /// Tells code that makes its own batches how many tokens a pass has room for. A `Trainer` sets
    /// it from its plan. Default: no limit is known.
    #[must_use]
    pub fn token_limit(mut self, tokens: impl Into<Option<usize>>) -> Self {
        self.0.token_limit = tokens.into();
        self
    }

    /// The running pass's [`token_limit`](Self::token_limit).
    pub fn current_token_limit() -> Option<usize> {
        SCOPE.with_borrow(|scope| scope.token_limit)
    }

    /// Runs `forward` on this thread as this pass.
    pub fn run<T>(&self, forward: impl FnOnce() -> Result<T>) -> Result<T> {
        let (mut scope, outer) = (self.0.clone(), Scope::current());
        if matches!(outer.mode, Mode::Unstated) {
            move_statistics_before(scope.batch())?;
        }
        // A pass inside another, such as a teacher's, is over the same examples.
        (scope.examples, scope.tracer) = (scope.examples.or(outer.examples), outer.tracer);
        scope.is_trainers |= outer.is_trainers;
        ScopeSnapshot { scope, calls: Calls::new() }.replay(forward)
    }

    /// Whether this thread is inside a training pass.
    pub fn is_training() -> bool {
        SCOPE.with_borrow(|scope| matches!(scope.mode, Mode::Training(_)))
    }

    /// The device that the running layer or pass has asked for.
    pub fn current_device() -> Option<Device> {
        SCOPE.with_borrow(|scope| scope.device)
    }
}

/// The same pass, leaving running statistics to the trainer's commit point.
pub fn trainer_pass(pass: Pass) -> Pass {
    Pass(Scope { is_trainers: true, ..pass.0 })
}

/// The same pass, keeping nothing for a backward pass even in training.
pub fn unrecorded_pass(pass: Pass) -> Pass {
    Pass(Scope { records: false, ..pass.0 })
}

impl fmt::Debug for Pass {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Pass")
            .field("is_training", &matches!(self.0.mode, Mode::Training(_)))
            .field("device", &self.0.device)
            .field("precision", &self.0.precision)
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy)]
enum Mode {
    Unstated,
    Training(Key),
    Inference,
}

#[derive(Clone)]
pub(crate) struct Scope {
    pub owner: LayerName,
    pub device: Option<Device>,
    pub precision: Precision,
    pub records: bool,
    pub checks_for_nan: bool,
    /// Whether new buffers on a card are to have the same addresses in the next step.
    pub keeps_addresses: bool,
    /// Those of the batch that the pass, or the running group, is over.
    pub examples: Option<Range<usize>>,
    pub tracer: Option<Tracer>,
    pub is_trainers: bool,
    token_limit: Option<usize>,
    mode: Mode,
    pub stream: Key,
}

impl Default for Scope {
    fn default() -> Self {
        Self {
            owner: LayerName::default(),
            device: None,
            precision: Precision::F32,
            records: true,
            checks_for_nan: false,
            keeps_addresses: false,
            examples: None,
            tracer: None,
            is_trainers: false,
            token_limit: None,
            mode: Mode::Unstated,
            stream: Key::new(0),
        }
    }
}

/// How often each layer has drawn random numbers in this pass.
type Calls = HashMap<Key, u64>;

thread_local! {
    static SCOPE: RefCell<Scope> = RefCell::default();
    static CALLS: RefCell<Calls> = RefCell::default();
}

impl Scope {
    pub fn keeps_addresses() -> bool {
        SCOPE.with_borrow(|scope| scope.keeps_addresses)
    }

    pub fn owner() -> LayerName {
        SCOPE.with_borrow(|scope| scope.owner.clone())
    }

    pub fn is_traced() -> bool {
        SCOPE.with_borrow(|scope| scope.tracer.is_some())
    }

    pub fn tracer() -> Option<Tracer> {
        SCOPE.with_borrow(|scope| scope.tracer.clone())
    }

    pub fn examples() -> Option<Range<usize>> {
        SCOPE.with_borrow(|scope| scope.examples.clone())
    }

    /// What tells one training batch from another.
    pub fn batch(&self) -> Option<Key> {
        if let Mode::Training(batch) = self.mode { Some(batch) } else { None }
    }

    pub fn current() -> Self {
        SCOPE.with_borrow(Clone::clone)
    }

    pub fn enter(mut self) -> Entered {
        if self.tracer.as_ref().is_some_and(|tracer| !tracer.keeps_precision) {
            self.precision = Precision::F32;
        }
        Entered { outer: SCOPE.replace(self), same_thread: PhantomData }
    }

    pub fn change(change: impl FnOnce(&mut Self)) -> Entered {
        let mut scope = Self::current();
        change(&mut scope);
        scope.enter()
    }

    /// The random stream for this call of the running layer, or `None` outside training.
    pub fn draw() -> Result<Option<Key>> {
        match SCOPE.with_borrow(|scope| scope.mode) {
            Mode::Inference => Ok(None),
            _ => Self::draw_in_any_pass().map(Some),
        }
    }

    pub fn draw_in_any_pass() -> Result<Key> {
        let scope = Self::current();
        let batch = match scope.mode {
            Mode::Unstated => return Err(Error::NoPass { layer: scope.owner }),
            Mode::Inference => Key::new(0),
            Mode::Training(batch) => batch,
        };
        CALLS.with_borrow_mut(|calls| {
            let call = calls.entry(scope.stream).or_default();
            *call += 1;
            Ok(batch.with_key(scope.stream).with(*call))
        })
    }
}

/// Puts the outer scope back when it is dropped.
#[must_use = "the scope ends when this is dropped"]
pub struct Entered {
    outer: Scope,
    same_thread: PhantomData<*const ()>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        SCOPE.with_borrow_mut(|scope| std::mem::swap(scope, &mut self.outer));
    }
}

/// A point in a pass, from which code can be run again with the same random numbers.
#[derive(Clone)]
pub(crate) struct ScopeSnapshot {
    scope: Scope,
    calls: Calls,
}

impl ScopeSnapshot {
    pub fn now() -> Self {
        Self { scope: Scope::current(), calls: CALLS.with_borrow(Clone::clone) }
    }

    /// Turns the running pass's random numbers back to this point.
    pub fn rewind(&self) {
        CALLS.set(self.calls.clone());
    }

    /// Runs `forward` from this point, and leaves the running pass as it was.
    pub fn replay<T>(self, forward: impl FnOnce() -> T) -> T {
        let _entered = self.scope.enter();
        let outer = CALLS.replace(self.calls);
        let result = forward();
        CALLS.set(outer);
        result
    }
}
