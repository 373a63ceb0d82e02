//! The training loop.

use std::{path::PathBuf, time::Instant};

use tealight_core::{Parameter, Result, notice};
use tealight_data::{Batch, Dataset};
use tealight_nn::{Module, Summary};

use super::{Trainer, Validation};
use crate::{
    Callback, Epoch, History, Metrics, Run, TrainError,
    checkpoint::{Folder, Recipe, Snapshot},
    history::Timing,
    metrics::Number,
    progress::{Extent, Progress},
    signals::Listener,
};

/// When a run ends, counted from its start.
#[derive(Clone, Copy)]
pub(super) enum Length {
    Epochs(usize),
    Steps(usize),
}

/// One call of `fit`.
struct Fit<'t, 'a, M> {
    trainer: &'t mut Trainer<'a, M>,
    data: &'t Dataset,
    length: Length,
    recipe: Recipe,
    progress: Progress,
    listener: Option<Listener>,
    is_probed: bool,
    /// Whether the newest checkpoint holds all that has happened.
    is_saved: bool,
    /// The latest validation, and the versions of the weights that it was of.
    validated: Option<(Metrics, Vec<u64>)>,
}

impl<M: Module> Trainer<'_, M> {
    pub(super) fn run(&mut self, data: &Dataset, length: Length) -> Result<History> {
        let summary = self.prepare()?;
        let batches = data.batch_count(&self.batches.for_training(self.passes.seed))?;
        let extent = match length {
            Length::Epochs(epochs) => Extent {
                epochs: Some(epochs),
                steps: batches.map(|batches| batches.saturating_mul(epochs)),
            },
            Length::Steps(steps) => Extent { epochs: None, steps: Some(steps) },
        };
        self.optimizer.run_steps = extent.steps;
        self.optimizer.check()?;
        self.optimizer.clear_gradients();
        if self
            .fitted_data
            .replace(data.fingerprint())
            .is_some_and(|earlier| earlier != data.fingerprint())
        {
            (self.position.batch, self.position.epoch_metrics) = (0, Metrics::default());
        }

        let mut fit = Fit {
            recipe: self.recipe(data, &summary),
            progress: Progress::new(self.shows_progress, extent, summary.devices()),
            trainer: self,
            data,
            length,
            listener: None,
            is_probed: false,
            is_saved: false,
            validated: None,
        };
        fit.start()?;
        while !fit.is_over() && fit.train_to_end_of_epoch()? {
            fit.close_epoch()?;
        }
        fit.finish()?;

        let (epochs, steps) = (self.history.epochs.len(), self.history.steps());
        // A resumed run may be further on than this call asked for.
        self.fitted = match length {
            Length::Epochs(asked) => (epochs.min(asked), steps),
            Length::Steps(asked) => (epochs, steps.min(asked)),
        };
        self.position.is_stopped = false;
        Ok(self.history.clone())
    }

    /// Devices, precision, micro-batches and the run's length are free to change, so they are not here.
    fn recipe(&self, data: &Dataset, summary: &Summary) -> Recipe {
        let examples = data.len().map_or("an iterator".into(), |len| format!("{len} examples"));
        let mut recipe = vec![
            (
                "the training data".into(),
                format!("{examples} (fingerprint {:016x})", data.fingerprint()),
            ),
            ("the batching".into(), self.batches.to_string()),
            ("the seed".into(), self.passes.seed.to_string()),
            ("the optimizer".into(), self.optimizer.algorithm.name().into()),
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
    fn start(&mut self) -> Result<()> {
        self.call_back(|callback, run| callback.at_start(run))?;
        let Some(options) = self.trainer.checkpoints.clone() else { return Ok(()) };
        if self.trainer.folder.is_none() {
            let (folder, checkpoint) = Folder::open(&options)?;
            if let Some((path, file)) = checkpoint {
                self.snapshot().0.restore(&path, file)?;
                self.is_saved = true;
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
        self.listener = options.handles_signals.then(Listener::new).transpose()?;
        Ok(())
    }

    fn is_over(&self) -> bool {
        let Trainer { position, history, .. } = &*self.trainer;
        // An epoch whose last step was the run's last is still closed.
        let has_all_epochs =
            matches!(self.length, Length::Epochs(epochs) if history.epochs.len() >= epochs);
        has_all_epochs || (self.has_all_steps() && position.batch == 0)
    }

    fn has_all_steps(&self) -> bool {
        let Trainer { position, history, .. } = &*self.trainer;
        position.is_stopped
            || matches!(self.length, Length::Steps(steps) if history.steps() >= steps)
    }

    /// Returns whether the epoch's batches ran out before the run ended.
    fn train_to_end_of_epoch(&mut self) -> Result<bool> {
        let Trainer { batches, passes, history, position, .. } = &*self.trainer;
        let mut batches = self.data.batches(
            &batches.for_training(passes.seed),
            history.epochs.len(),
            position.batch,
        )?;
        loop {
            let asked = Instant::now();
            let Some(batch) = batches.next() else { return Ok(true) };
            if self.has_all_steps() {
                return Ok(false);
            }
            self.step(&batch?, asked)?;
            self.stop_if_interrupted()?;
        }
    }

    fn step(&mut self, batch: &Batch, asked: Instant) -> Result<()> {
        let waiting = asked.elapsed();
        if !self.is_probed {
            self.probe(batch)?;
        }
        let Trainer { passes, optimizer, position, history, .. } = &mut *self.trainer;
        let outcome = passes.train(batch, position.batches_seen, optimizer)?;
        position.batch += 1;
        position.batches_seen += 1;
        history.examples += batch.len();
        self.is_saved = false;
        let Some((metrics, step)) = outcome else { return Ok(()) };
        position.epoch_metrics.add(&metrics);
        if !step.is_applied {
            history.skipped_updates += 1;
            return Ok(());
        }
        history.losses.push(metrics.loss() as f32);
        history.timings.push(Timing { whole: asked.elapsed(), waiting });
        self.progress.step(batch, asked.elapsed(), &position.epoch_metrics, history);

        self.call_back(|callback, run| callback.after_step(run))?;
        if self
            .trainer
            .folder
            .as_ref()
            .is_some_and(|folder| folder.is_due(self.trainer.history.steps()))
        {
            self.save_or_warn();
        }
        Ok(())
    }

    fn probe(&mut self, batch: &Batch) -> Result<()> {
        let Trainer { passes, validation, batches, folder, .. } = &mut *self.trainer;
        passes.probe(batch, self.data.id_limits())?;
        if let Some(Validation::Data(data)) = validation {
            let first = data.batches(&batches.in_order().prefetch(0), 0, 0)?.next();
            passes.probe(
                &first.ok_or(TrainError::NoTargets { which: "validation" })??,
                data.id_limits(),
            )?;
        }
        self.is_probed = true;
        // Only now is it certain that the new run can start.
        folder.as_mut().map_or(Ok(()), Folder::forget_old_run)
    }

    fn close_epoch(&mut self) -> Result<()> {
        if self.trainer.position.epoch_metrics.targets() == 0 {
            return Err(TrainError::NoTargets { which: "training" }.into());
        }
        let validation = self.validate()?;
        let Trainer { optimizer, position, history, .. } = &mut *self.trainer;
        let learning_rate =
            Number(optimizer.learning_rate_at(optimizer.updates().saturating_sub(1))?);
        let training = std::mem::take(&mut position.epoch_metrics);
        history.epochs.push(Epoch { steps: history.steps(), learning_rate, training, validation });
        (position.batch, self.is_saved) = (0, false);
        self.progress.epoch(history);

        self.call_back(|callback, run| callback.after_epoch(run))?;
        self.save_or_warn();
        self.stop_if_interrupted()
    }

    fn finish(mut self) -> Result<()> {
        // A run that made no step leaves the checkpoints of the one that it would have replaced.
        if !self.is_saved
            && self.trainer.folder.as_ref().is_some_and(|folder| !folder.holds_old_run())
        {
            self.save()?;
        }
        let Trainer { position, history, .. } = &*self.trainer;
        if position.is_stopped {
            self.progress.line(&format!("stopped early, after step {}", history.steps()));
        }
        if let skipped @ 1.. = history.skipped_updates {
            self.progress
                .line(&format!("updates skipped because float16 gradients overflowed: {skipped}"));
        }
        // From here on a checkpoint could hold weights that a callback has put back.
        self.listener = None;
        self.call_back(|callback, run| callback.at_end(run))?;
        self.trainer.history.validation = self.validate()?;
        let Trainer { passes, folder, .. } = &*self.trainer;
        folder.as_ref().map_or(Ok(()), |folder| passes.model.save(folder.model_path()))
    }

    fn validate(&mut self) -> Result<Option<Metrics>> {
        let Some(validation) = &self.trainer.validation else { return Ok(None) };
        let versions =
            Vec::from_iter(self.trainer.optimizer.parameters.iter().map(Parameter::version));
        if self.validated.as_ref().is_none_or(|(_, then)| *then != versions) {
            let passes = &self.trainer.passes;
            let metrics = match validation {
                Validation::Data(data) => {
                    self.trainer.evaluate_until(data, || self.signal().is_some())?
                }
                Validation::Own(validate) => Some(validate(passes.model, &passes.inference())?),
            };
            self.validated = metrics.map(|metrics| (metrics, versions));
        }
        self.stop_if_interrupted()?;
        Ok(self.validated.as_ref().map(|(metrics, _)| metrics.clone()))
    }

    fn call_back(
        &mut self,
        call: impl Fn(&mut dyn Callback, &mut Run<'_>) -> Result<()>,
    ) -> Result<()> {
        let Trainer { passes, optimizer, history, position, callbacks, .. } = &mut *self.trainer;
        let mut run =
            Run { model: passes.model, optimizer, history, is_stopped: &mut position.is_stopped };
        callbacks.iter_mut().try_for_each(|callback| call(callback.as_mut(), &mut run))
    }

    fn signal(&self) -> Option<i32> {
        self.listener.as_ref()?.received()
    }

    fn stop_if_interrupted(&mut self) -> Result<()> {
        let Some(signal) = self.signal() else { return Ok(()) };
        let checkpoint = self.save()?.unwrap_or_default();
        Err(TrainError::Interrupted { step: self.trainer.history.steps(), signal, checkpoint }
            .into())
    }

    fn snapshot(&mut self) -> (Snapshot<'_, 'a>, Option<&mut Folder>) {
        let Trainer { passes, optimizer, position, history, callbacks, folder, .. } =
            &mut *self.trainer;
        let (recipe, parameters) = (&self.recipe, passes.model.named_parameters());
        (Snapshot { recipe, parameters, optimizer, position, history, callbacks }, folder.as_mut())
    }

    fn save(&mut self) -> Result<Option<PathBuf>> {
        let (snapshot, Some(folder)) = self.snapshot() else { return Ok(None) };
        let path = folder.save(snapshot.history.steps(), |path| snapshot.write(path))?;
        self.is_saved = true;
        Ok(Some(path))
    }

    /// Stopping for a full disk would save nothing either, and there may be room by the next time.
    fn save_or_warn(&mut self) {
        if let Err(error) = self.save() {
            self.progress.aside(|| notice(format_args!("{error}. Training goes on")));
        }
    }
}
