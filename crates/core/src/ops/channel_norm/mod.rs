//! Batch norm and group norm. They differ only in which elements share a mean and a variance.

mod fitted;
mod norm;
mod pooled;
mod sets;

pub use norm::ChannelNorm;
pub use pooled::ConvOperands;
pub use sets::{RunningStatistics, Statistics};
