//! Tensors, the tape, devices and the memory ledger of tealight.
//!
//! Users reach all of this through the `tealight` crate, which leaves out the parts that only
//! tealight's other crates need.

mod array;
mod derived;
mod device;
mod error;
mod gradient_check;
mod initializer;
mod layer_name;
mod memory;
mod mixing;
mod offload;
mod ops;
mod parameter;
mod precision;
mod profile;
mod random;
mod rehearsal;
mod replay;
mod rows;
mod scope;
mod tape;
mod team;
mod tensor;
mod update;

pub use device::Device;
pub use error::{Error, Result};
pub use gradient_check::GradientCheck;
pub use initializer::Initializer;
pub use layer_name::{LayerName, Site};
pub use memory::{
    Expectation, Footprint, Holder, MemoryKind, MemoryLimit, MemoryUsage, OutOfMemory, RunLimit,
    take_recent_footprint,
};
pub use mixing::{GroupCheck, Mixing, Total, Tracer};
pub use offload::{
    Residence, Tier, arrange_visits, set_spill_folder, spill_folder, spill_room_bytes,
};
pub use ops::{
    Activation, AttentionOptions, CandleAudit, CandleCall, CandleMixing, CandleSizes, Cell,
    Classified, CrossEntropyOptions, IGNORED_LABEL, Recurrence, RecurrentOutput,
};
pub use parameter::{Ownership, Parameter};
pub use precision::Precision;
pub use profile::{
    MemorySample, OpCost, Phase, Profile, Profiler, Span, Timeline, layer_name, profile_briefly,
};
pub use rehearsal::{BlockCall, Effort, Notes, Rehearsal};
pub use replay::{Forward, in_groups, recompute};
pub use rows::Rows;
pub use scope::{Entered, Pass};
pub use tealight_kernels::{
    Card, Collective, DType, Rule, Work, instruction_set, set_threads, threads,
};
pub use team::{
    Bucket, Crew, Exchange, Holdings, Link, Pending, PerReplica, Replica, Worker, keepers,
};
pub use tensor::Tensor;
pub use update::{Change, Measured, commit, measure};
