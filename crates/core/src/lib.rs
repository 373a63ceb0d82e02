//! Tensors, the tape, devices and the memory ledger of tealight.
//!
//! Users reach all of this through the `tealight` crate, which leaves out the parts that only
//! tealight's other crates need.

mod autograd;
mod context;
mod error;
mod memory;
mod ops;
mod parameter;
mod profile;
mod sync;

pub use autograd::gradient_check::GradientCheck;
pub use autograd::mixing::{GroupCheck, Mixing, Total, Tracer};
pub use autograd::recompute::{Forward, in_groups, recompute};
pub use autograd::rows::Rows;
pub use autograd::tensor::Tensor;
pub use context::dry_run::{BlockCall, Cost, DryRun, Notes};
pub use context::layer_name::{LayerName, Site};
pub use context::precision::Precision;
pub use context::replica::{PerReplica, Replica};
pub use context::scope::{Entered, Pass};
pub use error::{Error, ErrorKind, Result};
pub use memory::device::Device;
pub use memory::{
    Expectation, Footprint, Holder, MemoryKind, MemoryLimit, MemoryUsage, OutOfMemory, RunLimit,
    take_recent_footprint,
};
pub use ops::{
    Activation, AttentionOptions, CandleAudit, CandleCall, CandleMixing, CandleSizes, Cell,
    Classified, CrossEntropyOptions, IGNORED_LABEL, Recurrence, RecurrentOutput,
};
pub use parameter::initializer::Initializer;
pub use parameter::store::{
    Residence, Tier, set_prefetch_order, set_spill_folder, spill_folder, spill_room_bytes,
};
pub use parameter::update::{Change, Measured, commit, measure};
pub use parameter::{Ownership, Parameter};
pub use profile::{
    MemorySample, OpCost, Phase, Profile, Profiler, Span, Timeline, layer_name, profile_briefly,
};
pub use sync::{
    Bucket, GradientManifest, GradientSync, Pending, ProcessGroup, Transport, Worker, shard_owners,
};
pub use tealight_kernels::{
    Card, Collective, DType, Rule, Work, instruction_set, set_threads, threads,
};
