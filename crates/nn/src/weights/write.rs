//! Writes safetensors. The `safetensors` crate needs each tensor whole in memory, and writes
//! metadata in hash order.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use serde_json::json;
use tealight_core::internal::ParameterExt;
use tealight_core::{ErrorKind, Parameter, Result};
use xxhash_rust::xxh3::Xxh3;

use super::{
    BLANK_CHECKSUM, CHECKSUM_START, FileError, HEADER_LIMIT_BYTES, LENGTH_BYTES, Stack, TensorFile,
    replace_file,
};

const _: () = assert!(cfg!(target_endian = "little"), "safetensors are little-endian");

/// Receives a tensor's values piece by piece, in order.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(&[f32]) -> Result<()>;
pub(super) type ReadValues<'a> = &'a dyn Fn(&Parameter, Sink<'_>) -> Result<()>;
type ReadPieces<'a> = dyn Fn(Sink<'_>) -> Result<()> + 'a;

/// A tensor to write. It is float32, unless it counts batches.
pub enum Entry<'a> {
    /// A parameter's values.
    Parameter(&'a Parameter),
    /// Several parameters' values, one after another, as a function gives them.
    Stack(&'a Stack<'a>, ReadValues<'a>),
    /// Values in a parameter's shape, which the function passes to a sink in order.
    Pieces(&'a Parameter, Box<ReadPieces<'a>>),
    /// A list of numbers.
    Floats(&'a [f32]),
}

impl Entry<'_> {
    fn is_count(&self) -> bool {
        match self {
            Self::Parameter(parameter) | Self::Pieces(parameter, _) => parameter.is_count(),
            Self::Stack(stack, _) => stack.parts[0].is_count(),
            Self::Floats(_) => false,
        }
    }
}

impl TensorFile {
    /// Replaces the file at `path` atomically. `metadata` must not be empty.
    pub fn write(
        path: &Path,
        metadata: &BTreeMap<&str, &str>,
        entries: &[(String, Entry<'_>)],
        has_checksum: bool,
    ) -> Result<()> {
        // The wider elements come first, so that all are aligned.
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|(_, entry)| !entry.is_count());
        let header = header(metadata, &entries, has_checksum)?;
        let failed = FileError::io("write", path);
        if header.len() as u64 > HEADER_LIMIT_BYTES {
            return Err(failed(io::Error::other(format!(
                "its names and texts take {} bytes, and nothing reads more than \
                 {HEADER_LIMIT_BYTES}. Keep attachments and callbacks' states smaller",
                header.len()
            ))));
        }
        replace_file(path, |file| {
            let mut checksum = Xxh3::new();
            let mut write = |bytes: &[u8]| {
                checksum.update(bytes);
                file.write_all(bytes).map_err(&failed)
            };
            write(&(header.len() as u64).to_le_bytes())?;
            write(header.as_bytes())?;
            for (_, entry) in &entries {
                let is_count = entry.is_count();
                let mut sink = |floats: &[f32]| match (floats, is_count) {
                    ([count], true) => write(&(count.round() as i64).to_le_bytes()),
                    _ => write(bytemuck::cast_slice(floats)),
                };
                match entry {
                    Entry::Parameter(parameter) => parameter.read_pieces(sink),
                    Entry::Stack(stack, read) => {
                        stack.parts.iter().try_for_each(|part| read(part, &mut sink))
                    }
                    Entry::Pieces(_, read) => read(&mut sink),
                    Entry::Floats(floats) => sink(floats),
                }?;
            }
            if has_checksum {
                file.seek(SeekFrom::Start((LENGTH_BYTES + CHECKSUM_START.len()) as u64))
                    .map_err(&failed)?;
                file.write_all(format!("{:016x}", checksum.digest()).as_bytes())
                    .map_err(&failed)?;
            }
            Ok(())
        })
    }
}

fn header(
    metadata: &BTreeMap<&str, &str>,
    entries: &[&(String, Entry<'_>)],
    has_checksum: bool,
) -> Result<String> {
    let metadata = json!(metadata).to_string();
    let mut header = match has_checksum {
        true => format!(r#"{CHECKSUM_START}{BLANK_CHECKSUM}",{}"#, &metadata[1..]),
        false => format!(r#"{{"__metadata__":{metadata}"#),
    };
    let (mut end, mut names) = (0usize, HashSet::new());
    for (name, entry) in entries {
        if !names.insert(name) {
            return Err(ErrorKind::Model
                .error(format!("two parameters are named `{name}`. Give each part its own name")));
        }
        let shape = match entry {
            Entry::Parameter(parameter) | Entry::Pieces(parameter, _) => parameter.shape().to_vec(),
            Entry::Stack(stack, _) => stack.shape(),
            Entry::Floats(floats) => vec![floats.len()],
        };
        let len = shape.iter().copied().fold(1, usize::saturating_mul);
        let is_quantized =
            matches!(entry, Entry::Parameter(own) | Entry::Pieces(own, _) if own.is_quantized());
        let (dtype, element_bytes) = match (entry.is_count(), is_quantized) {
            (true, _) => ("I64", size_of::<i64>()),
            (false, true) => ("U32", size_of::<u32>()),
            (false, false) => ("F32", size_of::<f32>()),
        };
        let start = end;
        end = start.saturating_add(len.saturating_mul(element_bytes));
        header += &format!(
            r#",{}:{{"dtype":"{dtype}","shape":{},"data_offsets":[{start},{end}]}}"#,
            json!(name),
            json!(shape)
        );
    }
    header.push('}');
    // Aligned, for readers that map the file.
    header += &" ".repeat(header.len().next_multiple_of(8) - header.len());
    Ok(header)
}
