//! Decoders from files: loading, frozen bases, chats, generation, checkpoints and exports.

mod adapter_sum;
mod decoder;
mod frozen_base;
mod job;
#[allow(dead_code, reason = "the library's own tests use the rest")]
#[path = "../library/support.rs"]
mod library_support;
#[path = "../../crates/kernels/tests/support/process.rs"]
mod process;
mod saving;
