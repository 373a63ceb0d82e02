//! Writes a folder that `transformers` and PEFT load.

use std::fs;
use std::path::Path;

use tealight_core::{ErrorKind, Result};
use tealight_nn::{AdapterBase, Adapters, FileError, Module};
use tealight_sys::{PARTIAL_PREFIX, warn};

use super::{CONFIG_FILE, Config, ModelFolder, WEIGHTS_FILE, full_path};

/// A subfolder, or `transformers` would apply the adapter to the merged weights again.
const ADAPTER_FOLDER: &str = "adapter";
/// The class suffix of a base model without a head, whose names have no prefix.
const BARE_CLASS_SUFFIX: &str = "Model";

impl<C: Config> ModelFolder<C> {
    /// Writes `model` and `config` with this tokenizer, for a Python class and a PEFT task type.
    pub fn save(
        &self,
        model: &impl Module,
        config: &C,
        [class_suffix, peft_task]: [&str; 2],
        folder: &Path,
    ) -> Result<()> {
        let (adapters, ours) = (Adapters::of(model), checked_prefix(model, config)?);
        let theirs = match class_suffix {
            BARE_CLASS_SUFFIX => String::new(),
            _ => format!("{}.", config.base_name()),
        };
        let rename = &|name: &str| C::BASE.rename(name, &ours, &theirs);

        fs::create_dir_all(folder).map_err(FileError::io("create", folder))?;
        adapters.save_merged(&folder.join(WEIGHTS_FILE), rename)?;
        self.tokenizer.save(folder)?;
        config.write(&folder.join(CONFIG_FILE), class_suffix)?;
        let (name, task_type) = (Some(&*self.name), Some(peft_task));
        let base = AdapterBase { name, task_type, rename, is_beside_model: true };
        save_adapters(&adapters, &base, Some(&self.folder), folder)
    }
}

/// Writes `adapters` beside the merged model in `folder`, or removes those of an earlier call.
pub(crate) fn save_adapters(
    adapters: &Adapters,
    base: &AdapterBase<'_>,
    base_folder: Option<&Path>,
    folder: &Path,
) -> Result<()> {
    let inner = folder.join(ADAPTER_FOLDER);
    if adapters.is_empty() || is_replaced(base_folder, folder)? {
        if !adapters.is_empty() {
            warn("only the merged model is saved, as it replaces the one that was adapted");
        }
        return Adapters::remove_from_beside_model(&inner);
    }
    if Adapters::are_foreign(&inner) {
        return Err(ErrorKind::File.error(format!(
            "the merged model is saved, but not its adapter: {} holds one that tealight did \
             not write. Move that away, or save to another folder",
            inner.display()
        )));
    }
    adapters.save_for(&inner, base)
}

/// Whether saving to `folder` overwrites the base model. A run saves to a subfolder first.
fn is_replaced(base_folder: Option<&Path>, folder: &Path) -> Result<bool> {
    let (folder, Some(Ok(own))) = (full_path(folder)?, base_folder.map(Path::canonicalize)) else {
        return Ok(false);
    };
    let rest = folder.strip_prefix(own).ok().and_then(Path::to_str);
    Ok(rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(PARTIAL_PREFIX)))
}

/// The base model's prefix in `model`, which must have every parameter that `config` describes.
fn checked_prefix<C: Config>(model: &impl Module, config: &C) -> Result<String> {
    let (parameters, base) = (model.named_parameters(), C::BASE.rust_type);
    let prefix = C::BASE.prefix(parameters.iter().map(|(name, _)| name), config.base_name());
    let prefix = prefix.ok_or_else(|| {
        ErrorKind::Model.error(format!("the model to save holds no `{base}`. Build it around one"))
    })?;
    for (name, described) in config.base_parameters() {
        let (name, shape) = (format!("{prefix}{name}"), described.shape());
        if !parameters.iter().any(|(own, parameter)| *own == name && parameter.shape() == shape) {
            return Err(ErrorKind::Model.error(format!(
                "the model's `config` describes `{name}` of {shape:?}, which the model lacks. \
                 Return the configuration of its `{base}` there"
            )));
        }
    }
    Ok(prefix)
}
