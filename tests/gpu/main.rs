//! Training on a GPU: the same result as on the CPU, the cost of a step, and manners on a shared card.
//!
//! These run on a card and under the emulator. Those that need its counters, its faults or cards of
//! their own making say so and pass on a real one. A ledger covers its whole process, so a test
//! that reads one runs `alone`.

mod agreement;
mod cards;
#[path = "../planner/cases.rs"]
mod cases;
mod costs;
#[expect(dead_code, reason = "the kernels' tests use the rest")]
#[path = "../../crates/kernels/tests/cuda/emulator.rs"]
mod emulator;
mod faults;
mod limits;
mod loss_scaling;
mod memory;
mod placement;
mod planner;
mod precision;
mod several_cards;
mod support;
