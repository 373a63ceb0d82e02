//! A run's checkpoints: what goes into them, when they are written, and going on from one.

use std::path::PathBuf;

use tealight_core::{Error, Result, notice};
use tealight_data::Dataset;
use tealight_nn::{Module, Summary};

use super::{Fit, Trainer};
use crate::{
    TrainError,
    checkpoint::{Folder, Recipe, Snapshot},
    signals::Listener,
};

impl<M: Module> Trainer<'_, M> {
    /// Devices, precision, micro-batches and the run's length are free to change, so they are not here.
    pub(super) fn recipe(&self, data: &Dataset, summary: &Summary) -> Recipe {
        let examples = data.len().map_or("an iterator".into(), |len| format!("{len} examples"));
        let mut recipe = vec![
            (
                "the training data".into(),
                format!("{examples} (fingerprint {:016x})", data.fingerprint()),
            ),
            ("the batching".into(), self.batches.to_string()),
            ("the seed".into(), self.passes.seed.to_string()),
            ("the optimizer".into(), self.optimizer.algorithm.name().into()),
            (
                "the optimizer's state".into(),
                if self.optimizer.has_8_bit_state { "8 bits" } else { "32 bits" }.into(),
            ),
            ("the number of callbacks".into(), self.callbacks.len().to_string()),
        ];
        recipe.extend(
            summary
                .rows()
                .iter()
                .map(|layer| (format!("layer `{}`", layer.name), format!("({})", layer.shape))),
        );
        recipe
    }
}

impl<'a, M: Module> Fit<'_, 'a, M> {
    pub(super) fn open_folder(&mut self) -> Result<()> {
        let Some(options) = self.trainer.checkpoints.clone() else { return Ok(()) };
        if self.trainer.folder.is_none() {
            let (folder, checkpoint) = Folder::open(&options)?;
            if let Some((path, file)) = checkpoint {
                self.snapshot().0.restore(&path, file)?;
                (self.is_saved, self.trainer.planning.in_effect) = (true, None);
                let news = if self.is_over() || self.has_all_steps() {
                    "the run is already finished"
                } else {
                    "resuming"
                };
                self.progress.line(&format!(
                    "{news} at step {}, from {}",
                    self.trainer.history.steps(),
                    path.display()
                ));
            }
            self.trainer.folder = Some(folder);
        }
        Ok(())
    }

    /// From now on a signal waits for a checkpoint. Before, it ends the process, and nothing is lost.
    pub(super) fn listen(&mut self) -> Result<()> {
        let is_wanted =
            self.trainer.checkpoints.as_ref().is_some_and(|options| options.handles_signals);
        self.listener = is_wanted.then(Listener::new).transpose()?;
        Ok(())
    }

    /// Saves, and lets a signal end the process while `work` runs, since that cannot be cut short.
    pub(super) fn without_listening<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.listener.is_none() || !(self.is_saved || self.save().is_ok()) {
            return work(self);
        }
        self.stop_if_interrupted()?;
        self.listener = None;
        work(self).and_then(|result| self.listen().map(|()| result))
    }

    /// Keeps the work so far when a run that did fit no longer does.
    pub(super) fn save_if_crowded_out(&mut self, error: Error) -> Error {
        let Some(TrainError::DoesNotFit { memory_bytes, gpu_memory_bytes, explanation }) =
            error.downcast_ref().filter(|_| self.is_probed)
        else {
            return error;
        };
        let saved = match self.save() {
            Ok(Some(path)) => format!("It is saved to {}: go on with --resume", path.display()),
            Ok(None) => {
                "It has no folder for checkpoints, but the model is as that step left it".into()
            }
            Err(error) => format!("It could not be saved: {error}"),
        };
        let step = self.trainer.history.steps();
        let explanation = format!("the run stopped after step {step}. {saved}.\n{explanation}");
        TrainError::DoesNotFit {
            memory_bytes: *memory_bytes,
            gpu_memory_bytes: *gpu_memory_bytes,
            explanation,
        }
        .into()
    }

    pub(super) fn signal(&self) -> Option<i32> {
        self.listener.as_ref()?.received()
    }

    pub(super) fn stop_if_interrupted(&mut self) -> Result<()> {
        let Some(signal) = self.signal() else { return Ok(()) };
        let checkpoint = self.save()?.unwrap_or_default();
        Err(TrainError::Interrupted { step: self.trainer.history.steps(), signal, checkpoint }
            .into())
    }

    pub(super) fn snapshot(&mut self) -> (Snapshot<'_, 'a>, Option<&mut Folder>) {
        let Trainer { passes, optimizer, position, history, callbacks, folder, planning, .. } =
            &mut *self.trainer;
        let (recipe, parameters) = (&self.recipe, passes.model.named_parameters());
        (
            Snapshot {
                recipe,
                parameters,
                optimizer,
                position,
                history,
                callbacks,
                plan: &mut planning.remembered,
            },
            folder.as_mut(),
        )
    }

    pub(super) fn save(&mut self) -> Result<Option<PathBuf>> {
        let (snapshot, Some(folder)) = self.snapshot() else { return Ok(None) };
        let path =
            folder.save(snapshot.history.steps(), |path, texts| snapshot.write(path, texts))?;
        self.is_saved = true;
        Ok(Some(path))
    }

    /// Stopping for a full disk would save nothing either, and there may be room by the next time.
    pub(super) fn save_or_warn(&mut self) {
        if let Err(error) = self.save() {
            self.progress.aside(|| notice(format_args!("{error}. Training goes on")));
        }
    }
}
