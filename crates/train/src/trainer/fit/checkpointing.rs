//! Writing a run's checkpoints, and resuming from one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use tealight_core::{Error, ErrorKind, Precision, Result};
use tealight_data::Dataset;
use tealight_nn::{Module, Summary, TensorFile};

use super::{Fit, Trainer, data_fact};
use crate::checkpoint::{Folder, NamedValues, Snapshot};
use crate::planner::SavedPlan;
use crate::{Checkpoints, TrainError};

impl<M: Module> Trainer<'_, M> {
    /// The settings that must not change when a run resumes. Devices, workers, micro-batches, the
    /// run's length and, except for TF32, the precision may change.
    pub(super) fn recipe(&self, data: &Dataset, summary: &Summary) -> NamedValues {
        let states = self.callbacks.iter().filter_map(|callback| callback.state());
        let state_size = if self.optimizer.has_8_bit_state { "8 bits" } else { "32 bits" };
        let mut recipe = vec![
            ("the training data".into(), data_fact(data)),
            ("the batching".into(), self.batches.to_string()),
            ("the seed".into(), self.passes().seed.to_string()),
            ("the optimizer".into(), self.optimizer.algorithm.name()),
            ("the optimizer's state".into(), state_size.into()),
            ("the number of callbacks with state".into(), states.count().to_string()),
        ];
        for layer in summary.rows() {
            recipe.push((format!("layer `{}`", layer.name), format!("({})", layer.shape)));
        }
        for (index, parameter) in self.optimizer.parameters.iter().enumerate() {
            let named = |state| (format!("the optimizer of `{}`", parameter.name()), state);
            recipe.extend(self.optimizer.describe_state(index).map(named));
        }
        recipe.extend(self.optimizer.ema_decay().map(|_| ("the EMA".into(), "present".into())));
        let is_tf32 = self.passes().precision == Precision::Tf32
            || summary.rows().iter().any(|layer| layer.precision == Precision::Tf32);
        recipe.extend(is_tf32.then(|| ("TF32 (--precision tf32)".into(), "present".into())));
        recipe
    }

    /// Reads only what affects the plan from the checkpoint that `fit` would resume from.
    pub(in crate::trainer) fn load_saved_plans(&mut self) -> Result<()> {
        let options = self.checkpoints.as_ref().filter(|_| self.fitted_data.is_none());
        if let Some(state) = options.map(Checkpoints::resumed_state).transpose()?.flatten() {
            self.best.take_if(|_| state.best.is_none());
            self.restore_plans(state.plans);
        }
        self.set_best_epoch_data();
        Ok(())
    }

    fn restore_plans(&mut self, mut plans: Vec<Option<SavedPlan>>) {
        // A plan is for one worker's share of a batch.
        if plans.len() != self.parallel.count() {
            plans.clear();
        }
        for (index, worker) in self.workers.iter_mut().enumerate() {
            worker.planning.saved = plans.get(self.parallel.rank(index)).cloned().flatten();
            worker.planning.forget_plan();
        }
    }
}

