//! Every kernel against a plain float64 reference: on the CPU with each instruction set and, with
//! `--features cuda`, on card 0.

mod attention;
mod channel_norm;
mod codes;
mod contracts;
mod convolution;
mod convolution_cpu;
mod convolution_tiles;
mod costs;
mod decoder;
mod elementwise;
mod epilogue;
mod flash;
mod frozen;
mod host;
mod layer_norm;
mod nf4;
mod order;
mod pooling;
#[path = "../support/process.rs"]
mod process;
mod product;
mod recurrent;
mod reduce;
mod rows;
mod softmax;
mod strided;
mod support;
mod transfers;
mod update;
