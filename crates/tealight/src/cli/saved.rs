//! The `--model` flag.

use std::path::PathBuf;

use tealight_sys::finish_saving;

use super::job::EarlyExit;
use super::{Flags, joined};
use crate::jobs::expect_finished;
use crate::train::MODEL_FILE;
use crate::{Error, ErrorKind, Module, Result};

impl Flags {
    /// Whether a saved model is evaluated on a validation file, and there is no other data.
    pub fn only_evaluates(&self) -> bool {
        self.has_only_model() && self.validation_path().is_some() && self.steps == Some(0)
    }

    /// Whether the run may update the model, which it does not with `--steps 0` or `--epochs 0`.
    pub fn takes_steps(&self) -> bool {
        self.steps.or(self.epochs) != Some(0)
    }

    /// Whether there is anything to train or evaluate. It is `false` for `--model` without data, so
    /// that a user's model is never trained on the built-in data. That is an error unless
    /// `has_question` says that the program has a prompt or other input to answer.
    pub fn should_fit(&self, has_question: bool) -> Result<bool> {
        self.expect_finished()?;
        if !self.has_only_model() || self.only_evaluates() {
            return Ok(true);
        }
        let wants_run = self.epochs.or(self.steps).is_some_and(|length| length > 0)
            || self.plan
            || self.profile.is_some()
            || [self.out.as_deref(), self.report.as_deref(), self.validation_path()]
                .iter()
                .any(Option::is_some);
        match has_question && !wants_run {
            true if joined().is_first() => Ok(false),
            true => Err(ErrorKind::Stopped.error(EarlyExit)),
            false => Err(ErrorKind::Setting.error(
                "--model needs --data to train on, or --validation FILE --steps 0 to evaluate on. \
                 Without either it only answers (see --help), and takes no --out, --report, --profile or --plan",
            )),
        }
    }

    /// A file in the folder of `--model`.
    pub fn model_file(&self, name: &str) -> Result<Option<PathBuf>> {
        let Some(folder) = self.model() else { return Ok(None) };
        finish_saving(folder)?;
        if !folder.join(name).is_file() {
            self.expect_finished()?;
            let expected = format!("a folder with {name} in it, as this program's --out makes");
            return Err(Error::setting("--model", folder.display(), expected));
        }
        Ok(Some(folder.join(name)))
    }

    /// Loads the weights of `--model`, if it is given.
    pub fn load(&self, model: &impl Module) -> Result<()> {
        self.model_file(MODEL_FILE)?.map_or(Ok(()), |path| model.load(path))
    }

    fn has_only_model(&self) -> bool {
        self.model.is_some() && self.data.is_empty() && !self.synthetic
    }

    fn expect_finished(&self) -> Result<()> {
        self.model.as_deref().map_or(Ok(()), |folder| expect_finished(folder, self.resume))
    }
}
