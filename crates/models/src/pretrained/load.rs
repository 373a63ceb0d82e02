//! Matches a model's parameters with a file's tensors.

use std::{collections::BTreeSet, fmt, path::Path};

use tealight_core::{Error, Result};
use tealight_nn::{Adapters, FileError, Module, TensorFile};

use super::PretrainedError;

/// Every encoder has this tensor, so what precedes it is the encoder's name.
const LANDMARK: &str = "embeddings.word_embeddings.weight";
const ENCODER_PARTS: [&str; 3] = ["embeddings.", "encoder.", "transformer."];
/// The names of a norm's parameters, and those in files that were converted from TensorFlow.
const OLD_NAMES: [(&str, &str); 2] =
    [("LayerNorm.weight", "LayerNorm.gamma"), ("LayerNorm.bias", "LayerNorm.beta")];
const LISTED_NAMES: usize = 8;

/// What [`Pretrained::load`](crate::Pretrained::load) did and did not find. It displays as a few lines.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "it names the weights that are still random"]
pub struct LoadReport {
    loaded: usize,
    missing: Vec<String>,
    new: Vec<String>,
    unused: Vec<String>,
}

impl LoadReport {
    /// The number of tensors that were read.
    pub fn loaded(&self) -> usize {
        self.loaded
    }

    /// Parameters of the encoder that the file lacks. Something is wrong if there are any.
    pub fn missing(&self) -> &[String] {
        &self.missing
    }

    /// Parameters outside the encoder that the file lacks, or has in another shape: a head to train.
    pub fn newly_initialised(&self) -> &[String] {
        &self.new
    }

    /// Tensors of the file that the model has no use for, such as those of another head.
    pub fn unused(&self) -> &[String] {
        &self.unused
    }
}

impl fmt::Display for LoadReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "loaded {} tensors", self.loaded)?;
        let lists = [
            ("MISSING from the file, so part of the encoder is random", &self.missing),
            ("newly initialised, and of no use until trained", &self.new),
            ("unused", &self.unused),
        ];
        for (heading, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
            let listed = &names[..names.len().min(LISTED_NAMES)];
            write!(formatter, "\n  {heading}: {}", listed.join(", "))?;
            if let more @ 1.. = names.len() - listed.len() {
                write!(formatter, " and {more} more")?;
            }
        }
        Ok(())
    }
}

pub(super) fn load(model: &impl Module, path: &Path) -> Result<LoadReport> {
    let wrong = |problem| Error::from(PretrainedError::WrongWeights { path: path.into(), problem });
    let file = TensorFile::open_model(path).map_err(with_way_out)?;
    let (mut unused, mut parameters) =
        (BTreeSet::from_iter(file.names()), model.named_parameters());
    parameters.retain(|(name, _)| !Adapters::is_adapter(name));
    if let Some(name) = unused.iter().find(|name| Adapters::is_adapter(name)) {
        return Err(wrong(format!(
            "`{name}` is a LoRA adapter that was never merged. Finish its run with --resume, or \
             apply the same `Lora` and call `Module::load`"
        )));
    }
    let ours = encoder_name(parameters.iter().map(|(name, _)| name))
        .ok_or_else(|| wrong("the model holds no `Bert`. Build it around one".into()))?;
    let theirs = encoder_name(&unused)
        .ok_or_else(|| wrong(format!("it has no `{LANDMARK}`. Give the weights of a BERT")))?;

    let (mut report, mut found) = (LoadReport::default(), Vec::new());
    for (name, parameter) in &parameters {
        let within = name.strip_prefix(&ours);
        let is_in_encoder =
            within.is_some_and(|name| ENCODER_PARTS.iter().any(|part| name.starts_with(part)));
        let stored = within.map_or(name.clone(), |name| format!("{theirs}{name}"));
        match spellings(stored).find_map(|stored| Some((file.shape(&stored)?, stored))) {
            Some((shape, stored)) if shape == parameter.shape() => {
                unused.remove(&stored);
                found.push((stored, parameter));
            }
            Some((shape, stored)) if is_in_encoder => {
                return Err(wrong(format!(
                    "`{stored}` is {shape:?} there and {:?} here. Use the config.json that came \
                     with these weights",
                    parameter.shape()
                )));
            }
            _ if is_in_encoder => report.missing.push(name.clone()),
            _ => report.new.push(name.clone()),
        }
    }
    found.iter().try_for_each(|(stored, parameter)| file.read_into(stored, parameter))?;
    Ok(LoadReport { loaded: found.len(), unused: unused.into_iter().collect(), ..report })
}

/// With its dot, or empty for an encoder by itself.
fn encoder_name<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<String> {
    names.into_iter().find_map(|name| name.strip_suffix(LANDMARK).map(String::from))
}

fn spellings(name: String) -> impl Iterator<Item = String> {
    let old =
        OLD_NAMES.iter().find_map(|(new, old)| Some(format!("{}{old}", name.strip_suffix(new)?)));
    [name].into_iter().chain(old)
}

fn with_way_out(error: Error) -> Error {
    match error.downcast_ref() {
        Some(FileError::Damaged { .. }) => {
            PretrainedError::DamagedWeights { problem: error.to_string() }.into()
        }
        _ => error,
    }
}
