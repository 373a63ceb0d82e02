//! The library as a program uses it, on the CPU and on a GPU if the build has one.

mod accumulation;
mod blocks;
mod callbacks;
mod candle_layers;
mod checkpoints;
mod layers;
mod memory;
mod offload;
mod ops;
mod pytorch;
mod refusals;
mod support;
mod tasks;
mod weights;
