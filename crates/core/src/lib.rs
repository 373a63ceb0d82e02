//! Tensors, autograd, parameters, devices and the memory ledger of tealight.
//!
//! The root has what the `tealight` crate shows to users. [`internal`] has what only tealight's
//! other crates need.

mod autograd;
mod context;
pub mod internal;
mod memory;
mod ops;
mod parameter;
mod sync;

pub use autograd::{gradient_check::GradientCheck, pass::Pass, rows::Rows, tensor::Tensor};
pub use context::{
    Context,
    device::Device,
    error::{Error, ErrorKind, Result},
    layer_name::LayerName,
    precision::Precision,
    span::Phase,
    usage::{Holder, MemoryKind, MemoryUsage, OutOfMemory},
};
pub use memory::MemoryLimit;
pub use ops::{Activation, AttentionOptions, Classified, CrossEntropyOptions, IGNORED_LABEL};
pub use parameter::{Initializer, Parameter, store::set_spill_folder};
pub use tealight_kernels::{Card, DType, instruction_set, set_threads, threads};

// Short paths for use inside this crate.
use context::{
    dry_run::DryRun,
    observer::{Observation, Observer},
    scope::Entered,
    span::{OpRecord, Span},
};
use parameter::store::Tier;
