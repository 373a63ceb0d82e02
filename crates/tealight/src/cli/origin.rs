//! What a run's checkpoints record of its flags: the model that it started from, and its split.

use std::path::Path;
use std::sync::OnceLock;

use tealight_sys::{checksum, finish_saving};

use super::Flags;
use super::flags::Validation;
use crate::train::{Checkpoints, MODEL_FILE};
use crate::{ErrorKind, Result};

const MODEL_KEY: &str = "--model";
const LIMIT_KEY: &str = "--validation limit";
const NONE: &str = "none";
/// The share that is held out without `--validation`, and the limit on its examples.
pub(super) const DEFAULT_FRACTION: f64 = 0.2;
const VALIDATION_LIMIT: usize = 10_000;

/// Each value is computed once, before the run changes its folder.
#[derive(Debug, Default)]
pub(super) struct Origin {
    given_model: OnceLock<String>,
    recorded_model: OnceLock<Option<String>>,
    validation_limit: OnceLock<Option<usize>>,
}

impl Flags {
    /// As [`model`](Self::model), for a program that itself refuses to resume from another model,
    /// as the [`jobs`](crate::jobs) do. Checkpoints then store no checksum of it, which would take
    /// one more read of all its weights. Call it before [`configure`](Self::configure).
    pub fn model_that_the_job_checks(&self) -> Option<&Path> {
        self.origin.given_model.get_or_init(|| "a job's model".into());
        self.model()
    }

    pub(super) fn with_origin(&self, checkpoints: Checkpoints) -> Checkpoints {
        let limit = match self.validation {
            // An explicit `--validation 0.2` is the default split without its limit.
            Some(Validation::Fraction(DEFAULT_FRACTION)) => None,
            _ => self.validation_limit(),
        };
        checkpoints
            .attach(MODEL_KEY, self.recorded_model().unwrap_or_else(|| self.given_model()))
            .attach(LIMIT_KEY, limit.map_or(NONE.into(), |limit| limit.to_string()))
    }

    /// The limit that the resumed run used, or else the run of `--model`, so that a model is never
    /// validated on its training data. Version 0.1 had no limit, and recorded none.
    pub(super) fn validation_limit(&self) -> Option<usize> {
        *self.origin.validation_limit.get_or_init(|| {
            let folders = self.out.iter().filter(|_| self.resume).chain(&self.model);
            let mut runs = folders.map(|folder| Checkpoints::new(folder).resume(true));
            let recorded = runs.find_map(|run| match run.attached(LIMIT_KEY).ok()? {
                Some(limit) => Some(limit.parse().ok()),
                None => run.will_resume().ok()?.then_some(None),
            });
            recorded.unwrap_or(Some(VALIDATION_LIMIT))
        })
    }

    /// A resumed run loads its checkpoint's weights, so another `--model` would be ignored.
    pub(super) fn expect_same_model(&self) -> Result<()> {
        let Some((then, folder)) = self.recorded_model().zip(self.out.as_ref()) else {
            return Ok(());
        };
        // By now the run may have replaced the model that it started from.
        if self.is_own_model() || then == self.given_model() {
            return Ok(());
        }
        Err(ErrorKind::Setting.error(format!(
            "cannot resume the run in {}: --model has changed, from {then} to {}. Undo the change, \
             or start a new run in another folder",
            folder.display(),
            self.given_model()
        )))
    }

    /// Whether `--model` and `--out` are one folder.
    pub(super) fn is_own_model(&self) -> bool {
        let canonical = |path: &Option<std::path::PathBuf>| path.as_ref()?.canonicalize().ok();
        canonical(&self.model).is_some_and(|model| Some(model) == canonical(&self.out))
    }

    fn recorded_model(&self) -> Option<&str> {
        let read = || {
            let run = Checkpoints::new(self.out.as_ref()?).resume(self.resume);
            run.attached(MODEL_KEY).ok()?
        };
        self.origin.recorded_model.get_or_init(read).as_deref()
    }

    fn given_model(&self) -> &str {
        let identify = || self.model.as_deref().map_or(NONE.into(), identity);
        self.origin.given_model.get_or_init(identify)
    }
}

/// Identifies local weights by their checksum, so that they may move, and a hub model by its name.
fn identity(model: &Path) -> String {
    // Any error is reported later, when the model is read.
    let _ = finish_saving(model);
    let files = [model.join(MODEL_FILE), model.join("pytorch_model.bin"), model.into()];
    let content = files.iter().find_map(|path| checksum(&path.canonicalize().ok()?).ok());
    content.map_or_else(
        || model.display().to_string(),
        |checksum| format!("the weights with checksum {checksum}"),
    )
}
