//! Tensors, autograd, parameters, devices and the memory ledger of tealight.
//!
//! The root has what the `tealight` crate shows to users. [`internal`] has what only tealight's
//! other crates need.

mod autograd;
mod context;
mod error;
pub mod internal;
mod memory;
mod ops;
mod parameter;
mod profile;
mod sync;

pub use autograd::{gradient_check::GradientCheck, rows::Rows, tensor::Tensor};
pub use context::{layer_name::LayerName, precision::Precision, scope::Pass};
pub use error::{Error, ErrorKind, Result};
pub use memory::{Holder, MemoryKind, MemoryLimit, MemoryUsage, OutOfMemory, device::Device};
pub use ops::{Activation, AttentionOptions, Classified, CrossEntropyOptions, IGNORED_LABEL};
pub use parameter::{Initializer, Parameter, store::set_spill_folder};
pub use profile::{MemorySample, OpCost, Phase, Profile, Profiler};
pub use tealight_kernels::{Card, DType, instruction_set, set_threads, threads};

// Short paths for use inside this crate.
use autograd::mixing::Tracer;
use context::{dry_run::DryRun, scope::Entered};
use parameter::store::Tier;
use profile::Span;
