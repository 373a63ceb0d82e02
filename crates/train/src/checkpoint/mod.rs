//! Saving a run so that it can resume exactly.

mod files;
mod folder;
mod format;
mod model_files;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use files::checkpoint_files;
pub(crate) use folder::Folder;
pub(crate) use format::{NamedValues, Position, Snapshot};
pub use model_files::ExtraFiles;
pub(crate) use model_files::ModelFiles;
use tealight_core::Result;

/// The name of the saved model in a run's folder.
pub const MODEL_FILE: &str = tealight_sys::WEIGHTS_FILE;
/// The subfolder of a run's folder that has its checkpoints.
const CHECKPOINTS_FOLDER: &str = "checkpoints";
const LOCK_FILE: &str = ".lock";

/// A run's folder, and how it is used. A path alone converts to the defaults.
///
/// A checkpoint goes to `checkpoints/` in the folder after each epoch, every ten minutes, on Ctrl-C
/// or SIGTERM, and at the end. The finished model is [`MODEL_FILE`]. A run that would replace a
/// file that tealight did not write is refused before it trains.
///
/// ```
/// # use tealight_data::{Dataset, Field};
/// # use tealight_nn::SoftmaxHead;
/// # use tealight_train::{Adam, Checkpoints, Trainer};
/// # let folder = std::env::temp_dir().join(format!("tealight-doc-{}", std::process::id()));
/// # let data = Dataset::from_arrays([Field::float_rows([-1.0, 1.0], &[1])?], [Field::id_rows([0, 1])])?;
/// let run = |epochs| {
///     let model = SoftmaxHead::new(1, 2);
///     let checkpoints = Checkpoints::new(&folder).resume(true);
///     Trainer::new(&model, Adam::new(0.1)).checkpoints(checkpoints).fit(&data, epochs)
/// };
/// let first = run(2)?;
/// let resumed = run(5)?; // trains for three more
/// assert_eq!(&resumed.losses()[..2], first.losses());
/// # std::fs::remove_dir_all(&folder)?;
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Checkpoints {
    folder: PathBuf,
    every_steps: Option<usize>,
    keep: usize,
    pub(crate) averaged: usize,
    attachments: BTreeMap<String, String>,
    resumes: bool,
    overwrites: bool,
    pub(crate) handles_signals: bool,
}

impl Checkpoints {
    /// The most work that a crash can cost, however long an epoch is.
    const MAX_INTERVAL: Duration = Duration::from_secs(600);

    /// A folder that is made if it is missing. Only one run at a time can use it.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            every_steps: None,
            keep: 3,
            averaged: 1,
            attachments: BTreeMap::new(),
            resumes: false,
            overwrites: false,
            handles_signals: true,
        }
    }

    /// The run's folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Also saves after every so many updates.
    pub fn every(self, steps: impl Into<Option<usize>>) -> Self {
        Self { every_steps: steps.into(), ..self }
    }

    /// How many checkpoints to keep. The newest always stays, and after it those that
    /// [`average`](Self::average) would use come first. Default: 3.
    pub fn keep(self, keep: usize) -> Self {
        Self { keep, ..self }
    }

    /// Ends the run with the mean of the weights in this many checkpoints: the last, and the newest
    /// that were written after an epoch or [`every`](Self::every) so many steps. At least that many
    /// are kept. The mean is validated and saved, but a resumed run continues from the last
    /// checkpoint. The files are read in chunks, so averaging needs no extra memory. Default: 1.
    pub fn average(self, checkpoints: usize) -> Self {
        Self { averaged: checkpoints, ..self }
    }

    /// Stores a text in every checkpoint. Use it for what a resumed run needs before it can build
    /// its trainer, such as a learnt vocabulary.
    pub fn attach(mut self, name: &str, text: impl Into<String>) -> Self {
        self.attachments.insert(format::attachment_key(name), text.into());
        self
    }

    /// What was [attached](Self::attach) to the checkpoint that a run would resume from, if any.
    pub fn attached(&self, name: &str) -> Result<Option<String>> {
        self.resumed_metadata(&format::attachment_key(name))
    }

    /// Whether there is a checkpoint that a run would resume from.
    pub fn will_resume(&self) -> Result<bool> {
        Ok(self.resumed_metadata(format::VERSION_KEY)?.is_some())
    }

    /// Whether to go on from the newest good checkpoint. With none yet, the run starts from the
    /// beginning. Default: `false`.
    pub fn resume(self, resumes: bool) -> Self {
        Self { resumes, ..self }
    }

    /// Whether a run that starts from the beginning may replace an earlier run's results. A run
    /// that makes no step leaves them. Default: `false`, which refuses such a folder.
    pub fn overwrite(self, overwrites: bool) -> Self {
        Self { overwrites, ..self }
    }

    /// Whether Ctrl-C and SIGTERM finish the step, save, and end `fit` with
    /// [`Interrupted`](crate::TrainError::Interrupted). The program's own handlers are still
    /// called, and are restored when `fit` returns. Default: `true`.
    pub fn handle_signals(self, handles_signals: bool) -> Self {
        Self { handles_signals, ..self }
    }

    fn kept(&self) -> usize {
        self.keep.max(self.averaged)
    }

    fn is_due_after(&self, steps: usize) -> bool {
        self.every_steps.is_some_and(|every| steps.is_multiple_of(every))
    }

    pub(crate) fn resumed_state(&self) -> Result<Option<format::State>> {
        let text = self.resumed_metadata(format::STATE_KEY)?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()))
    }

    fn resumed_metadata(&self, key: &str) -> Result<Option<String>> {
        match self.resumes {
            true => folder::resumed_metadata(&self.folder, key),
            false => Ok(None),
        }
    }

    pub(crate) fn checkpoint_path(&self, name: &OsStr) -> PathBuf {
        self.folder.join(CHECKPOINTS_FOLDER).join(name)
    }

    /// The options that all workers must share. The folder's path may differ between machines.
    pub(crate) fn settings(&self) -> String {
        let Self { every_steps, resumes, handles_signals, .. } = self;
        format!("every {every_steps:?}, resume {resumes}, signals {handles_signals}")
    }
}

impl<P: AsRef<Path>> From<P> for Checkpoints {
    fn from(folder: P) -> Self {
        Self::new(folder.as_ref())
    }
}
