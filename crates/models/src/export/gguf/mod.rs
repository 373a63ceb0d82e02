//! A GGUF file that llama.cpp loads.

mod architecture;
mod format;
mod splitting;
mod tensors;
pub(super) mod vocabulary;

use std::fmt;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::str::FromStr;

use architecture::Architecture;
use format::{ALIGNMENT, MAGIC, Metadata};
use tealight_core::{Error, ErrorKind, Result};
use tealight_nn::FileError;
use tealight_sys::{UnnamedFile, warn};
use tensors::GgufTensor;

use super::rows::MergedRows;
use super::{EXPORT_KEY, Export, expect_disk_space};

/// The version of ggml's block formats.
const QUANTIZATION_VERSION: u32 = 2;

/// The type of the matrices in a GGUF file. Norms and biases are always float32, and a matrix whose
/// rows are not whole blocks of 32 weights stays float16.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GgufType {
    /// 16 bits for each weight.
    #[default]
    F16,
    /// 8.5 bits for each weight.
    Q8_0,
    /// 4.5 bits for each weight, but Q8_0 for the embedding and the head.
    Q4_0,
}

impl GgufType {
    /// llama.cpp's number for a file that is mostly of this type.
    fn file_type(self) -> u32 {
        match self {
            Self::F16 => 1,
            Self::Q8_0 => 7,
            Self::Q4_0 => 2,
        }
    }
}

impl fmt::Display for GgufType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for GgufType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut types = [Self::F16, Self::Q8_0, Self::Q4_0].into_iter();
        types
            .find(|own| own.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| Error::setting("the GGUF type", text, "f16, q8_0 or q4_0"))
    }
}

impl Export<'_> {
    /// Writes the weights, the tokenizer, the chat template and the stop tokens as one file for
    /// llama.cpp. A model or a tokenizer that llama.cpp would compute differently is refused.
    /// `path` must be new, or an earlier export.
    pub fn gguf(&self, path: impl AsRef<Path>, kind: GgufType) -> Result<()> {
        let (path, rows, config) = (path.as_ref(), MergedRows::of(self)?, self.model.config());
        let refusal = |problem: String| {
            let name = self.pretrained.name();
            ErrorKind::Model.error(format!(
                "{name} cannot be written as GGUF: {problem}. Export it as a folder"
            ))
        };
        expect_replaceable(path)?;
        let architecture = Architecture::of(config).map_err(refusal)?;
        let tensors = GgufTensor::all(&architecture, &rows.parameters, kind).map_err(refusal)?;
        let largest_group = tensors.iter().map(GgufTensor::group_len).max().unwrap_or(0);
        let row_bytes = rows.adapter_bytes + 4 * largest_group * size_of::<f32>();
        self.expect_memory(
            row_bytes.max(vocabulary::needed_bytes(self.pretrained.tokenizer_folder())),
        )?;

        let mut metadata = Metadata::default();
        metadata.add("general.architecture", architecture.name);
        metadata.add(EXPORT_KEY, 1u32);
        metadata.add("general.name", &*path.file_stem().unwrap_or_default().to_string_lossy());
        metadata.add("general.file_type", kind.file_type());
        metadata.add("general.quantization_version", QUANTIZATION_VERSION);
        architecture.describe(&mut metadata);
        vocabulary::describe(
            self.chat_format()?,
            self.pretrained.tokenizer_folder(),
            config.vocabulary_size(),
            &mut metadata,
            &refusal,
        )?;
        let header = metadata.into_header(&Vec::from_iter(tensors.iter().map(|own| &own.info)));

        let folder =
            path.parent().filter(|own| !own.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let failed = FileError::io("write", path);
        fs::create_dir_all(folder).map_err(&failed)?;
        let tensor_bytes = tensors.iter().map(|own| own.info.bytes().next_multiple_of(ALIGNMENT));
        expect_disk_space(folder, path, header.len() + tensor_bytes.sum::<usize>())?;
        let unnamed = UnnamedFile::new(folder).map_err(&failed)?;
        let write = |bytes: &[u8]| unnamed.file().write_all(bytes).map_err(&failed);
        write(&header)?;
        drop(header);
        for tensor in &tensors {
            tensor.read(&rows, |values| write(&tensor.info.encode(values)?))?;
            let bytes = tensor.info.bytes();
            write(&[0; ALIGNMENT][..bytes.next_multiple_of(ALIGNMENT) - bytes])?;
        }
        expect_replaceable(path)?;
        unnamed.commit(path).map_err(&failed)?;
        if let Some(window) = architecture.lost_window() {
            warn(format_args!(
                "llama.cpp has no sliding window for this family, so {} has a context of {window} \
                 tokens, within which the window changes nothing",
                path.display()
            ));
        }
        Ok(())
    }
}

/// Refuses whatever is at `path`, unless it is an empty file or an earlier export.
fn expect_replaceable(path: &Path) -> Result<()> {
    /// The key is the second in the file.
    const START_BYTES: u64 = 256;
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    let mut start = Vec::new();
    if found.is_file() {
        let read = File::open(path).and_then(|file| file.take(START_BYTES).read_to_end(&mut start));
        read.map_err(FileError::io("read", path))?;
    }
    let is_exported = start.starts_with(MAGIC)
        && start.windows(EXPORT_KEY.len()).any(|own| own == EXPORT_KEY.as_bytes());
    (is_exported || (found.is_file() && start.is_empty())).then_some(()).ok_or_else(|| {
        ErrorKind::File.error(format!(
            "{} exists, and is no earlier export. Move it away, or choose another name",
            path.display()
        ))
    })
}
