//! Published decoders: opening their folders, and writing one.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tealight_core::{DType, ErrorKind, Result};
use tealight_data::{ChatFormat, PretrainedTokenizer};
use tealight_hub::{FileSet, Hub};
use tealight_nn::{Adapters, FileError, replace_file};
use tealight_sys::{WEIGHTS_FILE, open_plain_file};

use super::stop_ids::GENERATION_FILE;
use super::untrained::is_untrained;
use super::{Decoder, DecoderConfig, tensors};
use crate::pretrained::{CONFIG_FILE, INDEX_FILE, Location, WeightFiles};

const TOKENIZER_FILE: &str = "tokenizer.json";
/// The small files that a model may have beside its configuration and its tokenizer.
const OPTIONAL_FILES: [&str; 5] = [
    GENERATION_FILE,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
];

/// A Llama, Mistral, Qwen2, Qwen3 or Gemma 3 on disk, whose weights are not yet read.
///
/// ```no_run
/// # use tealight_models::PretrainedDecoder;
/// let pretrained = PretrainedDecoder::open("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let model = pretrained.model()?;
/// model.lora(16).apply(&model)?;
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PretrainedDecoder {
    location: Location,
    config: DecoderConfig,
    weights: Arc<WeightFiles>,
    /// Those of the tokenizer's file and the optional ones that the folder has.
    small_files: Vec<&'static str>,
    /// Where the tokenizer is, if not beside the weights.
    other_tokenizer: Option<PathBuf>,
}

