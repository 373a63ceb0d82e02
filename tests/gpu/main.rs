//! Training on a GPU: the same result as on the CPU, the cost of a step, and sharing a card.
//!
//! A test that cannot run on every card is ignored, with its need as the reason. `scripts/gpu-check`
//! runs those whose needs the machine meets. Under the emulator, pass `--include-ignored`.
//! The ledger counts a whole process, so a test that reads it runs in a child process.

mod agreement;
mod cards;
#[path = "../planner/cases.rs"]
mod cases;
mod costs;
#[expect(dead_code, reason = "the kernels' tests use the rest")]
#[path = "../../crates/kernels/tests/cuda/emulator.rs"]
mod emulator;
mod faults;
#[expect(dead_code, reason = "the language models' tests use the rest")]
#[path = "../language_models/frozen_base/files.rs"]
mod files;
mod flash;
mod fusion;
mod libraries;
mod limits;
mod loss_scaling;
mod memory;
mod placement;
mod planner;
mod precision;
#[path = "../../crates/kernels/tests/support/process.rs"]
mod process;
mod self_check;
mod several_cards;
mod streaming;
mod support;
mod tensor_cores;
