//! Adapters in the two files that PEFT reads and writes.

mod config;
mod load;
mod save;
mod saved;
mod tied;

pub use save::AdapterBase;
pub use saved::SavedAdapters;
pub(super) use tied::tied_names;

const CONFIG_FILE: &str = "adapter_config.json";
const WEIGHTS_FILE: &str = "adapter_model.safetensors";
/// PEFT's two wrappers add this to every name.
const PREFIX: &str = "base_model.model.";
