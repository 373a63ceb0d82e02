//! Allocating memory, counting it by layer and purpose, limiting it and reusing it.

pub(crate) mod array;
mod card;
mod device;
mod dry_run;
mod kernel_error;
mod ledger;
mod limits;
mod pool;
mod size;
mod storage;
mod tables;

pub use card::CardBudget;
pub use device::{diagnostics, obtainable_bytes};
pub(crate) use dry_run::dry_run_activation_bytes;
pub use ledger::{Footprint, take_recent_footprint};
pub use limits::{PoolLimit, RunLimit};
pub use size::MemoryLimit;
pub use storage::Reservation;
pub(crate) use storage::Storage;
