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
mod factors;
mod formats;
mod generation;
mod inside_a_program;
mod layers;
mod memory;
mod offload;
mod ops;
mod optimizers;
mod own_loop;
mod own_ops;
mod predictor;
#[path = "../../crates/kernels/tests/support/process.rs"]
mod process;
mod profiler;
mod pytorch;
mod ratios;
mod refusals;
mod reports;
mod steps;
mod support;
mod tasks;
mod tensors;
mod threads;
mod weights;
mod workers;
