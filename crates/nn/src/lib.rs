//! Modules, layers, losses and weight files of tealight. Each folder imports only those before it:
//! `weights`, `module`, `lora`, `layers`.

// `#[derive(Module)]` refers to this crate as `tealight`.
extern crate self as tealight;

pub mod layers;
mod lora;
pub mod loss;
mod module;
mod weights;

pub use layers::*;
pub use lora::{AdapterBase, Adapters, Lora, SavedAdapters};
pub use module::{
    Arrangement, Block, Handling, Layer, Model, Module, Part, Parts, Summary, SummaryRow,
    debug_module,
};
pub use tealight_derive::Module;
pub use weights::{BaseIdentity, Entry, FileError, TensorFile, replace_file, save_without_base};
