//! A tensor in a weight file. It is read and never mapped, so it does not count as resident.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use tealight_kernels::ViewMut;

use crate::context::dry_run;
use crate::{DType, Result};

/// An open file that weights are read from for as long as a model lives.
pub trait WeightFile: Send + Sync {
    /// The absolute path at which it was opened.
    fn absolute_path(&self) -> &Path;

    /// Fills `bytes` from `position`. It fails if the file has changed since it was opened.
    fn read_at(&self, position: u64, bytes: &mut [u8]) -> Result<()>;

    /// A hash of these bytes.
    fn checksum(&self, bytes: Range<u64>) -> Result<u64>;

    /// Fails if another file has taken its place.
    fn expect_not_replaced(&self) -> Result<()>;

    /// Advises the system that these bytes will soon be read.
    fn read_ahead(&self, bytes: Range<u64>);
}

/// Row-major floats in a [`WeightFile`].
#[derive(Clone)]
pub struct FileTensor {
    file: Arc<dyn WeightFile>,
    name: Arc<str>,
    dtype: DType,
    position: u64,
    len: usize,
    is_base: bool,
    checksum: Arc<OnceLock<u64>>,
}

impl FileTensor {
    /// The `len` elements that start at the byte `position`.
    pub fn new(
        file: Arc<dyn WeightFile>,
        name: &str,
        dtype: DType,
        position: u64,
        len: usize,
    ) -> Self {
        let (name, checksum) = (name.into(), Arc::default());
        Self { file, name, dtype, position, len, is_base: false, checksum }
    }

    /// Sets [`is_base`](Self::is_base). Default: false.
    #[must_use]
    pub fn base(self, is_base: bool) -> Self {
        Self { is_base, ..self }
    }

    /// Whether the file must outlast the run, so that what the run saves need not hold the tensor.
    /// Streaming from it then fails once another file has taken its place.
    pub fn is_base(&self) -> bool {
        self.is_base
    }

    /// A hash of the file's own bytes, which are read once for it.
    pub fn checksum(&self) -> Result<u64> {
        if let Some(&known) = self.checksum.get() {
            return Ok(known);
        }
        let checksum = self.file.checksum(self.position..self.position + self.byte_len() as u64)?;
        Ok(*self.checksum.get_or_init(|| checksum))
    }

    /// The file's absolute path.
    pub fn path(&self) -> &Path {
        self.file.absolute_path()
    }

    /// The tensor's name in the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the elements in the file.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the first byte is in the file.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The tensor's size in the file.
    pub fn byte_len(&self) -> usize {
        self.len * self.dtype.bytes()
    }

    /// Fills `out` with the file's own bytes, from `offset` bytes into the tensor.
    pub fn read_bytes(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        assert!(offset + out.len() <= self.byte_len(), "a read stays inside its tensor");
        self.file.read_at(self.position + offset as u64, out)
    }

    pub(crate) fn element_count(&self) -> usize {
        self.len
    }

    /// Fills `out`, which is on the host and of the file's type, with the elements from `start` on.
    pub(crate) fn read(&self, start: usize, out: ViewMut<'_>) -> Result<()> {
        if dry_run::is_running() {
            dry_run::note_disk_traffic(out.view().byte_len());
            return Ok(());
        }
        self.read_bytes(start * self.dtype.bytes(), out.host_bytes().unwrap_or_default())
    }

    pub(crate) fn expect_not_replaced(&self) -> Result<()> {
        match self.is_base && !dry_run::is_running() {
            true => self.file.expect_not_replaced(),
            false => Ok(()),
        }
    }

    /// Advises the system to read these elements, as far as the tensor has them.
    pub(crate) fn read_ahead(&self, elements: Range<usize>) {
        let at = |index: usize| self.position + (index.min(self.len) * self.dtype.bytes()) as u64;
        if !dry_run::is_running() {
            self.file.read_ahead(at(elements.start)..at(elements.end));
        }
    }
}
