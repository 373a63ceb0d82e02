//! `tealight train classify`.

use tealight::Result;
use tealight::data::LabelType;
use tealight::jobs::ClassifyTraining;

use super::encoder::EncoderFlags;

#[derive(clap::Args)]
#[command(
    override_usage = "tealight train classify --model <NAME|DIR> --data <PATH>... [OPTIONS]",
    mut_arg("data", |flag| flag.help("CSV or TSV with a header, JSON Lines, or Parquet. Several files are read as one")),
    mut_arg("max_length", |flag| flag.help("The most tokens in a text; the rest is cut off. Default: 512, or the model's limit")),
    mut_arg("epochs", |flag| flag.help("Passes over the data, counted from the run's start. Default: enough to see 48,000 examples, from 2 to 20")),
    mut_arg("batch_size", |flag| flag.help("Examples in each update. Default: 32, or 16 or 8 for a small file")),
)]
pub struct Arguments {
    #[command(flatten)]
    shared: EncoderFlags,
    /// The column of the text, or two for a pair of texts. Default: found by its name
    #[arg(long, value_name = "NAME", num_args = 1..=2, help_heading = "Data")]
    text_column: Vec<String>,
    /// The column of the labels, or a column of 0 and 1 for each label. Default: found by its name
    #[arg(long, value_name = "NAME", num_args = 1.., help_heading = "Data")]
    label_column: Vec<String>,
    /// class, several or number. Default: lists are several labels, fractions are a number, and the rest are classes
    #[arg(long, value_name = "TYPE", help_heading = "Data")]
    label_type: Option<LabelType>,
    /// What stands between several labels in one cell, such as '|'
    #[arg(long, value_name = "TEXT", help_heading = "Data")]
    label_separator: Option<String>,
}

impl Arguments {
    pub fn run(&self) -> Result<()> {
        let builder = ClassifyTraining::builder()
            .text_columns(&self.text_column)
            .label_columns(&self.label_column)
            .label_type(self.label_type)
            .label_separator(self.label_separator.as_deref());
        self.shared
            .train("runs/classify", builder, |builder, model, files| builder.open(model, files))
    }
}
