use tealight::cli;
use tealight::data::{MaxLength, PairColumns};

/// Trains a character-level translator on tab-separated pairs or parallel files, and translates.
#[derive(clap::Parser)]
pub struct Arguments {
    /// The columns of the source and the target, counted from 1. Default: 1,2
    #[arg(long, value_name = "SOURCE,TARGET", conflicts_with_all = ["synthetic", "targets"])]
    pub columns: Option<PairColumns>,
    /// Whether cells are quoted as a spreadsheet saves them. Default: each file shows which
    #[arg(long, value_name = "true|false", conflicts_with = "synthetic")]
    pub quoted: Option<bool>,
    /// Read only the first so many pairs
    #[arg(long, value_name = "N")]
    pub samples: Option<usize>,
    /// Drop pairs that are longer than so many characters, or than this share of the pairs
    #[arg(long, value_name = "N|99%")]
    pub max_length: Option<MaxLength>,
    /// Give each character a learnt vector of this width, in place of the one-hot look-up
    #[arg(long, value_name = "N")]
    pub embedding: Option<usize>,
    /// Translate this text, after training or with --model. May be given several times
    #[arg(long, value_name = "TEXT", conflicts_with = "synthetic")]
    pub translate: Vec<String>,
    /// The width of the beam search; 1 is greedy
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub beam: u16,
    #[command(flatten)]
    pub flags: cli::Flags,
}
