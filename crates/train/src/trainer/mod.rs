//! The trainer: its options, and `fit`, `evaluate` and `predict`.

mod batches;
mod fit;
mod limits;
mod options;
mod passes;

use batches::BatchOptions;
use fit::Length;
use limits::Limits;
use passes::Passes;
use tealight_core::{Device, Error, MemoryLimit, Pass, Precision, Result, Tensor};
use tealight_data::Dataset;
use tealight_nn::{Model, Module, Summary};

use crate::{
    Algorithm, Callback, Checkpoints, Classification, History, Metrics, Optimizer, Task,
    TrainError,
    checkpoint::{Folder, Position},
};

/// Trains, evaluates and runs a model.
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
    passes: Passes<'a, M>,
    optimizer: Optimizer,
    batches: BatchOptions,
    validation: Option<Validation<'a, M>>,
    callbacks: Vec<Box<dyn Callback + 'a>>,
    checkpoints: Option<Checkpoints>,
    gpu_memory: Option<String>,
    shows_progress: bool,

    position: Position,
    history: History,
    /// The epochs and steps of the earlier calls of `fit`.
    fitted: (usize, usize),
    /// The fingerprint of the data that `position` is in.
    fitted_data: Option<u64>,
    folder: Option<Folder>,
    limits: Limits,
}

type Validator<'a, M> = Box<dyn Fn(&M, &Pass) -> Result<Metrics> + 'a>;

enum Validation<'a, M> {
    Data(Dataset),
    Own(Validator<'a, M>),
}

impl<'a, M: Model> Trainer<'a, M> {
    /// A trainer for [`Classification`], on the CPU.
    pub fn new(model: &'a M, algorithm: impl Into<Algorithm>) -> Self {
        Self::with_task(model, algorithm, Classification::new())
    }
}

impl<'a, M: Module> Trainer<'a, M> {
    /// A trainer for any task, and for a module that only its task knows how to call.
    pub fn with_task(
        model: &'a M,
        algorithm: impl Into<Algorithm>,
        task: impl Task<M> + 'a,
    ) -> Self {
        let (task, device, precision) = (Box::new(task), Device::cpu(), Precision::F32);
        Self {
            passes: Passes { model, task, device, precision, seed: 0, micro_batch: None },
            optimizer: Optimizer::new(algorithm, model.parameters()),
            batches: BatchOptions::default(),
            validation: None,
            callbacks: Vec::new(),
            checkpoints: None,
            gpu_memory: None,
            shows_progress: true,
            position: Position::default(),
            history: History::default(),
            fitted: (0, 0),
            fitted_data: None,
            folder: None,
            limits: Limits::default(),
        }
    }

    /// Where each layer will live and run under this trainer. It allocates nothing.
    pub fn summary(&self) -> Summary {
        let Passes { model, device, precision, seed, .. } = self.passes;
        model.prepare(device, seed);
        Summary::new(model, device, precision)
    }

    /// Trains for so many epochs, counted from the run's start even if it is resumed.
    ///
    /// After a call that succeeded, another one trains for that many more. After an error the
    /// weights are those of the last whole step, and the same call goes on from there.
    pub fn fit(&mut self, data: &Dataset, epochs: usize) -> Result<History> {
        self.run(data, Length::Epochs(self.fitted.0.saturating_add(epochs)))
    }

    /// The same for a number of updates, over as many epochs as that takes. With 0 it only validates.
    pub fn fit_steps(&mut self, data: &Dataset, steps: usize) -> Result<History> {
        self.run(data, Length::Steps(self.fitted.1.saturating_add(steps)))
    }

    /// What the run has done so far, also after an error.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// The task's metrics on all of `data`, with dropout off. The batch size does not change them.
    pub fn evaluate(&mut self, data: &Dataset) -> Result<Metrics> {
        self.prepare()?;
        Ok(self.evaluate_until(data, || false)?.unwrap_or_default())
    }

    /// The task's answers for all of `data`, in its order, on the CPU.
    pub fn predict(&mut self, data: &Dataset) -> Result<Tensor> {
        let mut parts = Vec::new();
        self.predict_each(data, |part| {
            parts.push(part.to_device(Device::cpu())?);
            Ok(())
        })?;
        if parts.is_empty() {
            return Err(Error::other("there are no examples to make predictions for"));
        }
        Tensor::concatenate(&Vec::from_iter(&parts), 0)
    }

    /// The same a few examples at a time, for answers that would not fit in memory together.
    pub fn predict_each(
        &mut self,
        data: &Dataset,
        mut receive: impl FnMut(Tensor) -> Result<()>,
    ) -> Result<()> {
        self.prepare()?;
        data.batches(&self.batches.in_order(), 0, 0)?
            .try_for_each(|batch| self.passes.predict(&batch?, &mut receive))
    }

    /// An inference pass on this trainer's device and in its precision, to call the model in.
    pub fn inference(&mut self) -> Result<Pass> {
        self.prepare().map(|_| self.passes.inference())
    }

    /// Checks the options, places the model and limits the cards that it uses.
    fn prepare(&mut self) -> Result<Summary> {
        if self.passes.micro_batch == Some(0) {
            return Err(Error::setting("the micro-batch size", 0, "at least 1"));
        }
        let summary = self.summary();
        summary.rows().iter().try_for_each(|layer| layer.precision.check(layer.device))?;
        self.optimizer
            .scale_loss(summary.rows().iter().any(|layer| layer.precision == Precision::MixedF16));
        if let Some(limit) =
            self.gpu_memory.as_deref().map(str::parse::<MemoryLimit>).transpose()?
        {
            let mut cards = summary.devices().into_iter().filter(|device| !device.is_cpu());
            cards.try_for_each(|card| self.limits.set(card, limit))?;
        }
        Ok(summary)
    }

    /// `None` if it gave up.
    fn evaluate_until(
        &self,
        data: &Dataset,
        gives_up: impl Fn() -> bool,
    ) -> Result<Option<Metrics>> {
        let mut metrics = Metrics::default();
        for batch in data.batches(&self.batches.in_order(), 0, 0)? {
            if gives_up() {
                return Ok(None);
            }
            metrics.add(&self.passes.evaluate(&batch?, self.history.steps())?);
        }
        if metrics.targets() == 0 {
            return Err(TrainError::NoTargets { which: "validation" }.into());
        }
        Ok(Some(metrics))
    }
}
