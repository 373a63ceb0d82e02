use tealight::jobs::Answering;
use tealight::{Device, cli};

/// Fine-tunes a model from the Hugging Face hub on questions in SQuAD's formats, and answers one.
#[derive(clap::Parser)]
pub struct Arguments {
    /// The most tokens in a window: the question, and a part of its context
    #[arg(long, value_name = "N", default_value_t = Answering::MAX_LENGTH)]
    pub max_length: usize,
    /// The tokens of context that neighbouring windows share
    #[arg(long, value_name = "N", default_value_t = Answering::STRIDE)]
    pub stride: usize,
    /// Train only the head and LoRA adapters of this rank
    #[arg(long, value_name = "RANK")]
    pub lora: Option<usize>,
    /// Where the word embedding lives and runs. Default: with the rest
    #[arg(long, value_name = "DEVICE")]
    pub embedding_device: Option<Device>,
    /// Answer this, after training or with --model
    #[arg(long, value_name = "TEXT", requires = "context", conflicts_with = "synthetic")]
    pub question: Option<String>,
    /// The text that holds the answer
    #[arg(long, value_name = "TEXT", requires = "question")]
    pub context: Option<String>,
    /// Give no answer where that scores this much above the best span. Default: 0 for SQuAD 2.0
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    pub no_answer_threshold: Option<f32>,
    #[command(flatten)]
    pub flags: cli::Flags,
}
