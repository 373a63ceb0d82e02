//! Opens, loads and saves model folders in the layout of `transformers`, for any architecture.

mod load;
mod names;
mod save;
pub(crate) mod settings;
mod weight_files;

use std::path::{Path, PathBuf};

pub use load::LoadReport;
pub(crate) use load::open_weights;
pub(crate) use names::BaseNames;
pub(crate) use save::save_adapters;
use tealight_core::{Error, ErrorKind, Parameter, Result};
use tealight_data::PretrainedTokenizer;
use tealight_hub::{FileSet, Hub, HubError};
use tealight_nn::FileError;
use tealight_sys::WEIGHTS_FILE;
pub(crate) use weight_files::{INDEX_FILE, WeightFiles};

pub(crate) const CONFIG_FILE: &str = "config.json";
/// The first that exists is read.
pub(crate) const WEIGHTS_FILES: [&str; 2] = [WEIGHTS_FILE, "pytorch_model.bin"];

/// An architecture's `config.json`. The base model is the part of a model without its head.
pub(crate) trait Config: Sized {
    const BASE: BaseNames;

    fn read(path: &Path) -> Result<Self>;

    /// Writes the file for a Python class that ends in `class_suffix`.
    fn write(&self, path: &Path, class_suffix: &str) -> Result<()>;

    /// What `transformers` calls the base model within a model that has a head.
    fn base_name(&self) -> &'static str;

    fn embedding_rows(&self) -> usize;

    /// The parameters of a base model that is built from this configuration.
    fn base_parameters(&self) -> Vec<(String, Parameter)>;
}

/// A model on disk: its configuration, its tokenizer, and weights that are not yet read.
#[derive(Clone, Debug)]
pub(crate) struct ModelFolder<C> {
    /// The hub's name or the folder's full path, by which another program can find the model.
    pub name: String,
    pub folder: PathBuf,
    pub config: C,
    pub tokenizer: PretrainedTokenizer,
    weights: PathBuf,
}

impl<C: Config> ModelFolder<C> {
    /// Opens the folder `given` or, if there is none, the model of that name on `hub`.
    pub fn open(hub: &Hub, given: &Path) -> Result<Self> {
        let files = FileSet::new(CONFIG_FILE)
            .check_first(|path| C::read(path).map(drop))
            .optional(["tokenizer_config.json"])
            .expected(["tokenizer.json", "vocab.txt"])
            .required(WEIGHTS_FILES);
        let Location { name, folder, .. } = Location::find(hub, given, &files)?;
        let weights = find_weights(&folder, given)?;
        let config = C::read(&folder.join(CONFIG_FILE))?;
        let tokenizer = PretrainedTokenizer::load(&folder)?;
        let (ids, rows) = (tokenizer.vocabulary_size(), config.embedding_rows());
        if ids > rows {
            let problem =
                format!("`vocab_size` is {rows}, but the tokenizer beside it has {ids} ids");
            return Err(bad_config(&folder.join(CONFIG_FILE), problem));
        }
        Ok(Self { name, folder, weights, config, tokenizer })
    }
}

/// Where a model's files are.
#[derive(Clone, Debug)]
pub(crate) struct Location {
    /// The hub's name or the folder's full path, by which another program can find the model.
    pub name: String,
    pub folder: PathBuf,
    pub is_from_hub: bool,
}

impl Location {
    /// The folder `given` or, if there is none, `files` of the model of that name on `hub`.
    pub fn find(hub: &Hub, given: &Path, files: &FileSet) -> Result<Self> {
        let (text, is_from_hub) = (given.to_string_lossy(), !given.is_dir());
        let (name, folder) = match is_from_hub {
            false => (full_path(given)?.display().to_string(), given.to_owned()),
            true if given.exists() => return Err(HubError::BadName { name: text.into() }.into()),
            true => (text.to_string(), hub.snapshot(&text, files)?),
        };
        tealight_sys::finish_saving(&folder)?;
        if !folder.join(CONFIG_FILE).is_file() {
            let advice = "Give a model that `save_pretrained` or --out has finished writing";
            return Err(missing_file(given, CONFIG_FILE, advice));
        }
        Ok(Self { name, folder, is_from_hub })
    }
}

/// The one file of weights in the `folder` of the model `given`.
pub(crate) fn find_weights(folder: &Path, given: &Path) -> Result<PathBuf> {
    let mut weights = WEIGHTS_FILES.iter().map(|file| folder.join(file));
    weights.find(|path| path.is_file()).ok_or_else(|| {
        let advice = "Nor has it a pytorch_model.bin. If its weights are in shards or another \
                      format, load it in `transformers` and call `save_pretrained`";
        missing_file(given, WEIGHTS_FILE, advice)
    })
}

fn missing_file(model: &Path, file: &str, advice: &str) -> Error {
    ErrorKind::File.error(format!("{} has no {file}. {advice}", model.display()))
}

pub(crate) fn bad_config(path: &Path, problem: String) -> Error {
    let path = path.display();
    ErrorKind::File.error(format!("{path}: {problem}. Mend the file, or choose another model"))
}

pub(crate) fn full_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(FileError::io("open", path))
}
