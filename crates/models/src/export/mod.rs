//! Writes a decoder for other programs, a few rows at a time.

mod gguf;
mod merged;
mod rows;

use std::fmt;
use std::io;
use std::path::Path;

pub use gguf::GgufType;
use tealight_core::{DType, Device, ErrorKind, MemoryLimit, Result};
use tealight_data::ChatFormat;
use tealight_nn::FileError;
use tealight_sys::{Bytes, platform};

use crate::{Decoder, PretrainedDecoder};

/// The metadata key by which a later export recognises a file that it may replace.
const EXPORT_KEY: &str = "tealight.export";
/// The pieces that are read, merged and encoded, and the small files that are copied.
const WORKING_BYTES: usize = 16 << 20;

type FormatCheck<'a> = Box<dyn Fn(&ChatFormat) -> Result<()> + 'a>;

/// Writes a decoder as a folder for `transformers`, or as a GGUF file for llama.cpp.
///
/// The weights are those that the model computes with: adapters are added to the base, and a base
/// in 4 bits is dequantised first. The model does not change, and no tensor is ever whole in memory.
///
/// Only an earlier export is replaced, and only once the new one is whole.
///
/// ```no_run
/// # use tealight_models::{Export, GgufType, PretrainedDecoder};
/// # use tealight_nn::Adapters;
/// let pretrained = PretrainedDecoder::open("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let model = pretrained.model()?;
/// Adapters::load(&model, "runs/bot/adapter")?;
/// let export = Export::new(&pretrained, &model).memory("128MiB");
/// export.merged("bot")?;
/// export.gguf("bot.gguf", GgufType::Q8_0)?;
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[must_use]
pub struct Export<'a> {
    pretrained: &'a PretrainedDecoder,
    model: &'a Decoder,
    memory: Option<String>,
    dtype: Option<DType>,
    shard_bytes: usize,
    extra_files: Vec<(String, String)>,
    progress: Box<dyn Fn(u64, u64) + 'a>,
    check_format: FormatCheck<'a>,
}

impl<'a> Export<'a> {
    /// The weights of `model`, with the settings, tokenizer and chat template of `pretrained`.
    pub fn new(pretrained: &'a PretrainedDecoder, model: &'a Decoder) -> Self {
        let (memory, dtype, extra_files) = Default::default();
        let (shard_bytes, progress) = (4 << 30, Box::new(|_, _| {}));
        Self {
            pretrained,
            model,
            memory,
            dtype,
            shard_bytes,
            extra_files,
            progress,
            check_format: Box::new(|_| Ok(())),
        }
    }

    /// The most memory that the whole process may take, such as `"256MiB"`. An export that needs
    /// more is refused before it writes. Default: no limit.
    pub fn memory(self, budget: impl fmt::Display) -> Self {
        Self { memory: Some(budget.to_string()), ..self }
    }

    /// The type of a [merged](Self::merged) folder's weights. Sixteen bits halve its size, but can
    /// round a light fine-tune away. Default: the type that loses nothing, which is the files' own
    /// for frozen weights as they were loaded, and otherwise float32.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// The most bytes of weights in one file of a [merged](Self::merged) folder, unless one tensor
    /// has more. Default: 4 GiB.
    pub fn shard_bytes(self, shard_bytes: usize) -> Self {
        Self { shard_bytes, ..self }
    }

    /// Adds a file of this name and text to a [merged](Self::merged) folder, such as a `README.md`.
    pub fn extra_file(mut self, name: &str, text: impl Into<String>) -> Self {
        self.extra_files.push((name.into(), text.into()));
        self
    }

    /// Calls `progress` with the number of weights that are written, and of all weights.
    pub fn progress(self, progress: impl Fn(u64, u64) + 'a) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    /// Calls `check` with the tokenizer and the chat template, before anything is written. Its error
    /// ends the export.
    pub fn check_format(self, check: impl Fn(&ChatFormat) -> Result<()> + 'a) -> Self {
        Self { check_format: Box::new(check), ..self }
    }

    fn chat_format(&self) -> Result<ChatFormat> {
        let format = self.pretrained.chat_format()?;
        (self.check_format)(&format).map(|()| format)
    }

    fn expect_same_model(&self) -> Result<()> {
        let [given, built] = [self.pretrained.config(), self.model.config()];
        (given.to_json(DType::F32) == built.to_json(DType::F32)).then_some(()).ok_or_else(|| {
            ErrorKind::Model.error(format!(
                "the model to export was not built from the configuration of {}. Give the \
                 `PretrainedDecoder` that it was loaded from",
                self.pretrained.name()
            ))
        })
    }

    /// Checks that the budget has room for the working memory, and for `bytes` beside it.
    fn expect_memory(&self, bytes: usize) -> Result<()> {
        let Some(budget) = &self.memory else { return Ok(()) };
        let budget = budget.parse::<MemoryLimit>()?.bytes_on(Device::cpu())?;
        platform().release_freed_memory();
        let needed = platform().resident_bytes().unwrap_or(0) + WORKING_BYTES + bytes;
        (needed <= budget).then_some(()).ok_or_else(|| {
            ErrorKind::OutOfMemory.error(format!(
                "the export does not fit in {}. Raise --memory to {}MiB",
                Bytes(budget),
                needed.div_ceil(1 << 20) + 1
            ))
        })
    }
}

impl fmt::Debug for Export<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Export")
            .field("model", &self.pretrained.name())
            .finish_non_exhaustive()
    }
}

/// Refuses at once what would fail after minutes of writing.
fn expect_disk_space(folder: &Path, target: &Path, bytes: usize) -> Result<()> {
    let free = platform().free_disk_bytes(folder).filter(|&free| free < bytes as u64);
    free.map_or(Ok(()), |free| {
        let (needed, free) = (Bytes(bytes), Bytes(free as usize));
        Err(FileError::io("write", target)(io::Error::new(
            io::ErrorKind::StorageFull,
            format!(
                "it takes {needed}, and the disk has {free} free. Make room, or export elsewhere"
            ),
        )))
    })
}
