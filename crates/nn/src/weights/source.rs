//! Reads a tensor lazily, when its parameter is first used.

use std::fs::{self, File, Metadata};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use half::{bf16, f16};
use safetensors::Dtype;
use tealight_core::Result;
use tealight_core::internal::WeightFile;
use tealight_sys::platform;
use xxhash_rust::xxh3::Xxh3;

use super::FileError;

/// A tensor's place in a file.
pub(super) struct Stored {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub position: u64,
    pub layout: Layout,
}

impl Stored {
    /// Whether it is a single integer, as PyTorch stores a count of batches.
    pub fn is_count(&self) -> bool {
        self.dtype == Dtype::I64 && self.shape.is_empty()
    }
}

/// The order of a tensor's elements. Safetensors are always row-major.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    RowMajor,
    ColumnMajor {
        rows: usize,
        columns: usize,
    },
    /// With gaps or repeats. No weight has this layout, so reading it is an error.
    Strided,
}

/// An open file, which stays readable if it is renamed, replaced or deleted.
pub(super) struct OpenFile {
    pub path: PathBuf,
    absolute_path: PathBuf,
    file: File,
    stamp: Stamp,
}

/// A file's length, and the time of its last change.
type Stamp = (u64, Option<SystemTime>);

impl WeightFile for OpenFile {
    fn absolute_path(&self) -> &Path {
        &self.absolute_path
    }

    fn read_at(&self, position: u64, bytes: &mut [u8]) -> Result<()> {
        let (read, failed) =
            (platform().read_at(&self.file, position, bytes), FileError::io("read", &self.path));
        // After the read, so that a change during it is found too.
        if stamp(&self.file.metadata().map_err(&failed)?) != self.stamp {
            return Err(FileError::Overwritten { path: self.path.clone() }.into());
        }
        read.map_err(failed)
    }

    fn checksum(&self, bytes: Range<u64>) -> Result<u64> {
        /// Small, because no plan counts it.
        const HASHED_BYTES: u64 = 256 << 10;
        let (mut checksum, mut piece) = (Xxh3::new(), Vec::new());
        for start in bytes.clone().step_by(HASHED_BYTES as usize) {
            piece.resize(HASHED_BYTES.min(bytes.end - start) as usize, 0);
            self.read_at(start, &mut piece)?;
            checksum.update(&piece);
        }
        Ok(checksum.digest())
    }

    fn expect_not_replaced(&self) -> Result<()> {
        match fs::metadata(&self.absolute_path).is_ok_and(|now| stamp(&now) != self.stamp) {
            true => Err(FileError::Overwritten { path: self.path.clone() }.into()),
            false => Ok(()),
        }
    }

    fn read_ahead(&self, bytes: Range<u64>) {
        /// Linux may ignore what one call asks for beyond this.
        const ADVISED_BYTES: u64 = 128 << 10;
        for start in bytes.clone().step_by(ADVISED_BYTES as usize) {
            platform().read_ahead(&self.file, start, ADVISED_BYTES.min(bytes.end - start));
        }
    }
}

impl OpenFile {
    pub fn new(path: &Path, file: File) -> Result<Arc<Self>> {
        let failed = FileError::io("read", path);
        let stamp = stamp(&file.metadata().map_err(&failed)?);
        let absolute_path = std::path::absolute(path).map_err(failed)?;
        Ok(Arc::new(Self { path: path.into(), absolute_path, file, stamp }))
    }

    pub fn byte_len(&self) -> u64 {
        self.stamp.0
    }

    /// A function that fills a slice with a tensor's elements from an index on, in row-major order.
    pub fn source(
        self: &Arc<Self>,
        position: u64,
        dtype: Dtype,
        layout: Layout,
    ) -> impl Fn(usize, &mut [f32]) -> Result<()> + use<> {
        let read = self.in_stored_order(position, dtype);
        move |start, floats| {
            let Layout::ColumnMajor { rows, columns } = layout else { return read(start, floats) };
            // Each column is contiguous in the file, so read column by column.
            let mut run = Vec::new();
            for place in 0..floats.len().min(columns) {
                let (row, column) = ((start + place) / columns, (start + place) % columns);
                let wanted = floats[place..].iter_mut().step_by(columns);
                run.resize(wanted.len(), 0.0);
                read(column * rows + row, &mut run)?;
                wanted.zip(&run).for_each(|(float, value)| *float = *value);
            }
            Ok(())
        }
    }

    fn in_stored_order(
        self: &Arc<Self>,
        position: u64,
        dtype: Dtype,
    ) -> impl Fn(usize, &mut [f32]) -> Result<()> + use<> {
        /// Elements of another type are converted this many at a time.
        const CONVERTED: usize = 1 << 14;
        let (file, element_bytes) = (self.clone(), dtype.bitsize() / 8);
        move |start, floats| {
            let at = |index: usize| position + (index * element_bytes) as u64;
            let Some(decode) = decoder(dtype).filter(|_| dtype != Dtype::F32) else {
                return file.read_at(at(start), bytemuck::cast_slice_mut(floats));
            };
            let mut bytes = Vec::new();
            for (index, floats) in (start..).step_by(CONVERTED).zip(floats.chunks_mut(CONVERTED)) {
                bytes.resize(floats.len() * element_bytes, 0);
                file.read_at(at(index), &mut bytes)?;
                let elements = bytes.chunks_exact(element_bytes);
                floats.iter_mut().zip(elements).for_each(|(float, bytes)| *float = decode(bytes));
            }
            Ok(())
        }
    }
}

fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.len(), metadata.modified().ok())
}

pub(super) fn decoder(dtype: Dtype) -> Option<fn(&[u8]) -> f32> {
    use bytemuck::pod_read_unaligned as read;
    Some(match dtype {
        Dtype::F16 => |bytes| read::<f16>(bytes).into(),
        Dtype::BF16 => |bytes| read::<bf16>(bytes).into(),
        Dtype::F32 => read::<f32>,
        Dtype::F64 => |bytes| read::<f64>(bytes) as f32,
        _ => return None,
    })
}
