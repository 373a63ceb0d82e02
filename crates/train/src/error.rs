use std::path::PathBuf;

/// Why a run stopped or could not start. [`Error::downcast_ref`](tealight_core::Error::downcast_ref)
/// finds it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its variant's fields")]
pub enum TrainError {
    /// The weights are as they were before the step.
    #[error("step {step}: {cause}. {advice}")]
    #[non_exhaustive]
    NotFinite { step: usize, cause: String, advice: &'static str },

    #[error("the {which} data has no targets to learn from or to score")]
    #[non_exhaustive]
    NoTargets { which: &'static str },

    /// No plan fits. The sizes are the smallest budgets that work, for those that were too small.
    #[error("{explanation}")]
    #[non_exhaustive]
    DoesNotFit { memory_bytes: Option<usize>, gpu_memory_bytes: Option<usize>, explanation: String },

    /// Ctrl-C or SIGTERM. Nothing is lost.
    #[error("interrupted after step {step}, and saved to {checkpoint}. Go on with --resume")]
    #[non_exhaustive]
    Interrupted { step: usize, signal: i32, checkpoint: PathBuf },

    #[error("another run is writing to {folder}. Wait for it to end, or choose another folder")]
    #[non_exhaustive]
    FolderInUse { folder: PathBuf },

    #[error(
        "{folder} holds the results of an earlier run. Go on with it (--resume), replace it \
         (--overwrite), or choose another folder"
    )]
    #[non_exhaustive]
    FolderHasResults { folder: PathBuf },

    #[error(
        "{folder} holds {found}, but no good checkpoint to resume from. Start again in another \
         folder, or in this one with --overwrite"
    )]
    #[non_exhaustive]
    NothingToResume { folder: PathBuf, found: &'static str },

    #[error(
        "cannot resume from {checkpoint}: {what} has changed, from {then} to {now}. Undo the \
         change, or start a new run in another folder"
    )]
    #[non_exhaustive]
    Changed { checkpoint: PathBuf, what: String, then: String, now: String },

    #[error("worker {worker} has stopped: {cause}")]
    #[non_exhaustive]
    WorkerFailed { worker: usize, cause: String },

    #[error(
        "the workers differ in {what}: worker 0 has {first}, and worker {worker} has {other}. Give all \
         the same data and flags"
    )]
    #[non_exhaustive]
    WorkersDiffer { what: String, first: String, worker: usize, other: String },

    #[error(
        "worker {} is {}, but worker {} is {}. All must run the same program and make the same calls",
        workers[0], doing[0], workers[1], doing[1]
    )]
    #[non_exhaustive]
    WorkersOutOfStep { workers: [usize; 2], doing: [String; 2] },

    #[error("no metric is called {name:?}. The task has {known}")]
    #[non_exhaustive]
    UnknownMetric { name: String, known: String },
}

impl From<TrainError> for tealight_core::Error {
    fn from(error: TrainError) -> Self {
        Self::other(error)
    }
}
