//! Every byte that tealight holds: who has it, what for, and how it is reused.

pub(crate) mod array;
pub(crate) mod device;
mod ledger;
mod pool;
mod size;
mod storage;
mod terms;
mod usage;

pub(crate) use ledger::{Account, Ledger};
pub use ledger::{Footprint, take_recent_footprint};
pub use size::MemoryLimit;
pub(crate) use storage::Storage;
pub use terms::{Expectation, RunLimit};
pub use usage::{Holder, MemoryKind, MemoryUsage, OutOfMemory, obtainable_bytes};
