use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use half::{bf16, f16};
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};
use tealight_core::{Error, Parameter, Result};
use xxhash_rust::xxh3::Xxh3;

use super::{BLANK_CHECKSUM, CHECKSUM_START, FileError, LENGTH_BYTES, PIECE_BYTES};

/// The format's own limit.
const HEADER_LIMIT_BYTES: u64 = 100_000_000;
const LISTED_PROBLEMS: usize = 4;
const LFS_POINTER_START: &[u8; LENGTH_BYTES] = b"version ";

/// An open safetensors file whose header has been checked against its size. It is read and not
/// mapped, because mapped pages count as resident memory.
pub struct TensorFile {
    path: PathBuf,
    file: File,
    header: Metadata,
    data_start: u64,
}

impl TensorFile {
    /// Reads the header.
    pub fn open(path: &Path) -> Result<Self> {
        let failed = FileError::io("read", path);
        let damaged = |problem: String| Err(FileError::damaged(path, problem));
        let mut file = File::open(path).map_err(&failed)?;
        let size = file.metadata().map_err(&failed)?.len();
        let Some(room) = size.checked_sub(LENGTH_BYTES as u64) else {
            return damaged(format!("it has only {size} bytes"));
        };
        let mut length = [0; LENGTH_BYTES];
        file.read_exact(&mut length).map_err(&failed)?;
        if length == *LFS_POINTER_START {
            return Err(FileError::LfsPointer { path: path.into() }.into());
        }
        let length = u64::from_le_bytes(length);
        if length > room.min(HEADER_LIMIT_BYTES) {
            return damaged(format!(
                "its header claims {length} bytes, but the file has {size} and the limit is {HEADER_LIMIT_BYTES}"
            ));
        }
        let mut header = vec![0; length as usize];
        file.read_exact(&mut header).map_err(&failed)?;
        let header: Metadata =
            serde_json::from_slice(&header).map_err(|error| FileError::damaged(path, error))?;
        let data_start = LENGTH_BYTES as u64 + length;
        match data_start.saturating_add(header.data_len() as u64) {
            expected if expected != size => {
                damaged(format!("it has {size} bytes, but its header describes {expected}"))
            }
            _ => Ok(Self { path: path.into(), file, header, data_start }),
        }
    }

    /// One entry of the header's metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// Refuses a file that has `key`, with another value than `known`.
    pub fn expect_version(&self, key: &str, known: &'static str) -> Result<()> {
        match self.metadata(key).filter(|&found| found != known) {
            Some(found) => {
                Err(FileError::TooNew { path: self.path.clone(), found: found.into(), known }
                    .into())
            }
            None => Ok(()),
        }
    }

    /// Reads the whole file, and compares it with the checksum that it was written with.
    pub fn verify_checksum(&mut self) -> Result<()> {
        let failed = FileError::io("read", &self.path);
        let (mut checksum, mut piece) = (Xxh3::new(), Vec::new());
        let mut digits = LENGTH_BYTES + CHECKSUM_START.len()
            ..LENGTH_BYTES + CHECKSUM_START.len() + BLANK_CHECKSUM.len();
        self.file.rewind().map_err(&failed)?;
        while (&self.file).take(PIECE_BYTES as u64).read_to_end(&mut piece).map_err(&failed)? > 0 {
            // Only the first piece holds them.
            piece.get_mut(std::mem::take(&mut digits)).unwrap_or_default().fill(b'0');
            checksum.update(&piece);
            piece.clear();
        }
        match self.metadata("checksum") == Some(&format!("{:016x}", checksum.digest())) {
            true => Ok(()),
            false => Err(FileError::damaged(&self.path, "its content does not match its checksum")),
        }
    }

