//! Reads an image model's folder, and writes one that is laid out alike.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use tealight_core::{Error, ErrorKind, Parameter, Result};
use tealight_hub::{FileSet, Hub};
use tealight_nn::{AdapterBase, Adapters, FileError, Module, TensorFile};
use tealight_sys::WEIGHTS_FILE;

use super::config::ImageConfig;
use crate::pretrained::settings::{Object, read_object, write_object};
use crate::pretrained::{
    CONFIG_FILE, Location, WEIGHTS_FILES, find_weights, open_weights, save_adapters,
};
use crate::vit::Vit;

const PROCESSOR_FILE: &str = "preprocessor_config.json";
/// Files from before PyTorch 0.4.1 lack it, and no result depends on it.
const STEP_COUNT: &str = "num_batches_tracked";
/// Only a ViT's pretraining uses it.
const MASK_TOKEN: &str = "mask_token";

/// Where a model came from, and what saving needs of that folder.
#[derive(Default)]
pub(super) struct Origin {
    pub location: Option<Location>,
    processor: Option<Object>,
    /// Whether a ViT's file has the names of `transformers` 5.
    has_newer_names: bool,
}

/// A folder whose configuration has been read.
pub(super) struct ImageFolder {
    pub config: ImageConfig,
    location: Location,
    weights: PathBuf,
}

impl ImageFolder {
    /// Opens the folder `given` or, if there is none, the model of that name on `hub`.
    pub fn open(hub: &Hub, given: &Path) -> Result<Self> {
        let files = FileSet::new(CONFIG_FILE)
            .check_first(|path| ImageConfig::read(path).map(drop))
            .optional([PROCESSOR_FILE])
            .required(WEIGHTS_FILES);
        let location = Location::find(hub, given, &files)?;
        let config = ImageConfig::read(&location.folder.join(CONFIG_FILE))?;
        Ok(Self { config, weights: find_weights(&location.folder, given)?, location })
    }

    /// Attaches the file's tensors to all of `backbone`, and to `head` if the file has one. It tells
    /// whether it has.
    pub fn load(
        &self,
        backbone: &impl Module,
        head: Option<&impl Module>,
    ) -> Result<(Origin, bool)> {
        let (file, parameters) = (open_weights(&self.weights)?, backbone.named_parameters());
        let [head_path, ours] = self.config.head_and_prefix();
        let mut unused = BTreeSet::from_iter(file.names());

        // A backbone that was saved by itself has no prefix, and one from a wrapper has another.
        let first = parameters.first().map_or("", |(name, _)| &name[ours.len()..]);
        let prefixes = unused.iter().filter_map(|name| name.strip_suffix(first));
        let theirs = prefixes.min_by_key(|prefix| prefix.len()).unwrap_or(ours).to_owned();
        let moved = |name: &str| format!("{theirs}{}", &name[ours.len()..]);
        let has_newer_names = parameters.iter().any(|(name, _)| {
            !unused.contains(&moved(name)) && unused.contains(&moved(&Vit::newer_name(name)))
        });
        let stored =
            |name: &str| if has_newer_names { moved(&Vit::newer_name(name)) } else { moved(name) };

        for (name, parameter) in &parameters {
            if unused.remove(&stored(name)) || !name.ends_with(STEP_COUNT) {
                self.attach(&file, &stored(name), parameter)?;
            }
        }
        // A file with more layers than its configuration would give another model's answers.
        let group = |name: &str| Some(name.strip_prefix(&theirs)?.split('.').next()?.to_owned());
        let groups = BTreeSet::from_iter(parameters.iter().map(|(name, _)| group(&stored(name))));
        unused.retain(|name| !name.ends_with(MASK_TOKEN));
        if let Some(name) = unused.iter().find(|name| groups.contains(&group(name))) {
            return Err(self.mismatch(format!("it has `{name}`, which that does not describe")));
        }

        let has_weight = |path: &String| unused.contains(&format!("{path}.weight"));
        let head_path =
            [head_path.into(), format!("{theirs}{head_path}")].into_iter().find(has_weight);
        if let Some((head, path)) = head.zip(head_path.as_ref()) {
            for (name, parameter) in head.named_parameters() {
                self.attach(&file, &format!("{path}.{name}"), &parameter)?;
            }
        }
        let processor = Some(self.location.folder.join(PROCESSOR_FILE)).filter(|own| own.is_file());
        let origin = Origin {
            location: Some(self.location.clone()),
            processor: processor.as_deref().map(read_object).transpose()?,
            has_newer_names,
        };
        Ok((origin, head_path.is_some()))
    }

    fn attach(&self, file: &TensorFile, name: &str, parameter: &Parameter) -> Result<()> {
        match file.shape(name) {
            Some(shape) if shape == parameter.shape() => file.attach_replaceable(name, parameter),
            Some(shape) => {
                Err(self
                    .mismatch(format!("`{name}` is {shape:?}, and not {:?}", parameter.shape())))
            }
            None => Err(self.mismatch(format!("it lacks `{name}`"))),
        }
    }

    fn mismatch(&self, problem: String) -> Error {
        ErrorKind::File.error(format!(
            "{} does not fit the {CONFIG_FILE} beside it: {problem}. Use the {CONFIG_FILE} that \
             came with these weights",
            self.weights.display()
        ))
    }
}

impl Origin {
    /// For a ResNet without a folder. Its preprocessing is that of `transformers`' own ResNets.
    pub fn untrained() -> Self {
        let processor = Object::from_iter([
            ("image_processor_type".into(), "ConvNextImageProcessor".into()),
            ("size".into(), json!({ "shortest_edge": 224 })),
            ("crop_pct".into(), 0.875.into()),
            ("resample".into(), 3.into()),
            ("image_mean".into(), json!([0.485, 0.456, 0.406])),
            ("image_std".into(), json!([0.229, 0.224, 0.225])),
        ]);
        Self { processor: Some(processor), ..Self::default() }
    }

    pub fn save(&self, model: &impl Module, config: &ImageConfig, folder: &Path) -> Result<()> {
        let adapters = Adapters::of(model);
        let rename =
            |name: &str| if self.has_newer_names { Vit::newer_name(name) } else { name.into() };

        fs::create_dir_all(folder).map_err(FileError::io("create", folder))?;
        adapters.save_merged(&folder.join(WEIGHTS_FILE), &rename)?;
        if let Some(processor) = &self.processor {
            write_object(&folder.join(PROCESSOR_FILE), processor.clone())?;
        }
        config.write(&folder.join(CONFIG_FILE))?;

        // PEFT finds layers by the names that they have in memory.
        let (location, rename) = (self.location.as_ref(), &Vit::newer_name);
        let name = location.map(|own| own.name.as_str());
        let base = AdapterBase { name, task_type: None, rename, is_beside_model: true };
        save_adapters(&adapters, &base, location.map(|own| own.folder.as_path()), folder)
    }
}
