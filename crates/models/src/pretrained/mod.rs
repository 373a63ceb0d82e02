//! Opens, loads and saves model folders in the layout of `transformers`, for any architecture.

mod load;
mod names;
mod save;
pub(crate) mod settings;

use std::path::{Path, PathBuf};

pub use load::LoadReport;
pub(crate) use names::BaseNames;
use tealight_core::{Error, ErrorKind, Parameter, Result};
use tealight_data::PretrainedTokenizer;
use tealight_hub::{FileSet, Hub, HubError, Need, snapshot};
use tealight_nn::FileError;
use tealight_sys::WEIGHTS_FILE;

const CONFIG_FILE: &str = "config.json";
/// The first that exists is read.
const WEIGHTS_FILES: [&str; 2] = [WEIGHTS_FILE, "pytorch_model.bin"];

/// An architecture's `config.json`. The base model is the part of a model without its head.
pub(crate) trait Config: Sized {
    const BASE: BaseNames;

    fn read(path: &Path) -> Result<Self>;

    /// Writes the file for a Python class that ends in `class_suffix`.
    fn write(&self, path: &Path, class_suffix: &str) -> Result<()>;

    /// The `model_type`, which `transformers` also uses as the base model's name.
    fn model_type(&self) -> &'static str;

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
    const FILES: FileSet = FileSet {
        first: CONFIG_FILE,
        check: |path| C::read(path).map(drop),
        groups: &[
            (Need::Optional, &["tokenizer_config.json"]),
            (Need::Expected, &["tokenizer.json", "vocab.txt"]),
            (Need::Required, &WEIGHTS_FILES),
        ],
    };

    /// Opens the folder `given` or, if there is none, the model of that name on `hub`.
    pub fn open(hub: &Hub, given: &Path) -> Result<Self> {
        let text = given.to_string_lossy();
        let (name, folder) = match given.is_dir() {
            true => (full_path(given)?.display().to_string(), given.to_owned()),
            false if given.exists() => {
                return Err(HubError::BadName { name: text.into() }.into());
            }
            false => (text.to_string(), snapshot(hub, &text, &Self::FILES)?),
        };
        tealight_sys::finish_saving(&folder)?;
        let missing =
            |file, advice| ErrorKind::File.error(format!("{text} has no {file}. {advice}"));
        if !folder.join(CONFIG_FILE).is_file() {
            let advice = "Give a model that `save_pretrained` or --out has finished writing";
            return Err(missing(CONFIG_FILE, advice));
        }
        let mut weights = WEIGHTS_FILES.iter().map(|file| folder.join(file));
        let weights = weights.find(|path| path.is_file()).ok_or_else(|| {
            let advice = "Nor has it a pytorch_model.bin. If its weights are in shards or another \
                          format, load it in `transformers` and call `save_pretrained`";
            missing(WEIGHTS_FILE, advice)
        })?;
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

pub(crate) fn bad_config(path: &Path, problem: String) -> Error {
    let path = path.display();
    ErrorKind::File.error(format!("{path}: {problem}. Mend the file, or choose another model"))
}

fn full_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(FileError::io("open", path))
}
