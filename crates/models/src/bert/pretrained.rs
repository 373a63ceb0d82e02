//! Published BERT, DistilBERT and RoBERTa models.

use std::path::Path;

use tealight_core::{Error, Result};
use tealight_data::{PretrainedTokenizer, SlidingWindows};
use tealight_hub::Hub;
use tealight_nn::Module;

use super::BertConfig;
use crate::LoadReport;
use crate::pretrained::ModelFolder;

/// A model that [`Pretrained::save`] can describe to `transformers` and to PEFT.
pub trait PretrainedModel: Module {
    /// The end of the model's Python class name, such as `ForQuestionAnswering`.
    const CLASS_SUFFIX: &str;
    /// PEFT's `task_type` for the model, such as `QUESTION_ANS`.
    const PEFT_TASK: &str;

    /// The configuration to save.
    fn config(&self) -> BertConfig;
}

/// An encoder on disk: its configuration, its tokenizer, and weights that are not yet read.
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
pub struct Pretrained(ModelFolder<BertConfig>);

impl Pretrained {
    /// Opens the folder of this name or, if there is none, the model on [`Hub::from_environment`].
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(&Hub::from_environment(), name)
    }

    /// As [`open`](Self::open), with a hub of your choice.
    pub fn open_with(hub: &Hub, name: impl AsRef<Path>) -> Result<Self> {
        let mut model = ModelFolder::<BertConfig>::open(hub, name.as_ref())?;
        model.config.required_weights = Some(model.name.clone());
        Ok(Self(model))
    }

    /// The sizes to build the model with. Such a model runs only once it is [loaded](Self::load).
    pub fn config(&self) -> &BertConfig {
        &self.0.config
    }

    /// The tokenizer that the model was trained with.
    pub fn tokenizer(&self) -> &PretrainedTokenizer {
        &self.0.tokenizer
    }

    /// The hub's name for the model, or its folder's full path.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The folder of the model's files. For a model from the hub, it is in the cache.
    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// [`SlidingWindows`] of this tokenizer, checked against the length that the model takes.
    pub fn windows(&self, max_length: usize, stride: usize) -> Result<SlidingWindows> {
        let limit = self.0.config.max_length();
        if max_length > limit {
            let expected = format!(
                "at most {limit}, the number of positions that the model has. Lower --max-length: \
                 a longer text is read in several windows"
            );
            return Err(Error::setting("the length of a window", max_length, expected));
        }
        let windows = SlidingWindows::new(&self.0.tokenizer, max_length, stride)?;
        Ok(windows.with_saved_answer_limit(self.0.config.max_answer_tokens()))
    }

    /// Reads the weights into `model` a few MiB at a time, with no second copy. `model` must hold a
    /// [`Bert`](crate::Bert), under any name.
    ///
    /// Parameters that the file lacks, and a head whose shape differs, stay as they are and are
    /// named in the report. If the encoder's shapes differ, that is an error and nothing changes.
    pub fn load(&self, model: &impl Module) -> Result<LoadReport> {
        self.0.load(model, true)
    }

    /// As [`load`](Self::load), but the head stays new even if the file has one of its shape, as it
    /// must for other labels.
    pub fn load_with_new_head(&self, model: &impl Module) -> Result<LoadReport> {
        self.0.load(model, false)
    }

    /// Writes `model`, its configuration and this tokenizer as `from_pretrained` reads them.
    /// Nothing in `model` changes, so its training can go on.
    ///
    /// The encoder is stored under the name that `transformers` expects, whatever its field is
    /// called. LoRA adapters are merged into the saved weights, and also saved for PEFT in the
    /// subfolder `adapter`. Adapters from an earlier call are removed.
    pub fn save<M: PretrainedModel>(&self, model: &M, folder: impl AsRef<Path>) -> Result<()> {
        self.0.save(model, &model.config(), [M::CLASS_SUFFIX, M::PEFT_TASK], folder.as_ref())
    }
}
