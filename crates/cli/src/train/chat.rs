//! `tealight train chat`.

use tealight::cli::{Flags, Job};
use tealight::jobs::ChatTraining;
use tealight::{Error, Result};

use super::shared::Shared;
use super::synthetic;

const DATA_HELP: &str = "JSON Lines or a JSON array of `messages`, ShareGPT, Alpaca, `prompt` and \
    `completion`, or `text`; CSV or Parquet with those columns; or plain text. Several files are read as one";

#[derive(clap::Args)]
#[command(
    override_usage = "tealight train chat --model <NAME|DIR> --data <PATH>... [OPTIONS]",
    mut_arg("data", |flag| flag.help(DATA_HELP)),
    mut_arg("lora", |flag| flag.help("Train LoRA adapters of this rank, on every linear layer of the blocks. Default: 16")),
    mut_arg("max_length", |flag| flag.help("The most tokens in an example. Default: 2048")),
    mut_arg("epochs", |flag| flag.help("Passes over the data, counted from the run's start. Default: enough to see 3,000 examples, from 1 to 5")),
    mut_arg("batch_size", |flag| flag.help("Examples in each update. Default: 8")),
    mut_arg("learning_rate", |flag| flag.help("The optimizer's largest step size. Default: from 1e-3 for small models to 1e-4 for large ones, and a tenth of that with --full")),
    mut_arg("vocab", |flag| flag.hide(true).requires("synthetic").conflicts_with("model")),
    mut_arg("targets", |flag| flag.hide(true)),
    mut_arg("validation_targets", |flag| flag.hide(true)),
    mut_arg("dropout", |flag| flag.hide(true)),
)]
pub struct Arguments {
    #[command(flatten)]
    shared: Shared,
    /// Keep the frozen weights in 4 bits (NF4), which changes the numbers. Default: as they are stored
    #[arg(long, value_name = "4", conflicts_with = "full", help_heading = "Model")]
    base_bits: Option<u8>,
    /// Train adapters although the model seems not to know its chat template's tokens
    #[arg(long, help_heading = "Model")]
    allow_untrained_tokens: bool,
    /// The system prompt of each conversation that has none. The run keeps it for `predict`
    #[arg(long, value_name = "TEXT", conflicts_with = "synthetic", help_heading = "Data")]
    system: Option<String>,
    /// How many validation rows to answer for exact match; 0 for none
    #[arg(long, value_name = "N", default_value_t = 200, help_heading = "Data")]
    exact_match_rows: usize,
}

impl Arguments {
    pub fn run(&self) -> Result<()> {
        let flags = &self.shared.flags;
        if flags.is_synthetic() {
            return synthetic::time_decoder(&self.shared, self.base_bits);
        }
        flags.with_resumed_defaults()?.with_new_folder("runs/chat", |flags| self.train(flags))
    }

    fn train(&self, flags: &Flags) -> Result<()> {
        let training = self.open(flags)?;
        let only_scores = !flags.takes_steps() && training.checkpoints().is_none();
        if only_scores && training.validation_examples().len() == Some(0) {
            return Err("with --steps 0 there is nothing to score: give --validation FILE".into());
        }
        let config = training.model().config();
        let mut trainer = flags.configure(training.trainer());
        trainer = trainer.precision(flags.precision_or(|device| config.fastest_precision(device)));
        if let Some(checkpoints) = training.checkpoints() {
            trainer = trainer.checkpoints(checkpoints.clone());
        }
        let job = Job::new(training.examples())
            .brief()
            .epochs(training.epochs())
            .examples(training.chats().len())
            .validation_rows(training.validation_examples().len())
            .vocabulary_size(config.vocabulary_size())
            .data_summary(training.summary()?)
            .save(|folder| training.save_beside_weights(folder));
        flags.fit(&mut trainer, job).map(drop)
    }

    fn open(&self, flags: &Flags) -> Result<ChatTraining> {
        let model = flags.model_that_the_job_checks().ok_or("name a model with --model")?;
        let scored = flags.validation_files().filter(|_| !flags.takes_steps());
        let files = flags.files().or(scored).ok_or_else(|| {
            Error::other(
                "give --data to train on, or --validation FILE --steps 0 to score the model on",
            )
        })?;
        let mut builder = ChatTraining::builder()
            .tuning(self.shared.tuning())
            .base(self.shared.base.clone())
            .base_bits(self.base_bits)
            .max_length(self.shared.max_length)
            .system(self.system.as_deref())
            .hold_out(flags.validation_fraction())
            .exact_match_rows(self.exact_match_rows)
            .allow_untrained_tokens(self.allow_untrained_tokens)
            .skip_bad_rows(flags.skip_bad_rows());
        if let Some(files) = flags.validation_files() {
            builder = builder.validation(files);
        }
        if let Some(checkpoints) = flags.checkpoints() {
            builder = builder.checkpoints(checkpoints);
        }
        builder.open(model, files)
    }
}
