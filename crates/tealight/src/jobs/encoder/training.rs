//! Training an encoder, and saving it.

use std::fmt;
use std::path::{Path, PathBuf};

use tealight_train::ExtraFiles;

use super::Origin;
use crate::data::Dataset;
use crate::jobs::record::Record;
use crate::train::{Checkpoints, History, Trainer};
use crate::{Module, Result};

pub(super) type MakeTrainer<M> = Box<dyn for<'a> Fn(&'a M) -> Trainer<'a, M>>;
pub(super) type SaveFiles = Box<dyn Fn(&Path) -> Result<()>>;

/// A pretrained encoder of texts or of images with a job's head, and that job's data, ready to train. Each job has a name
/// for it, such as [`ClassifyTraining`](crate::jobs::ClassifyTraining).
///
/// The saved folder is the model as `transformers` opens it. LoRA adapters are merged into it, and
/// also kept for PEFT in its subfolder `adapter`.
pub struct EncoderTraining<M> {
    pub(super) origin: Box<dyn Origin<M>>,
    pub(super) model: M,
    pub(super) record: Record,
    pub(super) checkpoints: Option<Checkpoints>,
    pub(super) examples: Dataset,
    pub(super) rows: usize,
    pub(super) validation_rows: usize,
    pub(in crate::jobs) validation_folder: Option<PathBuf>,
    pub(super) summary: String,
    pub(super) epochs: usize,
    pub(super) trainer: MakeTrainer<M>,
    pub(super) save: SaveFiles,
}

impl<M: Module> EncoderTraining<M> {
    /// A trainer with the job's defaults, which its options change. It has AdamW with a decay of 0.01
    /// on matrices, a warm-up over the first tenth, a linear fall and clipping at 1, and it keeps the
    /// best epoch. Give it to [`fit`](Self::fit), since its own `fit` saves nothing but weights.
    pub fn trainer(&self) -> Trainer<'_, M> {
        self.checkpoints.iter().cloned().fold((self.trainer)(&self.model), Trainer::checkpoints)
    }

    /// Trains for so many epochs, validates, and saves the run's folder.
    pub fn fit(&self, trainer: &mut Trainer<'_, M>, epochs: usize) -> Result<History> {
        self.run(trainer, (None, epochs))
    }

    /// As [`fit`](Self::fit), for a number of updates. With 0 it only validates.
    pub fn fit_steps(&self, trainer: &mut Trainer<'_, M>, steps: usize) -> Result<History> {
        self.run(trainer, (Some(steps), 0))
    }

    fn run(&self, trainer: &mut Trainer<'_, M>, length: (Option<usize>, usize)) -> Result<History> {
        let save = &mut |folder: &Path| self.save_beside_weights(folder);
        trainer.fit_with(&self.examples, length, ExtraFiles { save, inputs: &[], logs: &[] })
    }

    /// Completes a folder to which the trainer has written its weights, as [`fit`](Self::fit) does.
    pub fn save_beside_weights(&self, folder: &Path) -> Result<()> {
        self.origin.save(&self.model, folder)?;
        self.record.save(folder)?;
        (self.save)(folder)
    }

    /// The run's checkpoint options, with the job's record attached. The [`trainer`](Self::trainer) has them.
    pub fn checkpoints(&self) -> Option<&Checkpoints> {
        self.checkpoints.as_ref()
    }

    /// The epochs that suit the data.
    pub fn epochs(&self) -> usize {
        self.epochs
    }

    /// The model that is trained.
    pub fn model(&self) -> &M {
        &self.model
    }

    /// The size of the model's vocabulary, if it reads texts.
    pub fn vocabulary_size(&self) -> Option<usize> {
        self.origin.vocabulary_size()
    }

    /// The examples that are trained on.
    pub fn examples(&self) -> &Dataset {
        &self.examples
    }

    /// How many rows were read from the training files, before any were held out.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// How many rows are scored: those of the validation files, or those that were held out.
    pub fn validation_rows(&self) -> usize {
        self.validation_rows
    }

    /// The folder to validate on, if the job has found one beside the training data. Nothing is
    /// held out then.
    pub fn validation_folder(&self) -> Option<&Path> {
        self.validation_folder.as_deref()
    }

    /// What was read, what was chosen, and what is trained.
    pub fn summary(&self) -> &str {
        &self.summary
    }
}

impl<M> fmt::Debug for EncoderTraining<M> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("EncoderTraining")
            .field("record", &self.record)
            .finish_non_exhaustive()
    }
}
