//! What the encoders' jobs share: their flags, and how those are applied.

use std::path::Path;

use tealight::cli::{Flags, Job};
use tealight::data::Files;
use tealight::jobs::{EncoderTraining, EncoderTrainingBuilder};
use tealight::{Error, Module, Result};

use super::shared::Shared;

#[derive(clap::Args)]
#[command(
    mut_arg("model", |flag| flag.help("An encoder on the Hugging Face hub, a model's folder, or a run to train on from")),
    mut_arg("lora", |flag| flag.help("Train LoRA adapters of this rank and the head, and freeze the rest. Default: all weights")),
    mut_arg("learning_rate", |flag| flag.help("The optimizer's largest step size. Default: 5e-5 for a base-size model, and more for smaller ones and with --lora")),
    mut_arg("targets", |flag| flag.hide(true)),
    mut_arg("validation_targets", |flag| flag.hide(true)),
    mut_arg("full", |flag| flag.hide(true)),
    mut_arg("base", |flag| flag.hide(true)),
    mut_arg("synthetic", |flag| flag.hide(true)),
    mut_arg("vocab", |flag| flag.hide(true)),
)]
pub struct EncoderFlags {
    #[command(flatten)]
    pub shared: Shared,
}

impl EncoderFlags {
    pub fn flags(&self) -> &Flags {
        &self.shared.flags
    }

    /// Adds the flags to a job's own options, and trains. Without `--out`, the run goes to `stem-N`.
    pub fn train<O, M: Module>(
        &self,
        stem: &str,
        builder: EncoderTrainingBuilder<O>,
        open: impl FnOnce(&EncoderTrainingBuilder<O>, &Path, Files) -> Result<EncoderTraining<M>>,
    ) -> Result<()> {
        let given =
            [("--synthetic", self.flags().is_synthetic()), ("--base", self.shared.base.is_some())];
        if let Some((flag, _)) = given.into_iter().find(|(_, is_given)| *is_given) {
            return Err(Error::other(format!("this job has no use for {flag}: leave it out")));
        }
        self.flags().with_resumed_defaults()?.with_new_folder(stem, |flags| {
            let model = flags.model_that_the_job_checks().ok_or("name a model with --model")?;
            let scored = flags.validation_files().filter(|_| !flags.takes_steps());
            let files = flags.files().or(scored).ok_or(
                "give --data to train on, or --validation FILE --steps 0 to score the model on",
            )?;
            fit(flags, &open(&self.configure(builder, flags), model, files)?)
        })
    }

    fn configure<O>(
        &self,
        builder: EncoderTrainingBuilder<O>,
        flags: &Flags,
    ) -> EncoderTrainingBuilder<O> {
        let builder = builder
            .tuning(self.shared.tuning())
            .max_length(self.shared.max_length)
            .dropout(flags.dropout())
            .hold_out(flags.validation_fraction())
            .skip_bad_rows(flags.skip_bad_rows())
            .only_scores(!flags.takes_steps());
        let builder =
            flags.validation_files().into_iter().fold(builder, EncoderTrainingBuilder::validation);
        flags.checkpoints().into_iter().fold(builder, EncoderTrainingBuilder::checkpoints)
    }
}

fn fit<M: Module>(flags: &Flags, training: &EncoderTraining<M>) -> Result<()> {
    let mut trainer = flags.configure(training.trainer());
    if let Some(checkpoints) = training.checkpoints() {
        trainer = trainer.checkpoints(checkpoints.clone());
    }
    let job = Job::new(training.examples())
        .brief()
        .epochs(training.epochs())
        .examples(training.rows())
        .validation_rows(training.validation_folder().is_none().then(|| training.validation_rows()))
        .vocabulary_size(training.vocabulary_size())
        .data_summary(training.summary())
        .save(|folder| training.save_beside_weights(folder));
    flags.fit(&mut trainer, job).map(drop)
}
