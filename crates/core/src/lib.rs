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

pub use autograd::gradient_check::GradientCheck;
pub use autograd::pass::Pass;
pub use autograd::rows::Rows;
pub use autograd::tensor::Tensor;
pub use context::Context;
pub use context::device::Device;
pub use context::error::{Error, ErrorKind, Result};
pub use context::layer_name::LayerName;
pub use context::precision::Precision;
pub use context::span::Phase;
pub use context::usage::{Holder, MemoryKind, MemoryUsage, OutOfMemory};
pub use memory::MemoryLimit;
pub use ops::{
    Activation, AttentionOptions, CandleOp, Classified, CrossEntropyOptions, CustomOp, HostFloats,
    HostOp, IGNORED_LABEL, KvCache, Operand, RotaryOptions,
};
pub use ops::{ConvOptions, PoolOptions, Size2d};
pub use parameter::store::set_spill_folder;
pub use parameter::{Initializer, Parameter};
pub use tealight_kernels::{AttentionPath, Card, DType, instruction_set, set_threads, threads};

// Short paths for use inside this crate.
use context::dry_run::DryRun;
use context::observer::{Observation, Observer};
use context::scope::Entered;
use context::span::{OpRecord, Span};
use parameter::store::Tier;
