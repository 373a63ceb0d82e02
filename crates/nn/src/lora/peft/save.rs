//! Writes adapters so that `PeftModel.from_pretrained` takes them.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::json;
use tealight_core::{ErrorKind, Result};

use super::tied::TYING_OPTION;
use super::{CONFIG_FILE, PREFIX, WEIGHTS_FILE};
use crate::weights::{self, OWN_NAMES_KEY, Rename};
use crate::{Adapters, BaseIdentity, FileError, TensorFile, replace_file};

/// The metadata key of adapters that were written as a part of a merged model's folder.
const WITH_MODEL_KEY: &str = "tealight_with_model";

/// What an adapter folder records about its base model.
#[doc(hidden)]
pub struct AdapterBase<'a> {
    pub name: Option<&'a str>,
    pub task_type: Option<&'a str>,
    pub rename: Rename<'a>,
    /// Whether the adapters are saved with a merged model, and become stale when it is replaced.
    pub is_beside_model: bool,
}

impl Adapters {
    /// Writes the adapters, and the layers that are trained whole, for `PeftModel.from_pretrained`.
    ///
    /// `base_model` is the hub name or the folder of the weights that they adapt, and `task_type`
    /// is PEFT's, such as `SEQ_CLS`. That task's head is always stored whole, as PEFT expects.
    pub fn save(
        &self,
        folder: impl AsRef<Path>,
        base_model: Option<&str>,
        task_type: Option<&str>,
    ) -> Result<()> {
        let rename = &|name: &str| name.to_owned();
        let base = AdapterBase { name: base_model, task_type, rename, is_beside_model: false };
        self.save_for(folder.as_ref(), &base)
    }

    #[doc(hidden)]
    pub fn save_for(&self, folder: &Path, base: &AdapterBase<'_>) -> Result<()> {
        let mut settings = self.slots.iter().filter_map(|(_, slot)| Some(slot.adapter()?.settings));
        let Some(first) = settings.next() else {
            return Err(ErrorKind::Setting
                .error("the model has no LoRA adapters to save. Add them with `Lora`"));
        };
        if settings.any(|own| own != first) {
            return Err(ErrorKind::Setting.error(
                "the model's adapters differ in rank, alpha or dropout, and a folder holds one \
                 kind. Save those of each part by themselves",
            ));
        }
        // In PEFT a layer is fully trained or adapted, never both, and at least one is adapted.
        let mut whole = self.whole_layers(base.task_type);
        let (mut merged, mut targets): (Vec<_>, Vec<_>) =
            self.slots.iter().cloned().partition(|(path, _)| whole.contains(path.as_str()));
        let task_type = base.task_type.filter(|_| !targets.is_empty());
        if targets.is_empty() {
            (targets, whole) = (std::mem::take(&mut merged), self.whole_layers(None));
        }
        let is_target = |layer: &str| targets.iter().any(|(path, _)| path == layer);
        let is_kept = |(name, _): &(String, _)| match Self::is_adapter(name) {
            true => is_target(layer_of(layer_of(name))),
            false => whole.contains(layer_of(name)),
        };
        let (mut kept, left_out): (Vec<_>, Vec<_>) =
            self.parameters.iter().cloned().partition(is_kept);
        let modules = whole.iter().filter(|layer| !layer.is_empty() && !is_target(layer));
        // PEFT takes RoBERTa's `classifier` whole, and cannot also take the layers inside it.
        let is_inside =
            |layer: &str| task_type == Some("SEQ_CLS") && layer.starts_with("classifier.");
        let mut modules = Vec::from_iter(
            modules.map(|&layer| if is_inside(layer) { "classifier" } else { layer }),
        );
        modules.dedup();
        let mut config = json!({
            "peft_type": "LORA",
            "task_type": task_type,
            "base_model_name_or_path": base.name,
            "r": first.rank,
            "lora_alpha": first.alpha,
            "lora_dropout": first.dropout,
            "bias": "none",
            "inference_mode": true,
            "target_modules": Vec::from_iter(targets.iter().map(|(path, _)| (base.rename)(path))),
            "modules_to_save": Vec::from_iter(modules.iter().map(|layer| (base.rename)(layer))),
        });
        let mut tied = self.tied.clone();
        tied.retain(|(_, tied)| kept.iter().any(|(_, own)| own.is_same(tied)));
        if base.task_type == Some("CAUSAL_LM") && !tied.is_empty() {
            config[TYING_OPTION] = true.into();
            kept.extend(tied);
        }

        let identity = BaseIdentity::of(&left_out)?.map(|identity| identity.to_metadata());
        let (kept, own_names) = weights::renamed(&kept, PREFIX, base.rename);
        let metadata = [
            (OWN_NAMES_KEY, own_names.as_deref()),
            (BaseIdentity::KEY, identity.as_deref()),
            (WITH_MODEL_KEY, base.is_beside_model.then_some("true")),
        ];
        Self::write_merged(&merged, &kept, &metadata, &folder.join(WEIGHTS_FILE))?;
        let path = folder.join(CONFIG_FILE);
        replace_file(&path, |file| {
            writeln!(file, "{config:#}").map_err(FileError::io("write", &path))
        })
    }

    /// Whether `folder` holds adapters that tealight did not write.
    #[doc(hidden)]
    pub fn are_foreign(folder: &Path) -> bool {
        [CONFIG_FILE, WEIGHTS_FILE].iter().any(|name| folder.join(name).exists())
            && !has_key(folder, weights::VERSION_KEY)
    }

    /// Removes adapters that were written beside a merged model, and their folder if it is then empty.
    #[doc(hidden)]
    pub fn remove_from_beside_model(folder: &Path) -> Result<()> {
        if has_key(folder, WITH_MODEL_KEY) {
            for path in [CONFIG_FILE, WEIGHTS_FILE].map(|name| folder.join(name)) {
                if path.is_file() {
                    fs::remove_file(&path).map_err(FileError::io("remove", &path))?;
                }
            }
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }

    /// The layers that training changes, and those that PEFT recognises by name as the task's head.
    fn whole_layers(&self, task_type: Option<&str>) -> BTreeSet<&str> {
        let heads: &[&str] = match task_type {
            Some("QUESTION_ANS") => &["qa_outputs"],
            Some("SEQ_CLS" | "TOKEN_CLS") => &["classifier", "score"],
            _ => &[],
        };
        let is_in_head =
            |name: &str| name.split('.').any(|part| heads.iter().any(|head| part.ends_with(head)));
        let own = self.parameters.iter().filter(|(name, _)| !Self::is_adapter(name));
        let whole = own.filter(|(name, own)| !own.is_frozen() || is_in_head(name));
        whole
            .map(|(name, _)| layer_of(name))
            .chain(self.moving.iter().map(String::as_str))
            .collect()
    }
}

fn layer_of(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(layer, _)| layer)
}

fn has_key(folder: &Path, key: &str) -> bool {
    TensorFile::open(&folder.join(WEIGHTS_FILE)).is_ok_and(|file| file.metadata(key).is_some())
}
