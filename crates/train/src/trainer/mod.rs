//! The trainer: its options, and `fit`, `evaluate` and `predict`.

mod fit;
mod options;
mod predictor;
mod workers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fit::Length;
pub use predictor::Predictor;
use tealight_core::internal::Replica;
use tealight_core::{Device, ErrorKind, Pass, Precision, Result, Tensor};
use tealight_data::{Batch, Dataset};
use tealight_nn::{Model, Module, Summary};
use workers::WorkerState;

use crate::callbacks::BestEpoch;
use crate::checkpoint::{Folder, Position};
use crate::distributed::DataParallel;
use crate::planner::PlannerState;
use crate::report::Report;
use crate::report::tensorboard::EventLog;
use crate::step::{BatchOptions, ModelRef, Passes, Purpose};
use crate::{
    Algorithm, Callback, Checkpoints, Classification, History, Metrics, Optimizer, Plan, Run, Task,
    TrainError,
};

/// Trains, evaluates and runs a model. It is `Send`, so it can move to another thread.
///
/// ```
/// # use tealight_core::Activation;
/// # use tealight_data::{Dataset, Field};
/// # use tealight_nn::{Dense, Sequential, SoftmaxHead};
/// # use tealight_train::{Adam, Trainer};
/// let corners = Field::float_rows([0., 0., 0., 1., 1., 0., 1., 1.], &[2])?;
/// let xor = Dataset::from_arrays([corners], [Field::id_rows([0, 1, 1, 0])])?;
/// let model = Sequential::new().add(Dense::new(2, 8).activation(Activation::Tanh)).add(SoftmaxHead::new(8, 2));
///
/// let mut trainer = Trainer::new(&model, Adam::new(0.05)).progress(false);
/// trainer.fit(&xor, 100)?;
/// assert_eq!(trainer.evaluate(&xor)?.accuracy(), Some(1.0));
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[must_use]
pub struct Trainer<'a, M> {
    /// This process's workers. There is always a first.
    workers: Vec<WorkerState<'a, M>>,
    parallel: DataParallel,
    optimizer: Optimizer,
    batches: BatchOptions,
    validation: Option<Validation<'a, M>>,
    further_metrics: Option<Validator<'a, M>>,
    callbacks: Vec<Box<dyn Callback + 'a>>,
    best: Option<BestEpoch>,
    checkpoints: Option<Checkpoints>,
    events: Option<EventLog>,
    report: Option<Report>,
    class_names: Vec<String>,
    shows_progress: bool,
    stop_flag: Option<Arc<AtomicBool>>,

    position: Position,
    history: History,
    /// The epochs and steps of the earlier calls of `fit`.
    fitted: (usize, usize),
    /// The fingerprint of the data that `position` is in.
    fitted_data: Option<u64>,
    folder: Option<Folder>,
    /// The step that passes are told in place of the history's.
    fixed_step: Option<usize>,
}

type Validator<'a, M> = Arc<dyn Fn(&M, &Pass) -> Result<Metrics> + Send + Sync + 'a>;

enum Validation<'a, M> {
    Data(Dataset),
    Own(Validator<'a, M>),
}

impl<M> Validation<'_, M> {
    fn data(&self) -> Option<&Dataset> {
        match self {
            Self::Data(data) => Some(data),
            Self::Own(_) => None,
        }
    }
}

impl<'a, M: Model> Trainer<'a, M> {
    /// A trainer for [`Classification`], on the CPU.
    pub fn new(model: &'a M, algorithm: impl Into<Algorithm>) -> Self {
        Self::with_task(model, algorithm, Classification::new())
    }
}

