//! The promises, for models and losses that a user writes.

#[expect(dead_code, reason = "only its way to give a test a process is used here")]
#[path = "../../crates/kernels/tests/cuda/emulator.rs"]
mod emulator;
mod gradients;
mod losses;
mod mixing;
mod random;
mod stages;
mod statistics;
mod support;
