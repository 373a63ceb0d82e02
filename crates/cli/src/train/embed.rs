//! `tealight train embed`.

use tealight::Result;
use tealight::data::Batching;
use tealight::jobs::EmbedTraining;

use super::encoder::EncoderFlags;

#[derive(clap::Args)]
#[command(
    override_usage = "tealight train embed --model <NAME|DIR> --data <PATH>... [OPTIONS]",
    mut_arg("data", |flag| flag.help("Rows of a query, a text that matches it and perhaps one that does not: TSV, CSV, JSON Lines or Parquet. Several files are read as one")),
    mut_arg("targets", |flag| flag.hide(false).help("Files whose lines match those of --data, one by one")),
    mut_arg("validation_targets", |flag| flag.hide(false)),
    mut_arg("lora", |flag| flag.help("Train LoRA adapters of this rank, and freeze the rest. Default: all weights")),
    mut_arg("max_length", |flag| flag.help("The most tokens in a text; the rest is cut off. Default: the model's")),
    mut_arg("epochs", |flag| flag.help("Passes over the data, counted from the run's start. Default: enough to see 48,000 examples, from 2 to 5")),
    mut_arg("batch_size", |flag| flag.help("Rows in each update, which are each other's negatives. Default: 64")),
)]
pub struct Arguments {
    #[command(flatten)]
    shared: EncoderFlags,
    /// The columns of the query, its match and any negative, by name or number. Default: found from the header and the first rows
    #[arg(
        long,
        value_name = "A,B[,C]",
        value_delimiter = ',',
        conflicts_with = "targets",
        help_heading = "Data"
    )]
    columns: Vec<String>,
    /// The text before each query, such as "query: ". Default: the model's
    #[arg(long, value_name = "TEXT", help_heading = "Model")]
    query_prompt: Option<String>,
    /// The text before each match and negative. Default: the model's
    #[arg(long, value_name = "TEXT", help_heading = "Model")]
    document_prompt: Option<String>,
}

impl Arguments {
    pub fn run(&self) -> Result<()> {
        let flags = self.shared.flags();
        // Without --data, the validation's files are the only ones.
        let targets = match flags.files() {
            Some(_) => flags.target_files(),
            None => flags.validation_target_files(),
        };
        let builder = EmbedTraining::builder()
            .columns(&self.columns)
            .query_prompt(self.query_prompt.as_deref())
            .document_prompt(self.document_prompt.as_deref())
            .targets(targets)
            .validation_targets(flags.validation_target_files());
        self.shared.train("runs/embed", builder, |builder, model, files| {
            let training = builder.open(model, files)?;
            if flags.batch_size() == Some(1) && flags.takes_steps() && !has_negatives(&training)? {
                return Err("a batch of one pair has no negatives, so nothing would be learnt. \
                            Raise --batch-size; --memory splits a batch that is too large"
                    .into());
            }
            Ok(training)
        })
    }
}

fn has_negatives(training: &EmbedTraining) -> Result<bool> {
    let first = training.examples().batches(&Batching::examples(1), 0, 0)?.next().transpose()?;
    Ok(first.is_some_and(|batch| batch.inputs().len() > 2))
}
