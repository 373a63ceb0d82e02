//! Attention, layer norm, the blocks and the translation model through the public API: on the CPU
//! and, with `--features cuda`, on card 0.

mod decoder;
#[path = "../question_answering/distance.rs"]
mod distance;
mod errors;
mod formulas;
mod gradients;
mod masks;
mod memory;
mod splitting;
mod support;
mod training;
mod translation;
