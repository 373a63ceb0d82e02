//! Reads adapters into a model.

use std::path::Path;

use tealight_core::{ErrorKind, Result};
use tealight_sys::warn;

use super::saved::open_weights;
use super::tied::TYING_OPTION;
use super::{PREFIX, SavedAdapters};
use crate::lora::{Adapter, AdapterSlot, Adapters};
use crate::weights::VERSION_KEY;
use crate::{BaseIdentity, Module, TensorFile};

impl Adapters {
    /// Loads the adapters and fully trained layers that [`save`](Self::save) or PEFT wrote, and
    /// freezes the rest. `model` must hold the base weights. If they do not fit, nothing changes.
    ///
    /// Adapters that tealight trained on weights in their files refuse any other such weights.
    pub fn load(model: &(impl Module + ?Sized), folder: impl AsRef<Path>) -> Result<Self> {
        let plain = Self::of(model);
        plain.expect_none()?;
        let saved = SavedAdapters::open(folder)?;
        let mut file = open_weights(&saved.weights)?.named_for(PREFIX, &plain.parameters);
        let mut slots = AdapterSlot::all_in(model);
        slots.retain(|(path, _)| file.shape(&down_name(path)).is_some());
        if let Some(problem) = plain.unsupported(&saved, &file, &slots) {
            return Err(ErrorKind::File.error(format!(
                "{}: {problem}. Merge it with PEFT's `merge_and_unload`, and load the merged model",
                saved.weights.display()
            )));
        }
        if saved.config.ties_weights {
            plain.tied.iter().for_each(|(name, _)| file.ignore(&format!("{PREFIX}{name}")));
        }
        let is_stored = |name: &str| file.shape(&format!("{PREFIX}{name}")).is_some();

        saved.config.lora.attach(model, &slots, Default::default());
        let loaded = Self::of(model);
        let stored =
            loaded.parameters.iter().filter(|(name, _)| Self::is_adapter(name) || is_stored(name));
        let stored = Vec::from_iter(stored.cloned());
        let were_frozen = Vec::from_iter(plain.parameters.iter().map(|(_, own)| own.is_frozen()));
        // Only frozen weights are a base.
        loaded.parameters.iter().for_each(|(name, own)| own.set_frozen(!is_stored(name)));
        let fits = file.expect_exactly(PREFIX, &stored).and_then(|()| match slots.is_empty() {
            true => Err(ErrorKind::File.error(format!(
                "{} holds no LoRA adapter for a Dense layer. Save it with PEFT's `save_pretrained`",
                saved.weights.display()
            ))),
            false => plain.expect_base_of(&saved, &file),
        });
        if let Err(error) = fits {
            slots.iter().for_each(|(_, slot)| slot.detach());
            plain
                .parameters
                .iter()
                .zip(were_frozen)
                .for_each(|((_, own), was)| own.set_frozen(was));
            return Err(error);
        }
        for (name, parameter) in &stored {
            file.read_into(&format!("{PREFIX}{name}"), parameter)?;
        }
        Ok(loaded)
    }

    /// What the file has that would compute something else here than in PEFT.
    fn unsupported(
        &self,
        saved: &SavedAdapters,
        file: &TensorFile,
        slots: &[(String, AdapterSlot)],
    ) -> Option<String> {
        let names = file.names();
        if names.iter().any(|name| name.ends_with(".base_layer.bias")) {
            return Some(
                "`bias` trains the biases of adapted layers, and tealight does not".into(),
            );
        }
        let adapted = names.iter().filter_map(|name| {
            let name = name.strip_prefix(PREFIX)?;
            name.strip_suffix(Adapter::DOWN).or(name.strip_suffix("lora_embedding_A"))
        });
        let is_other_layer = |prefix: &&str| {
            let weight = format!("{prefix}weight");
            self.parameters.iter().chain(&self.tied).any(|(name, _)| *name == weight)
                && !slots.iter().any(|(path, _)| path == prefix.trim_end_matches('.'))
        };
        if let Some(layer) = adapted.into_iter().find(is_other_layer) {
            return Some(format!(
                "`target_modules` has `{}`, and tealight adapts Dense layers only, not embeddings \
                 or heads",
                layer.trim_end_matches('.')
            ));
        }
        let are_tied = saved.config.ties_weights || file.metadata(VERSION_KEY).is_some();
        let mut shared = self.parameters.iter().chain(&self.tied).filter(|(name, own)| {
            self.tied.iter().any(|(_, tied)| tied.is_same(own))
                && names.contains(&format!("{PREFIX}{name}"))
        });
        shared.next().filter(|_| !are_tied).map(|(name, _)| {
            format!(
                "`modules_to_save` has `{name}` without `{TYING_OPTION}`, so it was trained apart \
                 from a weight that is tied to it here"
            )
        })
    }

    fn expect_base_of(&self, saved: &SavedAdapters, file: &TensorFile) -> Result<()> {
        if self.parameters.iter().any(|(_, own)| BaseIdentity::includes(own)) {
            return file.expect_base(PREFIX, &self.parameters).map(drop);
        }
        if file.base()?.is_some() {
            warn(format_args!(
                "the model's weights are no longer those of a published model's files, so \
                 nothing checks that {} was trained on them",
                saved.weights.display()
            ));
        }
        Ok(())
    }
}

fn down_name(layer: &str) -> String {
    format!("{PREFIX}{}", format!("{layer}.{}", Adapter::DOWN).trim_start_matches('.'))
}
