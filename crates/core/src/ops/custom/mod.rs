//! Ops whose forward and backward passes are the user's.

mod host;
mod tensors;

pub use host::{HostFloats, HostOp};
pub use tensors::CustomOp;

use crate::{Error, Result, Tensor};

fn expect_inputs(name: &'static str, inputs: &[&Tensor]) -> Result<()> {
    match inputs {
        [] => Err(Error::shape(name, "takes at least one input, but was given none")),
        _ => Ok(()),
    }
}
