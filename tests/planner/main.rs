//! Budgets on the host. Resident memory is the whole process's, so each test runs `alone`.

#![cfg(target_os = "linux")]

mod cases;
mod host;
mod mixing;
mod predictor;
#[path = "../../crates/kernels/tests/support/process.rs"]
mod process;
mod random;
mod support;
mod translation;
