//! Convolutions, batch norm, the image models and their job, against PyTorch and plain loops.

mod layers;
mod batch_norm;
#[path = "../../crates/kernels/tests/support/process.rs"]
mod process;
