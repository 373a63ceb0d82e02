//! The library as a program uses it, on the CPU and on a GPU if the build has one.

mod accumulation;
// No card reads a file, and the driver would not start under these tests' cap on memory.
#[cfg(not(feature = "cuda"))]
mod bad_input;
mod best_epoch;
mod blocks;
mod callbacks;
mod candle_layers;
mod candle_tensors;
mod checkpoints;
#[expect(dead_code, reason = "only its way to give a test a process is used here")]
#[path = "../../crates/kernels/tests/cuda/emulator.rs"]
mod emulator;
mod factors;
mod formats;
mod layers;
mod memory;
mod offload;
mod ops;
mod own_loop;
mod profiler;
mod pytorch;
mod refusals;
mod reports;
mod support;
mod tasks;
mod weights;
mod workers;
