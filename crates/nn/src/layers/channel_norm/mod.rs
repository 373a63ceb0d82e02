//! The layers that normalise channels.

mod batch_norm;
mod fused;
mod group_norm;

pub use batch_norm::BatchNorm;
pub use fused::FusedNorm;
pub use group_norm::GroupNorm;

crate::debug_modules!(BatchNorm, GroupNorm);
