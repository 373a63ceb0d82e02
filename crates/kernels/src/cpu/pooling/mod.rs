//! Pooling and upsampling. A plane belongs to one thread, which takes it in parts of a fixed size.

mod max;
mod resample;
mod tiles;

pub(super) use max::{max_pool, max_pool_backward};
pub(super) use resample::{resample, resample_backward};
