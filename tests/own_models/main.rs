//! The promises, for models and losses that a user writes.

mod cuts;
mod diffusion;
mod gradients;
mod losses;
mod mixing;
mod ports;
#[path = "../../crates/kernels/tests/support/process.rs"]
mod process;
mod random;
mod routing;
mod stages;
mod statistics;
mod support;
