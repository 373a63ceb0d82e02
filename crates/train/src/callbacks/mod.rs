//! Code that runs between the steps of a run.

mod best_epoch;

mod csv_log;
mod early_stopping;
mod keep_best;
mod monitor;
mod plateau;
mod weight_copies;

use std::path::Path;

pub(crate) use best_epoch::{BestEpoch, BestState};
pub use csv_log::CsvLog;
pub use early_stopping::EarlyStopping;
pub use keep_best::KeepBest;
pub use monitor::Monitor;
pub use plateau::ReduceOnPlateau;
use tealight_core::{Parameter, Result};
use tealight_nn::{Module, save_without_base};

use crate::{History, Optimizer};

/// Observes and controls a run. Every method does nothing by default. A callback must be `Send`, so
/// that its trainer can move to another thread.
///
/// A checkpoint holds a callback's [`state`](Self::state) and [`tensors`](Self::tensors), so in a
/// resumed run it has seen each step and each epoch exactly once.
///
/// ```
/// # use tealight_core::Result;
/// # use tealight_data::{Dataset, Field};
/// # use tealight_nn::SoftmaxHead;
/// # use tealight_train::{Adam, Callback, Run, Trainer};
/// struct StopBelow(f32);
///
/// impl Callback for StopBelow {
///     fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
///         if run.history().losses().last().is_some_and(|&loss| loss < self.0) {
///             run.stop();
///         }
///         Ok(())
///     }
/// }
///
/// # let data = Dataset::from_arrays([Field::float_rows([-1.0, 1.0], &[1])?], [Field::id_rows([0, 1])])?;
/// # let model = SoftmaxHead::new(1, 2);
/// let mut trainer = Trainer::new(&model, Adam::new(0.5)).callback(StopBelow(0.1));
/// assert!(trainer.fit(&data, 1000)?.steps() < 1000);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[allow(unused_variables)]
pub trait Callback: Send {
    /// Once for each `fit`, before a checkpoint is read.
    fn at_start(&mut self, run: &mut Run<'_>) -> Result<()> {
        Ok(())
    }

    /// After each update.
    fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
        Ok(())
    }

    /// After each epoch and its validation. With an [EMA](crate::Trainer::ema), the model holds the
    /// average here and in [`at_end`](Self::at_end).
    fn after_epoch(&mut self, run: &mut Run<'_>) -> Result<()> {
        Ok(())
    }

    /// After the last checkpoint, and before the model is saved. Not called after an error, a
    /// signal or a stop flag.
    fn at_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        Ok(())
    }

    /// The state to save in checkpoints: always `Some`, or always `None`. A callback that has no
    /// state or tensors may be added or left out when a run is resumed.
    fn state(&self) -> Option<String> {
        None
    }

    /// Restores a state that [`state`](Self::state) returned.
    fn restore(&mut self, state: &str) -> Result<()> {
        Ok(())
    }

    /// The callback's own tensors, which checkpoints save and plans count. Return the same ones
    /// every time from [`at_start`](Self::at_start) on.
    fn tensors(&self) -> Vec<Parameter> {
        Vec::new()
    }
}

/// What a [`Callback`] may see and change.
pub struct Run<'a> {
    pub(crate) model: &'a dyn Module,
    pub(crate) optimizer: &'a mut Optimizer,
    pub(crate) history: &'a History,
    pub(crate) is_stopped: &'a mut bool,
    pub(crate) is_first_worker: bool,
}

impl Run<'_> {
    /// The history so far, including the latest step or epoch.
    pub fn history(&self) -> &History {
        self.history
    }

    /// The model's parameters and summary. To call the model, keep your own reference to it.
    pub fn model(&self) -> &dyn Module {
        self.model
    }

    /// The optimizer, with its learning rate and loss scale.
    pub fn optimizer(&self) -> &Optimizer {
        self.optimizer
    }

    /// Multiplies the learning rate from now on. A checkpoint remembers it.
    pub fn scale_learning_rate(&mut self, factor: f64) {
        self.optimizer.scale_learning_rate(factor);
    }

    /// Whether this process should print and write files. Callbacks run in all [`Workers`](crate::Workers).
    pub fn is_first_worker(&self) -> bool {
        self.is_first_worker
    }

    /// Saves the model's weights for [`Module::load`], but for frozen ones that stay in their files.
    /// Of several processes, only the first writes.
    pub fn save_model(&self, path: impl AsRef<Path>) -> Result<()> {
        match self.is_first_worker {
            true => save_without_base(&self.model.named_parameters(), path.as_ref()),
            false => Ok(()),
        }
    }

    /// Ends the run successfully before its next step. Resuming it makes no further steps.
    pub fn stop(&mut self) {
        *self.is_stopped = true;
    }
}

impl std::fmt::Debug for Run<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Run").field("steps", &self.history.steps()).finish_non_exhaustive()
    }
}

macro_rules! forward_callback {
    ($($pointer:ty),+) => {$(
        impl<C: Callback + ?Sized> Callback for $pointer {
            fn at_start(&mut self, run: &mut Run<'_>) -> Result<()> {
                C::at_start(self, run)
            }

            fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
                C::after_step(self, run)
            }

            fn after_epoch(&mut self, run: &mut Run<'_>) -> Result<()> {
                C::after_epoch(self, run)
            }

            fn at_end(&mut self, run: &mut Run<'_>) -> Result<()> {
                C::at_end(self, run)
            }

            fn state(&self) -> Option<String> {
                C::state(self)
            }

            fn restore(&mut self, state: &str) -> Result<()> {
                C::restore(self, state)
            }

            fn tensors(&self) -> Vec<Parameter> {
                C::tensors(self)
            }
        }
    )+};
}

// Passing `&mut callback` lets the program read the callback after the run.
forward_callback!(&mut C, Box<C>);
