use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};

use tealight_core::{Device, Pass, Precision, Result};
use tealight_data::Dataset;
use tealight_nn::Module;

use super::{Trainer, Validation, Validator};
use crate::callbacks::BestEpoch;
use crate::report::Report;
use crate::report::tensorboard::EventLog;
use crate::step::BatchSize;
use crate::{
    Algorithm, Callback, Checkpoints, Metrics, Monitor, ParameterGroup, Schedule, Task, Workers,
};

/// Options. One that cannot work is an error when the trainer is first used.
impl<'a, M> Trainer<'a, M> {
    /// Default: [`Classification`](crate::Classification).
    pub fn task(mut self, task: impl Task<M> + 'a) -> Self {
        self.first().passes.task = Arc::new(task);
        self.first().planning.split_checks = Default::default();
        self
    }

    /// Where the layers that are not pinned live and run. Default: the CPU.
    pub fn device(self, device: Device) -> Self {
        self.devices([device])
    }

    /// Several cards, each of which runs the whole model on its share of a batch, under a plan of
    /// its own. The batch size stays that of the whole batch, so the result changes only by
    /// rounding. A layer that is pinned to the CPU exists once.
    ///
    /// With several [`workers`](Self::workers), the processes on a machine take one each. The CPU
    /// may be named several times, to try a program out without cards.
    pub fn devices(mut self, devices: impl Into<Vec<Device>>) -> Self {
        self.parallel.listed = devices.into();
        self.reset_workers()
    }

    /// Shares each batch among processes, on one machine or several. All must make the same calls
    /// of `fit`, `evaluate` and `plan`. Callbacks run in all, and the first writes the files.
    /// Default: this process alone.
    pub fn workers(mut self, workers: &Workers) -> Self {
        self.parallel.processes = workers.clone();
        self.reset_workers()
    }

    /// Has each of several cards or processes keep only a part of the optimizer's state, and update
    /// those weights for all. Default: the planner does so if memory is short, before it offloads.
    pub fn sharded_optimizer(mut self) -> Self {
        self.parallel.is_sharded = true;
        self
    }

    /// Default: [`Precision::F32`].
    pub fn precision(mut self, precision: Precision) -> Self {
        self.first().passes.precision = precision;
        self
    }

    /// A budget for the process's resident memory, such as `"1.5GiB"` or a `MemoryLimit`. The
    /// trainer [plans](Self::plan) to stay inside it, or refuses before the first step.
    /// Default: what is free now, within a container's limit.
    pub fn memory(mut self, budget: impl std::fmt::Display) -> Self {
        self.first().planning.budgets.memory = Some(budget.to_string());
        self
    }

    /// A budget for all that tealight allocates on each GPU that the model uses: `"2GiB"`, or a
    /// share of the card such as `"30%"`. It is rounded down to the driver's steps of 32 MiB, unless
    /// it is smaller than one. Default: what is free now.
    pub fn gpu_memory(mut self, budget: impl std::fmt::Display) -> Self {
        self.first().planning.budgets.gpu_memory = Some(budget.to_string());
        self
    }

    /// With `false` there is no plan and no recovery: the model runs as it is written,
    /// budgets are only limits, and running out is an error. Default: `true`.
    pub fn planned(mut self, is_planned: bool) -> Self {
        self.first().planning.is_off = !is_planned;
        self.first().planning.set_probes(None);
        self.first().passes.micro_batching.planned_tokens = None;
        self
    }

    /// See [`Optimizer::eight_bit_state`](crate::Optimizer::eight_bit_state). Default: `false`.
    pub fn eight_bit_state(self, has_8_bit_state: bool) -> Self {
        Self { optimizer: self.optimizer.eight_bit_state(has_8_bit_state), ..self }
    }

