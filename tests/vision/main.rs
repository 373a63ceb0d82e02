//! Convolutions, batch norm, the image models and their job, against PyTorch and plain loops.

mod batch_norm;
mod layers;
mod models;
mod pictures;
#[path = "../../crates/kernels/tests/support/process.rs"]
mod process;
mod stored;
