//! Modules, layers, losses and weight files of tealight.

// The derive names this crate as users do.
extern crate self as tealight;

mod arrangement;
mod block;
mod debug;
pub mod layers;
mod lora;
pub mod loss;
mod module;
mod parts;
mod summary;
mod weights;

pub use arrangement::{Arrangement, Handling};
pub use block::Block;
pub use debug::debug_module;
pub use layers::*;
pub use lora::{AdapterBase, Adapters, Lora};
pub use module::{Layer, Model, Module};
pub use parts::{Part, Parts};
pub use summary::{Summary, SummaryRow};
pub use tealight_derive::Module;
pub use weights::{
    Entry, FileError, PARTIAL_PREFIX, TensorFile, replace_file, save as save_weights,
};
