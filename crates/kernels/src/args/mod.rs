//! Each kernel's arguments, contract and check.
//!
//! Matrices are row-major. A view that is said to hold floats may be of any float type, unless
//! its documentation names one. Every kernel accepts zero rows. Indices are data, which a check
//! cannot see, so each kernel says what it does with one that is out of range.

#![allow(missing_docs, reason = "a struct's documentation explains its plainer fields")]

mod attention;
mod codes;
mod elementwise;
mod layer_norm;
mod mask;
mod product;
mod recurrent;
mod rows;
mod softmax;
mod update;

pub use attention::*;
pub use codes::*;
pub use elementwise::*;
pub use layer_norm::*;
pub use mask::*;
pub use product::*;
pub use recurrent::*;
pub use rows::*;
pub use softmax::*;
pub use update::*;
