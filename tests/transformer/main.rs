//! Attention, layer norm and the encoder block through the public API: on the CPU and, with
//! `--features cuda`, on card 0.

mod errors;
mod formulas;
mod gradients;
mod masks;
mod memory;
mod splitting;
mod support;
mod training;
