//! Saving the final model, and checking before training that it can be saved.

use tealight_core::internal::ParameterExt;
use tealight_core::{ErrorKind, Result};
use tealight_data::Dataset;
use tealight_nn::Module;

use super::{Fit, Length};
use crate::checkpoint::ModelFiles;
use crate::{ExtraFiles, History, Trainer};

impl<M: Module> Trainer<'_, M> {
    /// [`fit_steps`](Self::fit_steps), or else [`fit`](Self::fit), with more files in the saved model.
    #[doc(hidden)]
    pub fn fit_with(
        &mut self,
        data: &Dataset,
        (steps, epochs): (Option<usize>, usize),
        extra_files: ExtraFiles<'_>,
    ) -> Result<History> {
        let length = match steps {
            Some(steps) => Length::Steps(self.fitted.1.saturating_add(steps)),
            None => Length::Epochs(self.fitted.0.saturating_add(epochs)),
        };
        self.run(data, length, Some(extra_files))
    }
}

impl<M: Module> Fit<'_, '_, M> {
    /// Call this before the run changes anything in its folder.
    pub(super) fn check_model_files(&mut self) -> Result<()> {
        let model = self.trainer.passes().model.clone();
        let state = || {
            let parameters = model.parameters().into_iter();
            Vec::from_iter(parameters.map(|own| (own.version(), own.is_frozen())))
        };
        self.with_model_files("checking the folder", |files| {
            let before = state();
            files.check()?;
            (state() == before).then_some(()).ok_or_else(|| {
                ErrorKind::Setting.error(format!(
                    "{} holds other files, so `Job::save` was tried before training, and it has \
                     changed the model. Save without changing it, or choose an empty folder",
                    files.folder.display()
                ))
            })
        })
    }

    pub(super) fn save_model(&mut self) -> Result<()> {
        self.with_model_files("saving the model", |files| files.save())
    }

    fn with_model_files(
        &mut self,
        topic: &str,
        work: impl FnOnce(&mut ModelFiles<'_, '_>) -> Result<()>,
    ) -> Result<()> {
        let Trainer { workers, folder, parallel, .. } = &*self.trainer;
        // A run that only evaluates leaves the results of the one that it would have replaced.
        let folder = folder.as_ref().filter(|folder| self.is_probed || !folder.holds_old_run());
        let outcome = folder.map_or(Ok(()), |folder| {
            let parameters = workers[0].passes.model.named_parameters();
            work(&mut folder.model_files(parameters, self.extra_files.as_mut())?)
        });
        parallel.processes.agree(topic, outcome).map(drop)
    }
}
