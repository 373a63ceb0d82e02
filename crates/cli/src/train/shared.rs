//! The flags of every job: the examples', and those about the pretrained model.

use std::path::PathBuf;

use clap::builder::Resettable;
use tealight::cli;
use tealight::jobs::Tuning;

#[derive(clap::Args)]
#[command(
    mut_arg("model", |flag| flag
        .help("A model on the Hugging Face hub, a model's folder, or a run or its adapter to train on from")
        .required_unless_present("synthetic").help_heading("Model").display_order(0)),
    mut_arg("data", |flag| flag.display_order(0)),
    mut_arg("out", |flag| flag
        .help("A folder for the finished model, checkpoints, logs and report.html. Default: a new one under runs/")),
    // A run has a folder even without `--out`.
    mut_arg("checkpoint_every", |flag| flag.requires(Resettable::Reset)),
    mut_arg("average", |flag| flag.requires(Resettable::Reset)),
)]
pub struct Shared {
    /// Train LoRA adapters of this rank, and freeze the model's own weights
    #[arg(long, value_name = "RANK", help_heading = "Model", display_order = 1)]
    lora: Option<usize>,
    /// Train all weights, which takes far more memory
    #[arg(long, conflicts_with = "lora", help_heading = "Model", display_order = 2)]
    full: bool,
    /// Where the base of the adapters in --model is, if it has moved
    #[arg(
        long,
        value_name = "NAME|DIR",
        conflicts_with = "synthetic",
        help_heading = "Model",
        display_order = 3
    )]
    pub base: Option<PathBuf>,
    /// The most tokens in an example
    #[arg(long, value_name = "N", help_heading = "Data")]
    pub max_length: Option<usize>,
    #[command(flatten)]
    pub flags: cli::Flags,
}

impl Shared {
    pub fn tuning(&self) -> Option<Tuning> {
        self.lora.map(Tuning::Lora).or(self.full.then_some(Tuning::Full))
    }
}