impl<'a, M: Module + 'a> Trainer<'a, M> {
    /// A trainer for any task, and for a module that only its task knows how to call.
    pub fn with_task(
        model: &'a M,
        algorithm: impl Into<Algorithm>,
        task: impl Task<M> + 'a,
    ) -> Self {
        Self::of(Arc::new(model), algorithm.into(), Arc::new(task))
    }

    /// Like [`with_task`](Self::with_task), but the trainer shares ownership of the model. It then
    /// borrows nothing, and can be kept in a struct or moved into [`std::thread::spawn`].
    pub fn shared(model: Arc<M>, algorithm: impl Into<Algorithm>, task: impl Task<M> + 'a) -> Self {
        Self::of(Arc::new(model), algorithm.into(), Arc::new(task))
    }

    fn of(model: ModelRef<'a, M>, algorithm: Algorithm, task: Arc<dyn Task<M> + 'a>) -> Self {
        let optimizer = Optimizer::new(algorithm, model.parameters());
        let passes = Passes {
            model,
            task,
            device: Device::cpu(),
            precision: Precision::F32,
            seed: 0,
            step: 0,
            run_steps: None,
            reads_step: Arc::default(),
            micro_batching: Default::default(),
            narrows_weights: false,
            most_tokens: None,
            mixing: Default::default(),
            cuts: Default::default(),
            workers: 1,
        };
        Self {
            workers: vec![WorkerState { passes, planning: PlannerState::default() }],
            parallel: DataParallel::new(),
            optimizer,
            batches: BatchOptions::default(),
            validation: None,
            further_metrics: None,
            callbacks: Vec::new(),
            best: None,
            checkpoints: None,
            events: None,
            report: None,
            class_names: Vec::new(),
            shows_progress: true,
            stop_flag: None,
            position: Position::default(),
            history: History::default(),
            fitted: (0, 0),
            fitted_data: None,
            folder: None,
            fixed_step: None,
        }
    }

    /// Where each layer will live and run under this trainer. It allocates nothing.
    pub fn summary(&self) -> Summary {
        self.place_model(0)
    }

    /// Names and places the layers of this process's worker `index`.
    fn place_model(&self, index: usize) -> Summary {
        let _replica = Replica::enter(index);
        let WorkerState { passes, planning } = &self.workers[index];
        let (model, device) = (passes.model(), passes.device);
        model.prepare(device, passes.seed);
        planning.arrangement().into_iter().for_each(|arrangement| arrangement.apply(model, device));
        Summary::new(model, device, passes.precision)
    }

    /// The devices that this process uses, the CPU first.
    #[doc(hidden)]
    pub fn used_devices(&self) -> Vec<Device> {
        let placed = self.summary().devices().into_iter();
        let replicas = self.parallel.devices().iter().skip(1).copied();
        Vec::from_iter(BTreeSet::from_iter(placed.chain(replicas)))
    }

    /// How [`fit`](Self::fit) will train on `data` within the budgets, or why it cannot.
    ///
    /// The planner makes dry runs, which use no memory or arithmetic. It picks the fastest combination that fits
    /// of micro-batches, recomputation, offload and streaming, none of which changes the result
    /// beyond rounding. What you have chosen yourself stays as it is.
    pub fn plan(&mut self, data: &Dataset) -> Result<Plan> {
        self.prepare()?;
        self.parallel.connect()?;
        self.optimizer.run_steps.get_or_insert(1);
        self.call_back(|callback, run| callback.at_start(run))?;
        self.load_saved_plans()?;
        let batching =
            self.parallel.own_share(self.batches.for_training(self.passes().seed)).prefetch(0);
        let first = data.batches(&batching, 0, 0)?.next();
        let first = first.ok_or(TrainError::NoTargets { which: "training" })??;
        self.size_plans_for(data, &first, Purpose::Training)?;
        self.plan_in_all_workers(|trainer, index| {
            trainer.with_planner(index, |planner| planner.ensure_plan())
        })?;
        self.current_plan().ok_or_else(|| {
            let failure = self.workers[0].planning.failure.as_ref();
            let cause = failure.map_or("the planner is turned off".into(), ToString::to_string);
            ErrorKind::Setting.error(format!("there is no plan: {cause}"))
        })
    }

    /// The plan that the latest step ran under.
    pub fn current_plan(&self) -> Option<Plan> {
        let plans =
            self.workers.iter().map(|worker| Some((worker.passes.device, worker.planning.plan()?)));
        Plan::merge(&plans.collect::<Option<Vec<_>>>()?)
    }

    /// Trains for so many epochs, counted from the run's start even if it is resumed.
    ///
    /// After a call that succeeded, another one trains for that many more, and a schedule without
    /// [`over`](crate::Schedule::over) stretches to the new length. After an error the
    /// weights are those of the last whole step, and the same call goes on from there. The exception
    /// is a spill folder that fails during an update: then go on from a checkpoint.
    pub fn fit(&mut self, data: &Dataset, epochs: usize) -> Result<History> {
        self.run(data, Length::Epochs(self.fitted.0.saturating_add(epochs)), None)
    }

    /// Trains for a number of updates, over as many epochs as that takes. With 0 it only validates.
    pub fn fit_steps(&mut self, data: &Dataset, steps: usize) -> Result<History> {
        self.run(data, Length::Steps(self.fitted.1.saturating_add(steps)), None)
    }

    /// What the run has done so far, also after an error.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// The task's metrics on all of `data`, with dropout off. The batch size does not change them,
    /// unless the model draws [noise](Tensor::normal_noise).
    pub fn evaluate(&mut self, data: &Dataset) -> Result<Metrics> {
        self.prepare()?;
        self.parallel.connect()?;
        let facts = [
            ("the data".into(), data_fact(data)),
            ("the batching".into(), self.batches.to_string()),
        ];
        self.parallel.processes.expect_same(&facts)?;
        Ok(self.evaluate_until(data, |_| false)?.unwrap_or_default())
    }

    /// The task's answers for all of `data`, in its order, on the CPU.
    pub fn predict(&mut self, data: &Dataset) -> Result<Tensor> {
        let mut parts = Vec::new();
        self.predict_each(data, |part| {
            parts.push(part.to_device(Device::cpu())?);
            Ok(())
        })?;
        if parts.is_empty() {
            return Err(ErrorKind::Data.error("there are no examples to make predictions for"));
        }
        Tensor::concatenate(&Vec::from_iter(&parts), 0)
    }

    /// Predicts a few examples at a time, for answers that would not fit in memory together.
    pub fn predict_each(
        &mut self,
        data: &Dataset,
        mut receive: impl FnMut(Tensor) -> Result<()>,
    ) -> Result<()> {
        self.prepare()?;
        data.batches(&self.batches.in_order(), 0, 0)?.try_for_each(|batch| {
            let batch = batch?;
            self.size_plans_for(data, &batch, Purpose::Predicting)?;
            self.predict_batch(&batch, &mut receive)
        })
    }

    /// If memory runs out, the next plan goes on after the examples that have been received.
    fn predict_batch(
        &mut self,
        batch: &Batch,
        mut receive: impl FnMut(Tensor) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        self.run_alone(0, Some((batch, Purpose::Predicting)), |passes| {
            passes.predict(&batch.slice(done..batch.len()), |answers, examples| {
                receive(answers).map(|()| done += examples)
            })
        })
    }

    /// An inference pass on this trainer's device and in its precision, to call the model in. It
    /// keeps to the current plan. Without one, weights are streamed if a budget has no room for them.
    pub fn inference(&mut self) -> Result<Pass> {
        self.inference_with_room(0)
    }

    fn inference_with_room(&mut self, bytes: usize) -> Result<Pass> {
        self.prepare()?;
        self.with_planner(0, |planner| planner.prepare_inference(bytes))?;
        Ok(self.passes().inference())
    }

    /// Checks the options, places the model and limits the cards that it uses.
    fn prepare(&mut self) -> Result<Summary> {
        self.passes().micro_batching.check()?;
        self.set_up_workers()?;
        let mut summaries = Vec::new();
        for index in 0..self.workers.len() {
            let summary = self.place_model(index);
            summary.rows().iter().try_for_each(|layer| layer.precision.check(layer.device))?;
            self.with_planner(index, |planner| planner.restore_plan())?;
            summaries.push(summary);
        }
        let summary = summaries.swap_remove(0);
        self.optimizer.scales_loss =
            summary.rows().iter().any(|layer| layer.precision == Precision::MixedF16);
        Ok(summary)
    }

    fn call_back(
        &mut self,
        call: impl Fn(&mut dyn Callback, &mut Run<'_>) -> Result<()>,
    ) -> Result<()> {
        let Self { workers, optimizer, history, position, callbacks, parallel, .. } = self;
        let is_first_worker = parallel.processes.is_first();
        let mut run = Run {
            model: workers[0].passes.model(),
            optimizer,
            history,
            is_stopped: &mut position.is_stopped,
            is_first_worker,
        };
        callbacks.iter_mut().try_for_each(|callback| call(callback.as_mut(), &mut run))
    }

    /// Returns `None` if `should_stop`, which gets the number of examples done, ends it early.
    fn evaluate_until(
        &mut self,
        data: &Dataset,
        mut should_stop: impl FnMut(usize) -> bool,
    ) -> Result<Option<Metrics>> {
        let (mut metrics, mut done) = (Metrics::default(), 0);
        for batch in data.batches(&self.parallel.own_share(self.batches.in_order()), 0, 0)? {
            if self.parallel.processes.any("validating", should_stop(done))? {
                return Ok(None);
            }
            let batch = batch?;
            self.size_plans_for(data, &batch, Purpose::Evaluating)?;
            let updates = self.history.steps();
            let outcome =
                self.step_on(&batch, Purpose::Evaluating, |step| step.evaluate(updates))?;
            done += outcome.batch.examples;
            metrics.add(&outcome.metrics);
        }
        if metrics.targets() == 0 {
            return Err(TrainError::NoTargets { which: "validation" }.into());
        }
        Ok(Some(metrics.finished()))
    }
}

/// A data set as checkpoints and workers compare it.
fn data_fact(data: &Dataset) -> String {
    let examples = data.len().map_or("an iterator".into(), |len| format!("{len} examples"));
    format!("{examples} (fingerprint {:016x})", data.fingerprint())
}

impl<M> std::fmt::Debug for Trainer<'_, M> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Trainer")
            .field("optimizer", &self.optimizer)
            .field("devices", &self.parallel.listed)
            .field("precision", &self.passes().precision)
            .field("steps", &self.history.steps())
            .finish_non_exhaustive()
    }
}
