//! Predicting and evaluating without training, for any number of threads.

use std::cell::RefCell;
use std::fmt;
use std::iter::zip;
use std::sync::Arc;

use parking_lot::ReentrantMutex;
use tealight_core::internal::ParameterExt;
use tealight_core::{Device, ErrorKind, Precision, Result, Tensor};
use tealight_data::{Batch, Dataset, Example, Field};
use tealight_nn::{Model, Module};

use super::Trainer;
use crate::step::Purpose;
use crate::{Classification, Metrics, Plan, Sgd, Task, TrainError};

/// Runs a model on batches, with dropout off and inside a memory budget.
///
/// It is `Send` and `Sync`. Threads that share it take turns, a batch at a time, so the budget holds
/// for all of them together.
///
/// ```
/// # use tealight_data::{Example, Field};
/// # use tealight_nn::SoftmaxHead;
/// # use tealight_train::Predictor;
/// let model = SoftmaxHead::new(2, 3);
/// let predictor = Predictor::new(&model).memory("1GiB");
///
/// let probabilities = predictor.predict_examples([Example::unlabelled(Field::floats([0.5, 1.0]))])?;
/// assert_eq!(probabilities.shape(), [1, 3]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[must_use]
pub struct Predictor<'a, M> {
    /// Reentrant, so that a call from inside another is an error and not a deadlock.
    state: ReentrantMutex<RefCell<State<'a, M>>>,
}

struct State<'a, M> {
    /// It plans and runs the passes, and never makes a step.
    trainer: Trainer<'a, M>,
    /// What has been planned for. `None` at first, and after an error.
    planned: Option<(Purpose, Extent)>,
}

/// A batch's examples, its tokens, the tokens of its longest example, and its numbers.
type Extent = [usize; 4];

impl<'a, M: Model> Predictor<'a, M> {
    /// A predictor for [`Classification`], on the CPU. It predicts probabilities.
    pub fn new(model: &'a M) -> Self {
        Self::with_task(model, Classification::new())
    }
}

