//! Each kernel's arguments, contract and check.
//!
//! Matrices are row-major. A view that is said to hold floats may be of any float type, unless
//! its documentation names one. Every kernel accepts zero rows. Indices are data, which a check
//! cannot see, so each kernel says what it does with one that is out of range.

#![allow(missing_docs, reason = "a struct's documentation explains its plainer fields")]

mod attention;
mod check;
mod codes;
mod dimensions;
mod dropout;
mod elementwise;
mod layer_norm;
mod product;
mod recurrent;
mod rows;
mod softmax;
mod update;

pub use attention::*;
pub(crate) use check::Check;
pub use codes::*;
pub(crate) use dimensions::{Dimension, merge};
pub use dropout::*;
pub use elementwise::*;
pub use layer_norm::*;
pub use product::*;
pub use recurrent::*;
pub use rows::*;
pub use softmax::*;
pub use update::*;