impl<'a, M: Module> Fit<'_, 'a, M> {
    pub(super) fn open_folder(&mut self) -> Result<()> {
        let Some(options) = self.trainer.checkpoints.clone() else { return Ok(()) };
        let (processes, mut opened) = (self.trainer.parallel.processes.clone(), None);
        let mut open = || {
            let (folder, checkpoint) = Folder::open(&options)?;
            let (path, file) = checkpoint.unzip();
            opened = Some((folder, file));
            Ok(path.and_then(|path| path.file_name().map(OsString::from)))
        };
        let found =
            if processes.is_first() && self.trainer.folder.is_none() { open() } else { Ok(None) };
        let found = processes.first_of("opening the folder", found)?;
        let (folder, file) = opened.unzip();
        if let Some(name) = found {
            let path = options.checkpoint_path(&name);
            let file = file.flatten().map_or_else(|| open_unverified(&path), Ok);
            let restored = file.and_then(|file| self.restore(&path, file));
            processes.agree("resuming", restored)?;
        }
        self.trainer.folder = self.trainer.folder.take().or(folder);
        Ok(())
    }

    fn restore(&mut self, path: &Path, file: TensorFile) -> Result<()> {
        let threads = self.trainer.parallel.threads();
        let plans = self.snapshot(Vec::new()).0.restore(path, file, threads)?;
        self.trainer.restore_plans(plans);
        self.saved_to = Some(path.into());
        let is_finished = self.is_over() || self.has_all_steps();
        let status = match self.length {
            super::Length::Steps(0) => "no step is asked for, so the run stays",
            _ if is_finished => "the run is already finished",
            _ => "resuming",
        };
        let step = self.trainer.history.steps();
        self.progress.line(&format!("{status} at step {step}, from {}", path.display()));
        Ok(())
    }

    /// Before the first step, saving would delete an earlier run's checkpoints for no gain.
    pub(super) fn may_save(&self) -> bool {
        self.is_probed && !self.is_ending
    }

    /// Saves a checkpoint if `error` says that the run no longer fits in memory, and adds the
    /// checkpoint's path to the message.
    pub(super) fn save_if_out_of_memory(&mut self, error: Error) -> Error {
        let Some(&TrainError::DoesNotFit { memory_bytes, gpu_memory_bytes, ref explanation }) =
            error.downcast_ref().filter(|_| self.may_save())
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
        TrainError::DoesNotFit { memory_bytes, gpu_memory_bytes, explanation }.into()
    }

    fn snapshot(
        &mut self,
        plans: Vec<Option<SavedPlan>>,
    ) -> (Snapshot<'_, 'a>, Option<&mut Folder>) {
        let trainer = &mut *self.trainer;
        let averaged = trainer.checkpoints.as_ref().map_or(1, |options| options.averaged);
        let mut settings = trainer.optimizer.settings();
        settings.push(("the number of checkpoints averaged".into(), averaged.to_string()));
        let snapshot = Snapshot {
            recipe: &self.recipe,
            settings,
            parameters: trainer.passes().model.named_parameters(),
            optimizer: &mut trainer.optimizer,
            position: &mut trainer.position,
            history: &mut trainer.history,
            callbacks: &mut trainer.callbacks,
            best: &mut trainer.best,
            plans,
        };
        (snapshot, trainer.folder.as_mut())
    }

    /// Saves a checkpoint. All processes must call this, and the first writes the file.
    pub(super) fn save(&mut self) -> Result<Option<PathBuf>> {
        let Some(options) = self.trainer.checkpoints.clone() else { return Ok(None) };
        // Flush first, so that a run that resumes from this checkpoint finds all its events.
        self.log(|events, _| events.flush());
        let Trainer { parallel, workers, optimizer, .. } = &*self.trainer;
        let processes = parallel.processes.clone();
        let plans = Vec::from_iter(workers.iter().map(|worker| worker.planning.saved.clone()));
        let (plans, is_sharded): (Vec<_>, Vec<_>) =
            processes.agree("saving", Ok((plans, parallel.is_sharded)))?.into_iter().unzip();
        let shards = parallel.shards(&optimizer.parameters, is_sharded.contains(&true));

        let (snapshot, folder) = self.snapshot(plans.concat());
        let write = |path: &Path, texts: &_| {
            snapshot.write(path, texts, &|place, moment, sink| shards.read(place, moment, sink))
        };
        let written = folder.map(|folder| folder.save(snapshot.history.steps(), write)).transpose();
        shards.serve(snapshot.optimizer)?;
        let name = processes
            .first_of("saving", written.map(|path| path?.file_name().map(OsString::from)))?;
        self.saved_to = name.map(|name| options.checkpoint_path(&name));
        Ok(self.saved_to.clone())
    }

    /// Training goes on after a failure, because the disk may have room for the next checkpoint.
    pub(super) fn save_or_warn(&mut self) {
        if let (Err(error), true) = (self.save(), self.trainer.parallel.processes.is_first()) {
            self.progress.warn(format!("{error}. Training goes on"));
        }
    }
}

/// Opens a checkpoint without checking its checksum, which the first worker has done.
fn open_unverified(path: &Path) -> Result<TensorFile> {
    TensorFile::open(path).map_err(|error| {
        ErrorKind::File.error(format!(
            "{error}. To resume, the folder must be on a file system that all workers see"
        ))
    })
}
