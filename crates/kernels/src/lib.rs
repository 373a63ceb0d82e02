//! Arithmetic on plain buffers, on the CPU and on CUDA. Only this crate and `sys` use `unsafe`.
//!
//! A kernel is a struct of arguments and a method of [`Backend`]; `table.rs` lists them all. The
//! struct's documentation is the contract that every device follows. The method first checks
//! devices, types and lengths, so no call can reach outside its buffers. Kernels allocate no
//! [`Buffer`]s, compute in float32 whatever the stored type, and are deterministic.
//!
//! No safe call is undefined behaviour, with one known exception. On x86, products and convolutions
//! flush denormal numbers, by a mode that Rust's compiler assumes is never set: see
//! `cpu/product/denormals.rs`.

#![allow(unsafe_code)]

mod args;
mod backend;
mod card;
mod collective;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod error;
mod memory;
mod meta;
mod table;
mod tf32;
mod traits;

pub use args::*;
pub use backend::*;
pub use card::{Card, Diagnostics};
pub use collective::{Collective, CollectiveCall, Communicator};
pub use cpu::{instruction_set, set_threads, threads};
pub use error::{Error, Result};
pub use memory::{Buffer, DType, Element, Location, View, ViewMut};
pub use meta::take_meta_work;

/// Whether this crate was built with enough optimisation to vectorise its loops.
pub const IS_OPTIMISED: bool = !matches!(env!("OPT_LEVEL").as_bytes(), b"0" | b"1");
