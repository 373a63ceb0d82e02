//! Writes a folder that `transformers` and PEFT load.

use std::{fs, path::Path};

use tealight_core::{ErrorKind, Result};
use tealight_nn::{AdapterBase, Adapters, FileError};
use tealight_sys::{PARTIAL_PREFIX, warn};

use super::{CONFIG_FILE, Pretrained, PretrainedModel, WEIGHTS_FILE, full_path, names::Encoder};

/// A folder of its own, or `transformers` would add the adapter to the merged weights once more.
const ADAPTER_FOLDER: &str = "adapter";
/// The Python class of an encoder without a head, which has no name for its encoder.
const BARE_CLASS_SUFFIX: &str = "Model";

impl Pretrained {
    /// Writes `model`, its configuration and this tokenizer as `from_pretrained` reads them.
    /// Nothing in `model` changes, so its training can go on.
    ///
    /// The encoder is stored under the name that `transformers` looks for, whatever its field is
    /// called. LoRA adapters are added to the weights as those are written, and also go to the
    /// subfolder `adapter`, for PEFT. Those that an earlier call left there are removed.
    pub fn save<M: PretrainedModel>(&self, model: &M, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, config, adapters) = (folder.as_ref(), model.config(), Adapters::of(model));
        let (parameters, family) = (model.named_parameters(), config.model_type());
        let ours =
            Encoder::among(parameters.iter().map(|(name, _)| name), family).ok_or_else(|| {
                ErrorKind::Model.error("the model to save holds no `Bert`. Build it around one")
            })?;
        let theirs = match M::CLASS_SUFFIX {
            BARE_CLASS_SUFFIX => Encoder(String::new()),
            _ => Encoder(format!("{family}.")),
        };
        config.expect_describes(&ours.0, &parameters)?;
        let rename = &|name: &str| ours.rename(name, &theirs);

        fs::create_dir_all(folder).map_err(FileError::io("create", folder))?;
        adapters.save_merged(&folder.join(WEIGHTS_FILE), rename)?;
        self.tokenizer.save(folder)?;
        config.save(&folder.join(CONFIG_FILE), M::CLASS_SUFFIX)?;

        let (replaces_base, inner) = (self.is_replaced_by(folder)?, folder.join(ADAPTER_FOLDER));
        if adapters.is_empty() || replaces_base {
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
        let (name, task_type) = (Some(&*self.name), Some(M::PEFT_TASK));
        adapters.save_for(&inner, &AdapterBase { name, task_type, rename, is_beside_model: true })
    }

    /// A run gathers its files in a subfolder, and then moves them up.
    fn is_replaced_by(&self, folder: &Path) -> Result<bool> {
        let (folder, Ok(own)) = (full_path(folder)?, self.folder.canonicalize()) else {
            return Ok(false);
        };
        let rest = folder.strip_prefix(own).ok().and_then(Path::to_str);
        Ok(rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(PARTIAL_PREFIX)))
    }
}
