//! What is particular to CUDA: manners on a shared card, the cost of a call, and the ways in which
//! kernels share out large arrays. The contracts themselves are tested for every backend elsewhere.
//!
//! These run on a card and under the emulator, which alone has counters and settings to look at.

#![cfg(feature = "cuda")]

mod cards;
mod emulator;
mod graphs;
mod launches;
mod lifetimes;
mod memory;
mod overlap;
mod sharing;
mod support;
mod transfers;
