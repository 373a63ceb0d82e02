use std::path::PathBuf;

use tealight_core::{Error, ErrorKind};

/// Why a run stopped or could not start. Get it from an [`Error`] with [`Error::downcast_ref`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrainError {
    /// A loss or a gradient is NaN or infinite. The weights are as they were before the step.
    #[error("step {step}: {cause}. {advice}")]
    #[non_exhaustive]
    NotFinite {
        /// The step that failed, from 1.
        step: usize,
        /// What was not finite, and where.
        cause: String,
        /// What may help.
        advice: &'static str,
    },

    /// A data set is empty, or has no labels.
    #[error("the {which} data has no targets to learn from or to score")]
    #[non_exhaustive]
    NoTargets {
        /// `training` or `validation`.
        which: &'static str,
    },

    /// No plan fits in the memory budgets.
    #[error("{explanation}")]
    #[non_exhaustive]
    DoesNotFit {
        /// The smallest host budget that works, if the given one is too small.
        memory_bytes: Option<usize>,
        /// The smallest GPU budget that works, if the given one is too small.
        gpu_memory_bytes: Option<usize>,
        /// The whole message, with what else would help.
        explanation: String,
    },

    /// The run received Ctrl-C or SIGTERM, and has saved a checkpoint.
    #[error("interrupted after step {step}, and saved to {checkpoint}. Go on with --resume")]
    #[non_exhaustive]
    Interrupted {
        /// The steps that are done.
        step: usize,
        /// The signal's number.
        signal: i32,
        /// The checkpoint's file.
        checkpoint: PathBuf,
    },

    /// The trainer's [stop flag](crate::Trainer::stop_flag) was set. Nothing is lost.
    #[error("stopped after step {step}, as the program asked")]
    #[non_exhaustive]
    Stopped {
        /// The steps that are done.
        step: usize,
        /// The checkpoint's file. `None` without a folder, or if this call had nothing to save.
        checkpoint: Option<PathBuf>,
    },

    /// Another process holds the folder's lock.
    #[error("another run is writing to {folder}. Wait for it to end, or choose another folder")]
    #[non_exhaustive]
    FolderInUse {
        /// The run's folder.
        folder: PathBuf,
    },

    /// A new run would replace an old one.
    #[error(
        "{folder} holds the results of an earlier run. Go on with it (--resume), replace it \
         (--overwrite), or choose another folder. In code, those are options of `Checkpoints`"
    )]
    #[non_exhaustive]
    FolderHasResults {
        /// The run's folder.
        folder: PathBuf,
    },

    /// A run would replace a file that tealight did not write.
    #[error(
        "the run would replace {path}, which tealight did not write, or which has been changed \
         since. Move it away, or have the run write elsewhere"
    )]
    #[non_exhaustive]
    ForeignFile {
        /// The file.
        path: PathBuf,
    },

    /// A run would replace a file that the program reads.
    #[error(
        "the run would replace {path}, which is one of its inputs. Move it away, or have the run \
         write elsewhere"
    )]
    #[non_exhaustive]
    OutputIsInput {
        /// The file.
        path: PathBuf,
    },

    /// The folder has been used, but holds no checkpoint that opens.
    #[error(
        "{folder} holds {found}, but no good checkpoint to resume from. Start again in another \
         folder, or in this one with --overwrite"
    )]
    #[non_exhaustive]
    NothingToResume {
        /// The run's folder.
        folder: PathBuf,
        /// `a saved model` or `damaged checkpoints`.
        found: &'static str,
    },

    /// The data, the model or a setting differs from the checkpoint's.
    #[error(
        "cannot resume from {checkpoint}: {what} has changed, from {then} to {now}. Undo the \
         change, or start a new run in another folder"
    )]
    #[non_exhaustive]
    Changed {
        /// The checkpoint's file.
        checkpoint: PathBuf,
        /// The fact that differs, such as `the seed`.
        what: String,
        /// The value in the checkpoint.
        then: String,
        /// The value in this run.
        now: String,
    },

    /// Another worker has met an error.
    #[error("worker {worker} has stopped: {cause}")]
    #[non_exhaustive]
    WorkerFailed {
        /// The worker's index, from 0.
        worker: usize,
        /// The worker's error message.
        cause: String,
    },

    /// Workers were given different data or options.
    #[error(
        "the workers differ in {what}: worker 0 has {first}, and worker {worker} has {other}. Give all \
         the same data and flags"
    )]
    #[non_exhaustive]
    WorkersDiffer {
        /// The fact that differs, such as `the seed`.
        what: String,
        /// The first worker's value.
        first: String,
        /// The index of a worker that differs.
        worker: usize,
        /// That worker's value.
        other: String,
    },

    /// Workers have made different calls.
    #[error(
        "worker {} is {}, but worker {} is {}. All must run the same program and make the same calls",
        workers[0], doing[0], workers[1], doing[1]
    )]
    #[non_exhaustive]
    WorkersOutOfStep {
        /// The indices of two workers that disagree.
        workers: [usize; 2],
        /// What each is doing.
        doing: [String; 2],
    },

    /// A callback watches a metric that the task does not give.
    #[error("no metric is called {name:?}. The task has {known}")]
    #[non_exhaustive]
    UnknownMetric {
        /// The name that was asked for.
        name: String,
        /// The task's metrics, separated by commas.
        known: String,
    },
}

impl From<TrainError> for Error {
    fn from(error: TrainError) -> Self {
        use TrainError::*;
        let kind = match error {
            NotFinite { .. } => ErrorKind::NotFinite,
            NoTargets { .. } => ErrorKind::Data,
            DoesNotFit { .. } => ErrorKind::OutOfMemory,
            Interrupted { .. } | Stopped { .. } => ErrorKind::Stopped,
            FolderInUse { .. } | FolderHasResults { .. } => ErrorKind::File,
            NothingToResume { .. } | ForeignFile { .. } | OutputIsInput { .. } => ErrorKind::File,
            Changed { .. } | UnknownMetric { .. } => ErrorKind::Setting,
            WorkerFailed { .. } | WorkersDiffer { .. } | WorkersOutOfStep { .. } => {
                ErrorKind::Workers
            }
        };
        kind.error(error)
    }
}
