//! An adapter's folder before it is loaded.

use std::path::{Path, PathBuf};

use tealight_core::Result;

use super::config::Config;
use super::{CONFIG_FILE, WEIGHTS_FILE};
use crate::TensorFile;

/// What PEFT writes with `safe_serialization=False`.
const PICKLED_FILE: &str = "adapter_model.bin";

/// An adapter's folder, from tealight or PEFT. It tells which base to load before
/// [`Adapters::load`](crate::Adapters::load).
#[derive(Clone, Debug)]
pub struct SavedAdapters {
    pub(super) config: Config,
    pub(super) weights: PathBuf,
    is_base_nf4: bool,
}

impl SavedAdapters {
    /// Whether `folder` has an `adapter_config.json`.
    pub fn exists_in(folder: impl AsRef<Path>) -> bool {
        folder.as_ref().join(CONFIG_FILE).is_file()
    }

    /// Reads the settings, and refuses an option that tealight does not compute.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let config = Config::read(&folder.join(CONFIG_FILE))?;
        let is_pickled = !folder.join(WEIGHTS_FILE).exists() && folder.join(PICKLED_FILE).exists();
        let weights = folder.join(if is_pickled { PICKLED_FILE } else { WEIGHTS_FILE });
        let is_base_nf4 = open_weights(&weights)?.base()?.is_some_and(|base| base.is_nf4());
        Ok(Self { config, weights, is_base_nf4 })
    }

    /// The hub name or the folder of the weights that were adapted.
    pub fn base_model(&self) -> Option<&str> {
        self.config.base_model.as_deref()
    }

    /// PEFT's `task_type`, such as `CAUSAL_LM`.
    pub fn task_type(&self) -> Option<&str> {
        self.config.task_type.as_deref()
    }

    /// The rank of every adapter.
    pub fn rank(&self) -> usize {
        self.config.lora.settings.rank
    }

    /// Whether tealight trained these on a base in 4 bits, which must then be loaded so again.
    /// PEFT does not record that.
    pub fn is_base_nf4(&self) -> bool {
        self.is_base_nf4
    }
}

pub(super) fn open_weights(path: &Path) -> Result<TensorFile> {
    match path.ends_with(PICKLED_FILE) {
        true => TensorFile::open_pytorch(path),
        false => TensorFile::open_model(path),
    }
}
