//! `tealight train qa`.

use tealight::Result;
use tealight::jobs::QaTraining;

use super::encoder::EncoderFlags;

#[derive(clap::Args)]
#[command(
    override_usage = "tealight train qa --model <NAME|DIR> --data <PATH>... [OPTIONS]",
    mut_arg("data", |flag| flag.help("Questions as in SQuAD 1.1 or 2.0: its JSON, JSON Lines or Parquet. Several files are read as one")),
    mut_arg("max_length", |flag| flag.help("The most tokens in a window: the question, and a part of its context. Default: 384")),
    mut_arg("epochs", |flag| flag.help("Passes over the data, counted from the run's start. Default: 3")),
    mut_arg("batch_size", |flag| flag.help("Windows in each update. Default: 16")),
)]
pub struct Arguments {
    #[command(flatten)]
    shared: EncoderFlags,
    /// The tokens of context that neighbouring windows share. Default: a third of a window, and at most 128
    #[arg(long, value_name = "N", help_heading = "Data")]
    stride: Option<usize>,
    /// Give no answer where that scores this much above the best span. Default: 0 if some questions have none
    #[arg(long, value_name = "X", allow_negative_numbers = true, help_heading = "Model")]
    no_answer_threshold: Option<f32>,
}

impl Arguments {
    pub fn run(&self) -> Result<()> {
        let builder =
            QaTraining::builder().stride(self.stride).no_answer_threshold(self.no_answer_threshold);
        self.shared.train("runs/qa", builder, |builder, model, files| builder.open(model, files))
    }
}
