//! Each kernel's arguments, contract, check and cost.
//!
//! Matrices are row-major. "Floats" means any float type, unless the documentation names one. Every
//! kernel accepts zero rows. A check cannot read indices on a device, so each kernel documents what
//! it does with an index that is out of range.

#![allow(missing_docs, reason = "a struct's documentation explains its plainer fields")]

mod attention;
mod casts;
mod channel_norm;
mod check;
mod codes;
mod convolution;
mod dimensions;
mod elementwise;
mod epilogue;
mod flash;
mod layer_norm;
mod nf4;
mod order;
mod pooling;
mod product;
mod recurrent;
mod rotary;
mod rows;
mod softmax;
mod unfolding;
mod update;
mod work;

pub use attention::*;
pub use casts::*;
pub use channel_norm::*;
pub(crate) use check::{Check, take_checked_bytes};
pub use codes::*;
pub use convolution::*;
pub(crate) use dimensions::{Dimension, merge_dimensions};
pub use elementwise::*;
pub use epilogue::*;
pub use flash::*;
pub use layer_norm::*;
pub use nf4::*;
pub use order::*;
pub use pooling::*;
pub use product::*;
pub use recurrent::*;
pub use rotary::*;
pub use rows::*;
pub use softmax::*;
#[cfg(feature = "cuda")]
pub(crate) use unfolding::{ROW_STEP, UnfoldedAxis, Unfolding, Walk};
pub use update::*;
pub use work::Work;

use crate::{Location, Result};

/// What each kernel's struct of arguments implements.
pub(crate) trait KernelArgs {
    /// Checks the device, type and length of every view. The kernels' memory safety rests on this.
    fn check(&self, check: Check) -> Result<()>;

    /// The cost of a call on this device, for dry runs.
    ///
    /// `checked_bytes` adds a view's size each time that `check` looked at the view. So the default
    /// suits a kernel that reads or writes all of its views and has no matrix product.
    fn cost(&self, _location: Location, checked_bytes: usize) -> Work {
        Work::moving(checked_bytes)
    }
}
