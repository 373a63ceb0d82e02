//! Budgets on the host. Resident memory is the whole process's, so each test runs `alone`.

#![cfg(target_os = "linux")]

mod cases;
#[expect(dead_code, reason = "only its way to give a test a process is used here")]
#[path = "../../crates/kernels/tests/cuda/emulator.rs"]
mod emulator;
mod host;
mod mixing;
mod random;
mod support;
mod translation;
