use tealight::cli;
use tealight::models::TransformerPreset;

use crate::corpus::SubwordFlags;

/// Trains a Transformer on tab-separated pairs or parallel files, measures BLEU, and translates.
#[derive(clap::Parser)]
pub struct Arguments {
    /// tiny, small, base or big: a size and its recipe. Default: tiny, but base with --synthetic
    #[arg(long, value_name = "NAME")]
    pub preset: Option<TransformerPreset>,
    /// Tokens in each update, counted on the longer side of each pair. Default: the preset's
    #[arg(long, value_name = "N", conflicts_with = "batch_size")]
    pub batch_tokens: Option<usize>,
    /// Updates over which the learning rate rises to its peak. Default: the preset's
    #[arg(long, value_name = "STEPS", conflicts_with = "synthetic")]
    pub warm_up: Option<usize>,
    /// Translate each line of this file, or else this text. May be given several times
    #[arg(long, value_name = "TEXT|FILE", conflicts_with = "synthetic")]
    pub translate: Vec<String>,
    /// The width of the beam search; 1 is greedy
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub beam: usize,
    /// Rank translations by their log probability over their length to this power
    #[arg(long, value_name = "X", default_value_t = 1.0, allow_negative_numbers = true)]
    pub length_penalty: f64,
    #[command(flatten)]
    pub flags: cli::Flags,
    #[command(flatten)]
    pub subwords: SubwordFlags,
}
