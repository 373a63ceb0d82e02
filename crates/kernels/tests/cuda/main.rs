//! What is particular to CUDA: sharing a card, the cost of a call, and how kernels divide large
//! arrays among threads. `tests/kernels` checks the kernels' results on every backend.
//!
//! A test that cannot run on every card is ignored, with its need as the reason.

#![cfg(feature = "cuda")]

mod cards;
mod emulator;
mod flash;
mod graphs;
mod launches;
mod libraries;
mod lifetimes;
mod memory;
mod overlap;
#[path = "../support/process.rs"]
mod process;
mod sharing;
mod support;
mod transfers;