    /// The tensors' names, in the order of their data.
    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    /// A tensor's shape, if the file has it.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.header.info(name).map(|info| info.shape.as_slice())
    }

    /// Checks that the tensors whose names start with `prefix` are these parameters and no others.
    pub fn expect_exactly(&self, prefix: &str, parameters: &[(String, Parameter)]) -> Result<()> {
        let misfit = |(name, parameter): &(String, Parameter)| match self
            .header
            .info(&format!("{prefix}{name}"))
        {
            None => Some(format!("it lacks `{name}`")),
            Some(info) if info.shape != parameter.shape() => {
                Some(format!("`{name}` is {:?} there and {:?} here", info.shape, parameter.shape()))
            }
            Some(info) => decoder(info.dtype)
                .is_none()
                .then(|| format!("`{name}` holds {:?}, not floats", info.dtype)),
        };
        let mut problems: Vec<String> = parameters.iter().filter_map(misfit).collect();
        let stored = self.header.offset_keys();
        // PyTorch's batch normalisation counts its batches, and nothing here needs the count.
        let stored = stored
            .iter()
            .filter_map(|name| name.strip_prefix(prefix))
            .filter(|name| !name.ends_with("num_batches_tracked"));
        let unknown = stored.filter(|name| parameters.iter().all(|(known, _)| known != name));
        problems.extend(unknown.map(|name| format!("the model has no `{name}`")));
        if let Some(more @ 1..) = problems.len().checked_sub(LISTED_PROBLEMS) {
            problems.splice(LISTED_PROBLEMS.., [format!("and {more} more")]);
        }
        if problems.is_empty() { Ok(()) } else { Err(self.mismatch(problems.join("; "))) }
    }

    /// Overwrites a parameter with the tensor of this name and the same shape.
    pub fn read_into(&mut self, name: &str, parameter: &Parameter) -> Result<()> {
        if self.shape(name) != Some(parameter.shape()) {
            return Err(self.mismatch(format!("it has no `{name}` of {:?}", parameter.shape())));
        }
        parameter.write_pieces(self.reader(name)?)
    }

    /// All of a small tensor.
    pub fn read_floats(&mut self, name: &str) -> Result<Vec<f32>> {
        let mut floats = vec![0.0; self.info(name)?.shape.iter().product()];
        self.reader(name)?(&mut floats)?;
        Ok(floats)
    }

    /// A function that fills each slice it is given with the tensor's next elements.
    fn reader(&mut self, name: &str) -> Result<impl FnMut(&mut [f32]) -> Result<()>> {
        let &TensorInfo { dtype, data_offsets: (start, _), .. } = self.info(name)?;
        let decode = decoder(dtype)
            .ok_or_else(|| self.mismatch(format!("`{name}` holds {dtype:?}, not floats")))?;
        let (file, failed) = (&mut self.file, FileError::io("read", &self.path));
        file.seek(SeekFrom::Start(self.data_start + start as u64)).map_err(&failed)?;
        let (element_bytes, mut bytes) = (dtype.bitsize() / 8, Vec::new());
        Ok(move |floats: &mut [f32]| {
            if dtype == Dtype::F32 {
                return file.read_exact(bytemuck::cast_slice_mut(floats)).map_err(&failed);
            }
            bytes.resize(floats.len() * element_bytes, 0);
            file.read_exact(&mut bytes).map_err(&failed)?;
            floats
                .iter_mut()
                .zip(bytes.chunks_exact(element_bytes))
                .for_each(|(float, bytes)| *float = decode(bytes));
            Ok(())
        })
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        self.header.info(name).ok_or_else(|| self.mismatch(format!("it lacks `{name}`")))
    }

    fn mismatch(&self, problem: String) -> Error {
        FileError::Mismatch { path: self.path.clone(), problem }.into()
    }
}

fn decoder(dtype: Dtype) -> Option<fn(&[u8]) -> f32> {
    use bytemuck::pod_read_unaligned as read;
    Some(match dtype {
        Dtype::F16 => |bytes| read::<f16>(bytes).into(),
        Dtype::BF16 => |bytes| read::<bf16>(bytes).into(),
        Dtype::F32 => read::<f32>,
        Dtype::F64 => |bytes| read::<f64>(bytes) as f32,
        _ => return None,
    })
}
