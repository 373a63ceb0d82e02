//! Every byte that tealight holds: who has it, what for, and how it is reused.

pub(crate) mod array;
mod ledger;
mod limits;
mod pool;
mod size;
mod storage;

pub(crate) use ledger::{Account, Ledger};
pub use ledger::{Footprint, take_recent_footprint};
pub use limits::{Expectation, RunLimit};
pub use size::MemoryLimit;
pub(crate) use storage::Storage;