impl PretrainedDecoder {
    /// Opens the folder of this name or, if there is none, the model on [`Hub::from_environment`].
    /// It is an error if the files lack a tensor, or hold one that the configuration does not explain.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(&Hub::from_environment(), name)
    }

    /// As [`open`](Self::open), with a hub of your choice.
    pub fn open_with(hub: &Hub, name: impl AsRef<Path>) -> Result<Self> {
        let files =
            FileSet::new(CONFIG_FILE).check_first(|path| DecoderConfig::load(path).map(drop));
        let files = OPTIONAL_FILES.into_iter().fold(files, |files, file| files.optional([file]));
        let files = files.required([TOKENIZER_FILE]).required([WEIGHTS_FILE, INDEX_FILE]);
        let location = Location::find(hub, name.as_ref(), &files)?;
        let folder = &location.folder;

        let mut config = DecoderConfig::load(folder.join(CONFIG_FILE))?;
        config.required_weights = Some(location.name.clone());
        let weights = Arc::new(WeightFiles::open(folder)?);
        tensors::match_all(&Decoder::new(&config), &weights, folder)?;
        if config.is_tied() {
            tensors::expect_one_table(&weights, folder)?;
        }
        let small_files = small_files().filter(|file| folder.join(file).is_file()).collect();
        Ok(Self { location, config, weights, small_files, other_tokenizer: None })
    }

    /// Takes the tokenizer and the chat template from `folder`, if it has them, as a PEFT adapter's
    /// folder may. They are then the ones that are read, saved and exported.
    pub fn prefer_tokenizer_in(mut self, folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let found = Vec::from_iter(tokenizer_files().filter(|file| folder.join(file).is_file()));
        match found.first() {
            None => return Ok(self),
            Some(&TOKENIZER_FILE) => {}
            Some(file) => {
                return Err(ErrorKind::File.error(format!(
                    "{} has a {file} but no {TOKENIZER_FILE}. Save the whole tokenizer there, or \
                     remove its files to use that of {}",
                    folder.display(),
                    self.name()
                )));
            }
        }
        self.small_files.retain(|&file| file == GENERATION_FILE);
        self.small_files.extend(found);
        Ok(Self { other_tokenizer: Some(folder.into()), ..self })
    }

    /// The folder of the tokenizer and the chat template.
    pub fn tokenizer_folder(&self) -> &Path {
        self.other_tokenizer.as_deref().unwrap_or(self.folder())
    }

    /// The sizes and options. A model that is built from them runs only once it is [loaded](Self::load).
    pub fn config(&self) -> &DecoderConfig {
        &self.config
    }

    /// The folder of the model's files. For a model from the hub, it is in the cache.
    pub fn folder(&self) -> &Path {
        &self.location.folder
    }

    /// The name on the hub or the folder's full path, by which another program can find the model.
    pub fn name(&self) -> &str {
        &self.location.name
    }

    /// The commit that the files come from, if they come from the hub.
    pub fn commit(&self) -> Option<&str> {
        self.folder().file_name()?.to_str().filter(|_| self.location.is_from_hub)
    }

    /// Reads the tokenizer that the model was trained with.
    pub fn tokenizer(&self) -> Result<PretrainedTokenizer> {
        Ok(PretrainedTokenizer::load(self.tokenizer_folder())?)
    }

    /// Reads the tokenizer, with its chat template and the model's stop ids.
    pub fn chat_format(&self) -> Result<ChatFormat> {
        Ok(ChatFormat::of_model(&self.tokenizer()?, self.folder())?)
    }

    /// A new model with these weights. All are trainable; those that are then frozen, as by LoRA,
    /// stay in their files.
    pub fn model(&self) -> Result<Decoder> {
        let model = Decoder::new(&self.config);
        self.load(&model).map(|()| model)
    }

    /// Gives these weights to a model of the same shapes. Its adapters stay as they are. Nothing is
    /// read before it is used.
    pub fn load(&self, model: &Decoder) -> Result<()> {
        let matched = tensors::match_all(model, &self.weights, self.folder())?;
        if model.config().is_tied() && !self.config.is_tied() {
            tensors::expect_one_table(&self.weights, self.folder())?;
        }
        matched.iter().try_for_each(|(own, stored)| stored.file.attach(&stored.name, own))?;
        Adapters::of(model).train_new_layers();
        Ok(())
    }

    /// Those of `ids` whose rows of the embedding were never trained: they are next to zero, or near
    /// copies of another row. A base model's chat tokens often are, and LoRA cannot mend that.
    pub fn untrained_tokens(&self, ids: &[u32]) -> Result<Vec<u32>> {
        let table = tensors::embedding(&self.weights).expect("opening has found it");
        let shape = [self.config.vocabulary_size(), self.config.width()];
        let judge = |&id| is_untrained(&table, shape, id).map(|is| is.then_some(id)).transpose();
        ids.iter().filter_map(judge).collect()
    }

    /// Writes `model` in float32, with its configuration and this tokenizer, as `from_pretrained`
    /// reads them. Adapters are merged into the saved weights. Nothing in `model` changes.
    pub fn save(&self, model: &Decoder, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        fs::create_dir_all(folder).map_err(FileError::io("create", folder))?;
        Adapters::of(model).save_merged(&folder.join(WEIGHTS_FILE), &|name: &str| name.into())?;
        self.write_settings(model.config(), folder, DType::F32)
    }

    /// Writes all of a model's folder but its weights, which are of this type: `config.json`, and
    /// copies of the tokenizer, the chat template and the settings for generation.
    pub fn save_settings(&self, folder: impl AsRef<Path>, dtype: DType) -> Result<()> {
        let folder = folder.as_ref();
        fs::create_dir_all(folder).map_err(FileError::io("create", folder))?;
        self.write_settings(&self.config, folder, dtype)
    }

    /// Copies the tokenizer's files and the chat template into a folder that exists.
    pub fn save_tokenizer(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        tokenizer_files().try_for_each(|file| self.copy(file, self.tokenizer_folder(), folder))
    }

    fn copy(&self, file: &'static str, from: &Path, to: &Path) -> Result<()> {
        let (source, path) = (from.join(file), to.join(file));
        if self.small_files.contains(&file) {
            let (mut own, _) = open_plain_file(&source).map_err(FileError::io("read", &source))?;
            let failed = FileError::io("write", &path);
            replace_file(&path, |copy| io::copy(&mut own, copy).map(drop).map_err(failed))?;
        } else if path.is_file() {
            // An earlier model's template or stop ids would be taken for this one's.
            fs::remove_file(&path).map_err(FileError::io("remove", &path))?;
        }
        Ok(())
    }

    fn write_settings(&self, config: &DecoderConfig, folder: &Path, dtype: DType) -> Result<()> {
        self.save_tokenizer(folder)?;
        self.copy(GENERATION_FILE, self.folder(), folder)?;
        let (path, text) = (folder.join(CONFIG_FILE), config.to_json(dtype));
        replace_file(&path, |file| {
            file.write_all(text.as_bytes()).map_err(FileError::io("write", &path))
        })
    }
}

fn small_files() -> impl Iterator<Item = &'static str> {
    [TOKENIZER_FILE].into_iter().chain(OPTIONAL_FILES)
}

fn tokenizer_files() -> impl Iterator<Item = &'static str> {
    small_files().filter(|&file| file != GENERATION_FILE)
}
