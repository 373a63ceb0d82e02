//! Models in the folder layout of `transformers`: opening, loading and saving them.

mod error;
mod load;
mod names;
mod save;
pub(crate) mod settings;

use std::path::{Path, PathBuf};

pub use error::PretrainedError;
pub use load::LoadReport;
use tealight_core::{Error, Result};
use tealight_data::{PretrainedTokenizer, SlidingWindows};
use tealight_nn::{FileError, Module};

use crate::{BertConfig, Hub};

pub(crate) const CONFIG_FILE: &str = "config.json";
const WEIGHTS_FILE: &str = "model.safetensors";
/// Of these and of the tokenizer's, the first that exists is read.
pub(crate) const WEIGHTS_FILES: [&str; 2] = [WEIGHTS_FILE, "pytorch_model.bin"];
pub(crate) const TOKENIZER_FILES: [&str; 2] = ["tokenizer.json", "vocab.txt"];

/// A model that [`Pretrained::save`] can describe to `transformers` and to PEFT.
pub trait PretrainedModel: Module {
    /// How the name of its Python class ends, such as `ForQuestionAnswering`.
    const CLASS_SUFFIX: &str;
    /// PEFT's `task_type` for it, such as `QUESTION_ANS`.
    const PEFT_TASK: &str;

    /// The configuration to save.
    fn config(&self) -> BertConfig;
}

/// A BERT or DistilBERT on disk: its configuration, its tokenizer, and weights that are not yet read.
///
/// ```no_run
/// # use tealight_models::{Bert, BertForQuestionAnswering, Pretrained};
/// let pretrained = Pretrained::open("distilbert/distilbert-base-uncased")?;
/// let model = BertForQuestionAnswering::new(Bert::new(pretrained.config()));
/// eprintln!("{}", pretrained.load(&model)?);
/// // Train it, and then:
/// pretrained.save(&model, "runs/qa")?;
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Pretrained {
    /// What another program can find it by: the hub's name, or the folder's full path.
    name: String,
    folder: PathBuf,
    weights: PathBuf,
    config: BertConfig,
    tokenizer: PretrainedTokenizer,
}

impl Pretrained {
    /// Opens the folder of this name or, if there is none, the model on [`Hub::from_environment`].
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(&Hub::from_environment(), name)
    }

    /// The same with a hub of your choice.
    pub fn open_with(hub: &Hub, name: impl AsRef<Path>) -> Result<Self> {
        let (given, text) = (name.as_ref(), name.as_ref().to_string_lossy());
        let (name, folder) = match given.is_dir() {
            true => (full_path(given)?.display().to_string(), given.to_owned()),
            false if given.exists() => {
                return Err(PretrainedError::BadName { name: text.into() }.into());
            }
            false => (text.to_string(), hub.snapshot(&text)?),
        };
        tealight_sys::finish_saving(&folder)?;
        let missing =
            |file, advice| PretrainedError::MissingFile { model: text.to_string(), file, advice };
        if !folder.join(CONFIG_FILE).is_file() {
            let advice = "Give a model that `save_pretrained` or --out has finished writing";
            return Err(missing(CONFIG_FILE, advice).into());
        }
        let weights = weights_in(&folder).ok_or_else(|| {
            let advice = "Nor has it a pytorch_model.bin. If its weights are in shards or another \
                          format, load it in `transformers` and call `save_pretrained`";
            missing(WEIGHTS_FILE, advice)
        })?;
        let config = BertConfig::load(folder.join(CONFIG_FILE))?.for_weights_of(&name);
        let tokenizer = PretrainedTokenizer::load(&folder)?;
        let (ids, rows) = (tokenizer.vocabulary_size(), config.vocabulary_size());
        if ids > rows {
            let problem =
                format!("`vocab_size` is {rows}, but the tokenizer beside it has {ids} ids");
            return Err(
                PretrainedError::BadConfig { path: folder.join(CONFIG_FILE), problem }.into()
            );
        }
        Ok(Self { name, folder, weights, config, tokenizer })
    }

    /// The sizes to build the model with. Such a model runs only once it is [loaded](Self::load).
    pub fn config(&self) -> &BertConfig {
        &self.config
    }

    /// The tokenizer that it was trained with.
    pub fn tokenizer(&self) -> &PretrainedTokenizer {
        &self.tokenizer
    }

    /// Where its files are. For a model from the hub, that is in the cache.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// [`SlidingWindows`] of this tokenizer, checked against the length that the model takes.
    pub fn windows(&self, max_length: usize, stride: usize) -> Result<SlidingWindows> {
        let limit = self.config.max_length();
        if max_length > limit {
            let expected = format!(
                "at most {limit}, the number of positions that the model has. Lower --max-length: \
                 a longer text is read in several windows"
            );
            return Err(Error::setting("the length of a window", max_length, expected));
        }
        let windows = SlidingWindows::new(&self.tokenizer, max_length, stride)?;
        Ok(windows.with_saved_answer_limit(self.config.max_answer_tokens()))
    }

    /// Reads the weights straight into `model`, a few MiB at a time, so that there is never a second
    /// copy. The model is any that holds a [`Bert`](crate::Bert), under any name.
    ///
    /// Parameters that the file lacks stay as they are, and the report names them. So does a head
    /// whose shape differs. If the encoder's shapes differ, that is an error and nothing changes.
    pub fn load(&self, model: &impl Module) -> Result<LoadReport> {
        load::load(model, &self.weights, self.config.model_type())
    }
}

pub(crate) fn weights_in(folder: &Path) -> Option<PathBuf> {
    WEIGHTS_FILES.iter().map(|file| folder.join(file)).find(|path| path.is_file())
}

fn full_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(FileError::io("open", path))
}