    /// Fixes the first weights, the order of the examples and the dropout masks. Weights that
    /// have been used already, if only in one `forward`, keep their values. Default: 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.first().passes.seed = seed;
        self
    }

    /// The examples in each update. Default: 32, as in Keras.
    pub fn batch_size(mut self, examples: usize) -> Self {
        self.batches.size = BatchSize::Examples(examples);
        self
    }

    /// Fills each batch up to a number of tokens, and not of examples.
    pub fn batch_tokens(mut self, tokens: usize) -> Self {
        self.batches.size = BatchSize::Tokens(tokens);
        self
    }

    /// The examples in each pass. It changes memory and time, and the result only by rounding.
    /// Default: planned.
    pub fn micro_batch(mut self, examples: impl Into<Option<usize>>) -> Self {
        self.first().passes.micro_batching.examples = examples.into();
        self
    }

    /// The tokens in each pass, which evens out the memory of passes. A longer example runs alone.
    pub fn micro_batch_tokens(mut self, tokens: impl Into<Option<usize>>) -> Self {
        self.first().passes.micro_batching.tokens = tokens.into();
        self
    }

    /// Whether each epoch shuffles the whole data set. Default: `true`.
    pub fn shuffle(mut self, shuffle: bool) -> Self {
        self.batches.shuffle = shuffle;
        self
    }

    /// Whether examples of similar length share a batch. Default: `false`.
    pub fn bucket_by_length(mut self, bucket_by_length: bool) -> Self {
        self.batches.bucket_by_length = bucket_by_length;
        self
    }

    /// Ends an epoch after so many batches, which endless data needs. Default: one pass over the data.
    pub fn steps_per_epoch(mut self, steps: impl Into<Option<usize>>) -> Self {
        self.batches.steps_per_epoch = steps.into();
        self
    }

    /// See [`Optimizer::clip_norm`](crate::Optimizer::clip_norm). Default: no clipping.
    pub fn clip_norm(self, norm: f64) -> Self {
        Self { optimizer: self.optimizer.clip_norm(norm), ..self }
    }

    /// The rates of the [groups](Self::group) so far change in proportion. Default: the one that
    /// the algorithm was made with.
    pub fn learning_rate(mut self, learning_rate: f64) -> Self {
        self.optimizer.set_learning_rate(learning_rate);
        self
    }

    /// Default: a constant learning rate.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { optimizer: self.optimizer.schedule(schedule), ..self }
    }

    /// See [`Optimizer::schedule_with`](crate::Optimizer::schedule_with). Default: none.
    pub fn schedule_with(
        self,
        name: &str,
        factor: impl Fn(usize) -> f64 + Send + Sync + 'static,
    ) -> Self {
        Self { optimizer: self.optimizer.schedule_with(name, factor), ..self }
    }

    /// Gives some parameters an algorithm of their own: see
    /// [`Optimizer::group`](crate::Optimizer::group). The model need not be prepared.
    pub fn group(mut self, group: ParameterGroup<'_>, algorithm: impl Into<Algorithm>) -> Self
    where
        M: Module,
    {
        self.workers.iter_mut().for_each(|worker| worker.planning.forget_plan());
        let named = self.passes().model.named_parameters();
        let name =
            |own| named.iter().find(|(_, other)| other.is_same(own)).map(|(name, _)| name.clone());
        let names = Vec::from_iter(self.optimizer.parameters.iter().map(name));
        Self {
            optimizer: self.optimizer.group_with_names(&group, algorithm.into(), &names),
            ..self
        }
    }

    /// Keeps an exponential moving average of the weights, as [`Optimizer::ema`](crate::Optimizer::ema)
    /// does. The average is what is validated and saved, and what the model holds when `fit`
    /// succeeds. Training on, resumed or by another `fit`, starts from the last step's weights.
    ///
    /// It takes one copy of the trained weights, which the plan keeps with the optimizer's state,
    /// and another in each checkpoint. Default: none.
    pub fn ema(mut self, decay: f64) -> Self {
        self.first().planning.forget_plan();
        Self { optimizer: self.optimizer.ema(decay), ..self }
    }

    /// Data to evaluate on after each epoch and at the end. An empty data set is the same as none.
    pub fn validation(mut self, data: &Dataset) -> Self {
        self.first().planning.set_probes(None);
        Self { validation: (!data.is_empty()).then(|| Validation::Data(data.clone())), ..self }
    }

    /// Validates with code of your own, for a metric such as BLEU that is no sum over batches. It is
    /// given the model and an inference pass to call it in. It takes the place of
    /// [`validation`](Self::validation).
    pub fn validator(self, validate: impl FnMut(&M, &Pass) -> Result<Metrics> + Send + 'a) -> Self {
        Self { validation: Some(Validation::Own(shared(validate))), ..self }
    }

    /// Adds to each validation's metrics those of your own code, such as BLEU beside the loss. It
    /// is called as a [`validator`](Self::validator) is, and not at all without a validation.
    pub fn further_metrics(
        self,
        measure: impl FnMut(&M, &Pass) -> Result<Metrics> + Send + 'a,
    ) -> Self {
        Self { further_metrics: Some(shared(measure)), ..self }
    }

    /// Ends the run with the weights of its best validated epoch, which are then the ones that are
    /// validated, saved and used. A run that ends within an epoch keeps its last weights if they
    /// are better still. Default: the last weights, as also without validation.
    ///
    /// It takes one copy of the weights, in host memory or on disk as the plan says, and in each
    /// checkpoint. Training on, resumed or by another `fit`, starts from the last step.
    /// [`Checkpoints::average`] takes its place, and a run that began without it ends without it.
    pub fn keep_best(mut self, monitor: Monitor) -> Self {
        self.first().planning.forget_plan();
        Self { best: Some(BestEpoch::new(monitor, &self.optimizer.parameters)), ..self }
    }

    /// Adds a callback. They run in the order in which they were added.
    pub fn callback(mut self, callback: impl Callback + 'a) -> Self {
        self.first().planning.forget_plan();
        self.callbacks.push(Box::new(callback));
        self
    }

    /// A folder for checkpoints and the finished model: a path, or [`Checkpoints`]. Default: none.
    pub fn checkpoints(self, checkpoints: impl Into<Checkpoints>) -> Self {
        Self { checkpoints: Some(checkpoints.into()), folder: None, ..self }
    }

    /// Keeps an event file for TensorBoard in `folder`: each step's loss and learning rate, each
    /// epoch's metrics, and memory. A resumed run goes on with its events, and a new run replaces
    /// them. A failure to write is a warning. Default: none.
    pub fn tensorboard(self, folder: impl Into<PathBuf>) -> Self {
        Self { events: Some(EventLog::new(folder.into())), ..self }
    }

    /// Keeps a page about the run at `path`, with its curves, memory, slowest ops, layers and plan.
    /// It is written every half minute and when `fit` returns, with an error too. Any file there
    /// but such a page is refused. A few early steps are profiled for it. A failure to write is a warning. Default: none.
    ///
    /// ```
    /// # use tealight_data::{Dataset, Field};
    /// # use tealight_nn::SoftmaxHead;
    /// # use tealight_train::{Adam, Trainer};
    /// # let data = Dataset::from_arrays([Field::float_rows([0., 1.], &[1])?], [Field::id_rows([0, 1])])?;
    /// # let (model, folder) = (SoftmaxHead::new(1, 2), tempfile::tempdir()?);
    /// # let folder = folder.path();
    /// Trainer::new(&model, Adam::new(1e-3))
    ///     .tensorboard(folder)
    ///     .html_report(folder.join("report.html"))
    ///     .fit(&data, 3)?;
    /// assert!(folder.join("report.html").exists());
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn html_report(self, path: impl Into<PathBuf>) -> Self {
        Self { report: Some(Report::new(path.into())), ..self }
    }

    /// What the [page](Self::html_report) calls the classes of [`Score::macro_f1`](crate::Score::macro_f1),
    /// and those of the pictures with the worst answers. Default: their ids.
    pub fn class_names(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { class_names: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Lets another thread stop `fit`. Once `flag` is `true`, the run finishes its step, saves a
    /// checkpoint if it has a folder, and returns [`Stopped`](crate::TrainError::Stopped). Clear
    /// the flag and repeat the call, or resume from the checkpoint, to continue exactly.
    pub fn stop_flag(self, flag: Arc<AtomicBool>) -> Self {
        Self { stop_flag: Some(flag), ..self }
    }

    /// Whether to show progress on standard error. Default: `true`.
    pub fn progress(self, shows_progress: bool) -> Self {
        Self { shows_progress, ..self }
    }
}

/// The lock is inside the closure, because a `Mutex<dyn FnMut + 'a>` would make `Trainer` invariant in `'a`.
fn shared<'a, M>(
    validate: impl FnMut(&M, &Pass) -> Result<Metrics> + Send + 'a,
) -> Validator<'a, M> {
    let validate = Mutex::new(validate);
    Arc::new(move |model, pass| {
        validate.lock().unwrap_or_else(PoisonError::into_inner)(model, pass)
    })
}
