use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::context::random::Key;
use crate::context::scope::{Mode, Observing, Scope, ScopeSnapshot};
use crate::parameter::move_statistics_before;
use crate::{Device, Precision, Result};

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
        let mode = Mode::Training(Key::new(seed).with(batch_number));
        Self(Scope { mode, ..Scope::default() }).step(batch_number as usize, None)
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

    /// Sets which examples of the batch this micro-batch holds, so that splitting does not change
    /// dropout and noise. New [`Rows`](crate::Rows) of as many examples start at the first of them.
    /// A `Trainer` sets this itself. Default: the pass starts at the batch's first example.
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
        Scope::read(|scope| scope.token_limit)
    }

    /// Sets the number of updates before this pass, and that of the whole run. A `Trainer` sets them
    /// itself. Default: a training pass's batch number, or else those of the enclosing pass.
    #[must_use]
    pub fn step(mut self, step: usize, run_steps: impl Into<Option<usize>>) -> Self {
        self.0.step = Some((step, run_steps.into()));
        self
    }

    /// The number of updates that the weights have had in this run: 0 in the first step, and where
    /// no [`step`](Self::step) is set.
    ///
    /// It is the same in every micro-batch, worker and recomputation, and after a resume. A trainer's
    /// evaluations, predictions and dry runs see the number that its next step would. Its checks for
    /// mixing also run at the run's first, middle and last step.
    pub fn current_step() -> usize {
        Scope::read(|scope| {
            scope.reads_step.iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
            scope.step.map_or(0, |(step, _)| step)
        })
    }

    /// The number of steps at which the run will end, as schedules count it. `None` before a trainer's
    /// first `fit`, and for epochs of data whose number of batches is not known.
    pub fn run_steps() -> Option<usize> {
        Scope::read(|scope| scope.step)?.1
    }

    /// Runs `forward` as this pass. A thread that it starts needs the [`Context`](crate::Context).
    pub fn run<T>(&self, forward: impl FnOnce() -> Result<T>) -> Result<T> {
        let (mut scope, outer) = (self.0.clone(), Scope::current());
        if matches!(outer.mode, Mode::OutsidePass) {
            move_statistics_before(scope.batch())?;
        }
        // A pass inside another, such as a teacher's, is over the same examples.
        (scope.examples, scope.tracer) = (scope.examples.or(outer.examples), outer.tracer);
        scope.step = if outer.is_run_by_trainer { outer.step } else { scope.step.or(outer.step) };
        scope.reads_step = scope.reads_step.or(outer.reads_step.clone());
        scope.is_run_by_trainer |= outer.is_run_by_trainer;
        scope.observing = scope.observing.max(outer.observing);
        ScopeSnapshot::start_of_pass(scope).replay(forward)
    }

    /// Whether this thread is inside a training pass.
    pub fn is_training() -> bool {
        Scope::read(|scope| matches!(scope.mode, Mode::Training(_)))
    }

    /// The device that the running layer or pass has asked for.
    pub fn current_device() -> Option<Device> {
        Scope::read(|scope| scope.device)
    }
}

/// The same pass, leaving running statistics to the trainer's commit point.
pub fn trainer_pass(pass: Pass) -> Pass {
    Pass(Scope { is_run_by_trainer: true, ..pass.0 })
}

/// The same pass, for examples that running statistics count elsewhere.
pub fn repeated_pass(pass: Pass) -> Pass {
    Pass(Scope { observing: pass.0.observing.max(Observing::Repeated), ..pass.0 })
}

/// The same pass, for trying a split on examples that need not form batch norm's groups.
pub fn probing_pass(pass: Pass) -> Pass {
    Pass(Scope { observing: Observing::Probed, ..pass.0 })
}

/// The same pass, which sets `flag` if its code calls [`Pass::current_step`].
pub fn noting_step_reads(pass: Pass, flag: &Arc<AtomicBool>) -> Pass {
    Pass(Scope { reads_step: Some(flag.clone()), ..pass.0 })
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
