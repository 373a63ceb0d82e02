//! Matches a model's parameters with a file's tensors.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use tealight_core::{Error, ErrorKind, Result};
use tealight_nn::{Adapters, FileError, Module, TensorFile};

use super::{BaseNames, Config, ModelFolder, WEIGHTS_FILE};

/// The names of a norm's parameters, and those in files that were converted from TensorFlow.
const OLD_NAMES: [(&str, &str); 2] =
    [("LayerNorm.weight", "LayerNorm.gamma"), ("LayerNorm.bias", "LayerNorm.beta")];
const LISTED_NAMES: usize = 8;

/// What [`Pretrained::load`](crate::Pretrained::load) did and did not find, for printing.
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

    /// Parameters of the encoder that the file lacks. The model does not run until they are set.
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

impl<C: Config> ModelFolder<C> {
    /// Without `has_head`, only the base model and the layers under its name are read.
    pub fn load(&self, model: &impl Module, has_head: bool) -> Result<LoadReport> {
        let (path, base_name) = (&self.weights, self.config.base_name());
        let wrong = |problem: String| {
            ErrorKind::File.error(format!("{} does not fit the model: {problem}", path.display()))
        };
        let file = open_weights(path)?;
        let mut unused = BTreeSet::from_iter(file.names());
        let mut parameters = model.named_parameters();
        parameters.retain(|(name, _)| !Adapters::is_adapter(name));
        let BaseNames { rust_type, architecture, embedding, .. } = C::BASE;
        let ours = C::BASE.prefix(parameters.iter().map(|(name, _)| name), base_name);
        let ours = ours.ok_or_else(|| {
            wrong(format!("the model holds no `{rust_type}`. Build it around one"))
        })?;
        let theirs = C::BASE.prefix(&unused, base_name).ok_or_else(|| {
            wrong(format!("it has no `{embedding}`. Give the weights of a {architecture}"))
        })?;

        let (mut report, mut found) = (LoadReport::default(), Vec::new());
        for (name, parameter) in &parameters {
            let is_in_base = C::BASE.contains(&ours, name);
            if !has_head && !name.starts_with(&ours) {
                report.new.push(name.clone());
                continue;
            }
            // A head under the base model's prefix may be stored under the file's prefix too.
            let beside = name.strip_prefix(&ours).map(|rest| format!("{theirs}{rest}"));
            let names = [C::BASE.rename(name, &ours, &theirs)].into_iter().chain(beside);
            match names.flat_map(spellings).find_map(|stored| Some((file.shape(&stored)?, stored)))
            {
                Some((shape, stored)) if shape == parameter.shape() => {
                    unused.remove(&stored);
                    found.push((stored, parameter));
                }
                Some((shape, stored)) if is_in_base => {
                    return Err(wrong(format!(
                        "`{stored}` is {shape:?} there and {:?} here. Use the config.json that came \
                         with these weights",
                        parameter.shape()
                    )));
                }
                _ if is_in_base => report.missing.push(name.clone()),
                _ => report.new.push(name.clone()),
            }
        }
        found
            .iter()
            .try_for_each(|(stored, parameter)| file.attach_replaceable(stored, parameter))?;
        Adapters::of(model).train_new_layers();
        Ok(LoadReport { loaded: found.len(), unused: unused.into_iter().collect(), ..report })
    }
}

/// Opens a model's safetensors or pickle, which must hold no adapters.
pub(crate) fn open_weights(path: &Path) -> Result<TensorFile> {
    let file = match path.ends_with(WEIGHTS_FILE) {
        true => TensorFile::open_model(path).map_err(with_advice)?,
        false => TensorFile::open_pytorch(path)?,
    };
    match file.names().into_iter().filter(|name| Adapters::is_adapter(name)).min() {
        None => Ok(file),
        Some(name) => Err(ErrorKind::File.error(format!(
            "{} does not fit the model: `{name}` is a LoRA adapter that was never merged. Finish \
             its run with --resume, or apply the same `Lora` and call `Module::load`",
            path.display()
        ))),
    }
}

fn spellings(name: String) -> impl Iterator<Item = String> {
    let old =
        OLD_NAMES.iter().find_map(|(new, old)| Some(format!("{}{old}", name.strip_suffix(new)?)));
    [name].into_iter().chain(old)
}

pub(super) fn with_advice(error: Error) -> Error {
    match error.downcast_ref() {
        Some(FileError::Damaged { .. }) => ErrorKind::File.error(format!(
            "{error}. If a download was cut short, delete the file and fetch it again"
        )),
        _ => error,
    }
}
