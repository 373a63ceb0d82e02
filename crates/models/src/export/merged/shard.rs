//! One safetensors file of an export.

use std::io::Write;
use std::path::Path;

use serde_json::json;
use tealight_core::{DType, Parameter, Result};
use tealight_nn::FileError;
use tealight_sys::{UnnamedFile, platform};
use xxhash_rust::xxh3::Xxh3;

use crate::export::EXPORT_KEY;
use crate::export::rows::{MergedRows, no_float, rounded};

pub(super) struct Shard<'a> {
    tensors: Vec<&'a (String, Parameter)>,
    dtype: DType,
    /// The type's name in the format.
    type_name: &'static str,
}

impl<'a> Shard<'a> {
    /// Fills shards in the model's order, each up to `limit_bytes`.
    pub fn all(
        parameters: &'a [(String, Parameter)],
        dtype: DType,
        limit_bytes: usize,
    ) -> Result<Vec<Self>> {
        let type_name = match dtype {
            DType::F32 => "F32",
            DType::F16 => "F16",
            DType::BF16 => "BF16",
            _ => return Err(no_float(dtype)),
        };
        let mut shards: Vec<Self> = Vec::new();
        for tensor in parameters {
            let bytes = tensor.1.element_count() * dtype.bytes();
            match shards.last_mut().filter(|shard| shard.bytes() + bytes <= limit_bytes) {
                Some(shard) => shard.tensors.push(tensor),
                None => shards.push(Self { tensors: vec![tensor], dtype, type_name }),
            }
        }
        Ok(shards)
    }

    /// Without the header.
    pub fn bytes(&self) -> usize {
        self.tensors.iter().map(|(_, own)| own.element_count() * self.dtype.bytes()).sum()
    }

    pub fn tensor_names(&self) -> impl Iterator<Item = &str> {
        self.tensors.iter().map(|(name, _)| name.as_str())
    }

    /// Returns the file, and its checksum for the folder's manifest.
    pub fn write(&self, rows: &MergedRows<'_>, folder: &Path) -> Result<(UnnamedFile, String)> {
        let failed = FileError::io("write", folder);
        let (unnamed, mut checksum) = (UnnamedFile::new(folder).map_err(&failed)?, Xxh3::new());
        let mut write = |bytes: &[u8]| {
            checksum.update(bytes);
            unnamed.file().write_all(bytes).map_err(&failed)
        };
        let header = self.header();
        write(&(header.len() as u64).to_le_bytes())?;
        write(header.as_bytes())?;
        for (name, parameter) in &self.tensors {
            rows.read(parameter, 1, |values| write(&rounded(name, values, self.dtype)?))?;
        }
        // Syncing takes long, so it must be over before any shard has a name.
        platform().sync_file(unnamed.file()).map_err(&failed)?;
        Ok((unnamed, format!("{:016x}", checksum.digest())))
    }

    fn header(&self) -> String {
        let (mut header, mut end) = (json!({"__metadata__": {"format": "pt", EXPORT_KEY: "1"}}), 0);
        for (name, parameter) in &self.tensors {
            let offsets = [end, end + parameter.element_count() * self.dtype.bytes()];
            header[name] = json!({"dtype": self.type_name, "shape": parameter.shape(), "data_offsets": offsets});
            end = offsets[1];
        }
        // Aligned, for readers that map the file.
        let header = header.to_string();
        format!("{header}{}", " ".repeat(header.len().next_multiple_of(8) - header.len()))
    }
}