impl<'a, M: Module + 'a> Predictor<'a, M> {
    /// A predictor for any task. With [`Regression`](crate::Regression) it predicts the model's
    /// output as it is.
    pub fn with_task(model: &'a M, task: impl Task<M> + 'a) -> Self {
        Self::of(Trainer::with_task(model, Sgd::new(1.0), task))
    }

    /// Like [`with_task`](Self::with_task), but the predictor shares ownership of the model, and so
    /// borrows nothing.
    pub fn shared(model: Arc<M>, task: impl Task<M> + 'a) -> Self {
        Self::of(Trainer::shared(model, Sgd::new(1.0), task))
    }

    /// Where the layers that are not pinned live and run. Default: the CPU.
    pub fn device(self, device: Device) -> Self {
        self.with(|trainer| trainer.device(device))
    }

    /// Default: [`Precision::F32`].
    pub fn precision(self, precision: Precision) -> Self {
        self.with(|trainer| trainer.precision(precision))
    }

    /// A budget for the process's resident memory, as in [`Trainer::memory`].
    pub fn memory(self, budget: impl fmt::Display) -> Self {
        self.with(|trainer| trainer.memory(budget))
    }

    /// A budget for each GPU that the model uses, as in [`Trainer::gpu_memory`].
    pub fn gpu_memory(self, budget: impl fmt::Display) -> Self {
        self.with(|trainer| trainer.gpu_memory(budget))
    }

    /// The examples in each batch. The planner splits a batch that does not fit. Default: 32.
    pub fn batch_size(self, examples: usize) -> Self {
        self.with(|trainer| trainer.batch_size(examples))
    }

    /// Fills each batch up to a number of tokens, and not of examples.
    pub fn batch_tokens(self, tokens: usize) -> Self {
        self.with(|trainer| trainer.batch_tokens(tokens))
    }

    /// What [`Pass::current_step`](tealight_core::Pass::current_step) and `Pass::run_steps` give, for
    /// a model that anneals something. Default: 0 and `None`.
    pub fn step(self, step: usize, run_steps: impl Into<Option<usize>>) -> Self {
        self.with(|mut trainer| {
            trainer.first().passes.run_steps = run_steps.into();
            Trainer { fixed_step: Some(step), ..trainer }
        })
    }

    /// The task's answers for all of `data`, in its order, on the CPU.
    pub fn predict(&self, data: &Dataset) -> Result<Tensor> {
        let mut parts = Vec::new();
        self.predict_each(data, |part| {
            parts.push(part.to_device(Device::cpu())?);
            Ok(())
        })?;
        match &parts[..] {
            [] => Err(ErrorKind::Data.error("there are no examples to make predictions for")),
            [only] => Ok(only.clone()),
            // The copy must not take the memory that another thread's batch counts on.
            _ => self.in_turn(|_| Tensor::concatenate(&Vec::from_iter(&parts), 0)),
        }
    }

    /// [`predict`](Self::predict) for a few examples, such as those of one request.
    pub fn predict_examples(&self, examples: impl IntoIterator<Item = Example>) -> Result<Tensor> {
        self.predict(&Dataset::from_examples(examples)?)
    }

    /// Predicts a few examples at a time, for answers that would not fit in memory together. Other
    /// threads wait while `receive` runs.
    pub fn predict_each(
        &self,
        data: &Dataset,
        mut receive: impl FnMut(Tensor) -> Result<()>,
    ) -> Result<()> {
        self.for_each_batch(data, Purpose::Predicting, |trainer, batch| {
            trainer.predict_batch(batch, &mut receive)
        })
    }

    /// The task's metrics on all of `data`, as [`Trainer::evaluate`] gives them.
    pub fn evaluate(&self, data: &Dataset) -> Result<Metrics> {
        let (mut metrics, purpose) = (Metrics::default(), Purpose::Evaluating);
        self.for_each_batch(data, purpose, |trainer, batch| {
            let updates = trainer.fixed_step.unwrap_or(0);
            metrics.add(&trainer.step_on(batch, purpose, |step| step.evaluate(updates))?.metrics);
            Ok(())
        })?;
        match metrics.targets() {
            0 => Err(TrainError::NoTargets { which: "validation" }.into()),
            _ => Ok(metrics.finished()),
        }
    }

    /// Calls `work` in an inference pass, as one turn, for code that calls the model itself, such as
    /// generation. Weights are streamed if a budget has no room for them. Nothing else is planned:
    /// going over a budget is an error.
    pub fn run<T>(&self, work: impl FnOnce(&M) -> Result<T>) -> Result<T> {
        self.run_with_room(0, work)
    }

    /// As [`run`](Self::run), for work that holds this many bytes beside its activations, such as
    /// the caches of a generation. More weights are streamed, if that makes room for them.
    pub fn run_with_room<T>(&self, bytes: usize, work: impl FnOnce(&M) -> Result<T>) -> Result<T> {
        self.in_turn(|State { trainer, planned }| {
            if bytes > 0 {
                // A plan for batches has not counted them.
                trainer.first().planning.forget_plan();
                *planned = None;
            }
            trainer.inference_with_room(bytes)?.run(|| work(trainer.passes().model()))
        })
    }

    /// Counts this many bytes of the caller's against the [budget](Self::memory), until the next
    /// call. Later batches are planned in the rest, or refused with a budget that would do.
    pub fn set_aside(&self, bytes: usize) -> Result<()> {
        self.in_turn(|State { trainer, planned }| {
            let planning = &mut trainer.first().planning;
            if std::mem::replace(&mut planning.budgets.set_aside_bytes, bytes) != bytes {
                planning.forget_plan();
                *planned = None;
                tealight_sys::platform().release_freed_memory();
            }
            Ok(())
        })
    }

    /// The plan that the latest batch ran under.
    pub fn current_plan(&self) -> Option<Plan> {
        self.state.lock().try_borrow().ok()?.trainer.current_plan()
    }

    fn of(mut trainer: Trainer<'a, M>) -> Self {
        // Running statistics must not wait for a step of this optimizer.
        trainer.optimizer.claim = Default::default();
        let state = State { trainer: trainer.progress(false), planned: None };
        Self { state: ReentrantMutex::new(RefCell::new(state)) }
    }

    fn with(self, change: impl FnOnce(Trainer<'a, M>) -> Trainer<'a, M>) -> Self {
        Self::of(change(self.state.into_inner().into_inner().trainer))
    }

    fn in_turn<T>(&self, work: impl FnOnce(&mut State<'a, M>) -> Result<T>) -> Result<T> {
        let state = self.state.lock();
        let mut state = state.try_borrow_mut().map_err(|_| {
            ErrorKind::Model.error("a predictor was called from inside one of its own calls")
        })?;
        if state.trainer.optimizer.parameters.iter().any(ParameterExt::has_gradient) {
            return Err(ErrorKind::Model.error(
                "the model holds gradients, which a predictor's planning would clear. Predict after \
                 the optimizer's step, or from a second model",
            ));
        }
        work(&mut state)
    }

    /// Each batch is read in its turn too, so that only one is in memory.
    fn for_each_batch(
        &self,
        data: &Dataset,
        purpose: Purpose,
        mut work: impl FnMut(&mut Trainer<'a, M>, &Batch) -> Result<()>,
    ) -> Result<()> {
        let batching = self.in_turn(|state| Ok(state.trainer.batches.in_order().prefetch(0)))?;
        let mut batches = data.batches(&batching, 0, 0)?;
        let mut next = |state: &mut State<'a, M>| {
            let Some(batch) = batches.next().transpose()? else { return Ok(false) };
            let planned = state.size_plan_for(data, &batch, purpose)?;
            work(&mut state.trainer, &batch)?;
            state.planned = Some((purpose, planned));
            Ok(true)
        };
        while self.in_turn(&mut next)? {}
        Ok(())
    }
}

impl<M: Module> State<'_, M> {
    /// Keeps the plan unless `batch` is larger than all before it, because planning each request would
    /// be slow. If that plan does not do after all, the limit stops the pass, and it is planned again.
    fn size_plan_for(&mut self, data: &Dataset, batch: &Batch, purpose: Purpose) -> Result<Extent> {
        let earlier = self.planned.take().filter(|(own, _)| *own == purpose).map(|(_, own)| own);
        if earlier.is_none() {
            // A request that was refused must not stay among the batches that plans are sized for.
            let planning = &mut self.trainer.first().planning;
            planning.set_probes(None);
            planning.split_checks = Default::default();
        }
        self.trainer.prepare()?;
        let numbers = |own: &Field| own.row_count() * own.row_shape().iter().product::<usize>();
        let mut extent = [
            batch.len(),
            batch.tokens(),
            batch.lengths().max().unwrap_or(0),
            batch.inputs().iter().map(numbers).sum(),
        ];
        zip(&mut extent, earlier.unwrap_or_default()).for_each(|(own, most)| *own = most.max(*own));
        if earlier != Some(extent) {
            self.trainer.size_plans_for(data, batch, purpose)?;
        }
        Ok(extent)
    }
}

impl<M> fmt::Debug for Predictor<'_, M> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Predictor").finish_non_exhaustive()
    }
}
