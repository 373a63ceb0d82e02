//! `tealight train tag`.

use tealight::Result;
use tealight::data::TaggedTexts;
use tealight::jobs::TagTraining;

use super::encoder::EncoderFlags;

#[derive(clap::Args)]
#[command(
    override_usage = "tealight train tag --model <NAME|DIR> --data <PATH>... [OPTIONS]",
    mut_arg("data", |flag| flag.help("CoNLL columns, or JSON Lines or Parquet of words and tags or of text and spans. Several files are read as one")),
    mut_arg("max_length", |flag| flag.help("The most tokens in a window; a longer text goes in several. Default: 512, or the model's limit")),
    mut_arg("epochs", |flag| flag.help("Passes over the data, counted from the run's start. Default: enough to see 16,000 examples, from 3 to 20")),
    mut_arg("batch_size", |flag| flag.help("Examples in each update. Default: 16, or 8 for a small file")),
)]
pub struct Arguments {
    #[command(flatten)]
    shared: EncoderFlags,
    /// The column of the words or the text: a name, or in CoNLL a number. Default: found by its name, or the first
    #[arg(long, value_name = "NAME", help_heading = "Data")]
    text_column: Option<String>,
    /// The column of the tags or the spans. Default: found by its name, or the last
    #[arg(long, value_name = "NAME", help_heading = "Data")]
    label_column: Option<String>,
    /// The tags that 0, 1 and so on stand for, such as O,B-PER,I-PER
    #[arg(long, value_name = "TAGS", value_delimiter = ',', help_heading = "Data")]
    tag_names: Vec<String>,
    /// The most tokens that neighbouring windows share. Default: a quarter of --max-length
    #[arg(long, value_name = "N", help_heading = "Data")]
    stride: Option<usize>,
}

impl Arguments {
    pub fn run(&self) -> Result<()> {
        let reader = TaggedTexts::builder()
            .text_column(self.text_column.as_deref())
            .label_column(self.label_column.as_deref())
            .tag_names(&self.tag_names);
        let builder = TagTraining::builder().reader(reader).stride(self.stride);
        self.shared.train("runs/tag", builder, |builder, model, files| builder.open(model, files))
    }
}
