//! Adapters in the two files that PEFT reads and writes.

mod config;
mod save;

use std::path::Path;

pub use save::AdapterBase;
use tealight_core::{ErrorKind, Result};

use super::{Adapter, AdapterSlot, Adapters};
use crate::{Module, TensorFile};

const CONFIG_FILE: &str = "adapter_config.json";
const WEIGHTS_FILE: &str = "adapter_model.safetensors";
/// PEFT's two wrappers add this to every name.
const PREFIX: &str = "base_model.model.";

impl Adapters {
    /// Loads the adapters and fully trained layers that [`save`](Self::save) or PEFT wrote, and
    /// freezes the rest. `model` must hold the base weights. If they do not fit, nothing changes.
    pub fn load(model: &(impl Module + ?Sized), folder: impl AsRef<Path>) -> Result<Self> {
        Self::of(model).expect_none()?;
        let lora = config::read(&folder.as_ref().join(CONFIG_FILE))?;
        let file = TensorFile::open_model(&folder.as_ref().join(WEIGHTS_FILE))?;
        let file = file.named_for(PREFIX, &model.named_parameters());
        let is_stored = |name: &str| file.shape(&format!("{PREFIX}{name}")).is_some();

        let mut slots = AdapterSlot::all_in(model);
        slots.retain(|(path, _)| {
            is_stored(format!("{path}.{}", Adapter::DOWN).trim_start_matches('.'))
        });
        lora.attach(model, &slots, Default::default());
        let loaded = Self::of(model);
        let stored =
            loaded.parameters.iter().filter(|(name, _)| Self::is_adapter(name) || is_stored(name));
        let stored = Vec::from_iter(stored.cloned());
        let fits = file.expect_exactly(PREFIX, &stored).and_then(|()| match slots.is_empty() {
            true => Err(ErrorKind::File.error(format!(
                "{} holds no LoRA adapter for a Dense layer. Save it with PEFT's `save_pretrained`",
                folder.as_ref().join(WEIGHTS_FILE).display()
            ))),
            false => Ok(()),
        });
        if let Err(error) = fits {
            slots.iter().for_each(|(_, slot)| slot.detach());
            return Err(error);
        }
        loaded.parameters.iter().for_each(|(name, own)| own.set_frozen(!is_stored(name)));
        for (name, parameter) in &stored {
            file.read_into(&format!("{PREFIX}{name}"), parameter)?;
        }
        Ok(loaded)
    }
}
