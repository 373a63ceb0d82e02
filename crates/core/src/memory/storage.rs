use std::env;
use std::sync::LazyLock;

use tealight_kernels::Buffer;

use super::dry_run::DryRunEntry;
use super::ledger::{Account, Ledger};
use super::pool::Reuse;
use crate::context::dry_run;
use crate::context::observer::is_observed;
use crate::context::scope::Scope;
use crate::{DType, Device, LayerName, MemoryKind, Result};

/// Without the pool, a memory checker sees each buffer's own bounds and lifetime.
static POOLS_ON_CARDS: LazyLock<bool> =
    LazyLock::new(|| env::var_os("TEALIGHT_CUDA_POOL").is_none_or(|value| value != "0"));

/// A buffer that a ledger counts for as long as it lives.
pub(crate) struct Storage {
    /// `None` only while it is dropped.
    buffer: Option<Buffer>,
    /// In a dry run, real elements that are used in place of the meta buffer's.
    host_values: Option<Buffer>,
    pub(super) device: Device,
    pub(super) account: Account,
    needed_bytes: usize,
    reuse: Reuse,
    /// Present if a dry run made it.
    dry_run: Option<DryRunEntry>,
}

impl Storage {
    /// At least `len` elements, charged to the running layer.
    pub fn allocate(device: Device, kind: MemoryKind, dtype: DType, len: usize) -> Result<Self> {
        warn_if_unoptimised();
        let reuse = match !device.is_cpu() && Scope::read(|scope| scope.keeps_addresses) {
            _ if kind.is_persistent() || !(device.is_cpu() || *POOLS_ON_CARDS) => Reuse::Never,
            true => Reuse::ByAddress,
            false => Reuse::BySize,
        };
        let (backend, mut storage) = (device.backend()?, Self::empty(device, kind, reuse));
        let (buffer, needed_bytes) = storage.with_ledger(|ledger| {
            ledger.allocate((device, backend), &storage.account, dtype, len, reuse)
        })?;
        (storage.buffer, storage.needed_bytes) = (Some(buffer), needed_bytes);
        Ok(storage)
    }

    /// Like [`allocate`](Self::allocate), for values that the host provides. On the CPU a dry run
    /// keeps these for real, because ids are checked there and decide what the ops do.
    pub fn for_host_values(
        device: Device,
        kind: MemoryKind,
        dtype: DType,
        len: usize,
    ) -> Result<Self> {
        if device.is_cpu() && dry_run::is_skipping() {
            return dry_run::unskipped(|| Self::for_host_values(device, kind, dtype, len));
        }
        let mut storage = Self::allocate(device, kind, dtype, len)?;
        if storage.dry_run.is_some() && device.is_cpu() {
            storage.host_values = Some(device.real_backend()?.allocate(dtype, len)?);
        }
        Ok(storage)
    }

    /// Counts memory that other code allocates, for as long as the result lives.
    pub fn reserve(device: Device, kind: MemoryKind, bytes: usize) -> Result<Self> {
        let buffer = Buffer::meta(device.location(), DType::F32, bytes.div_ceil(4))?;
        let mut storage = Self::empty(device, kind, Reuse::Never);
        storage.with_ledger(|ledger| ledger.reserve(device, &storage.account, &buffer))?;
        (storage.needed_bytes, storage.buffer) = (buffer.view().byte_len(), Some(buffer));
        Ok(storage)
    }

    fn empty(device: Device, kind: MemoryKind, reuse: Reuse) -> Self {
        let (account, dry_run) = ((LayerName::current(), kind), DryRunEntry::new(device));
        let (buffer, host_values) = (None, None);
        Self { buffer, host_values, device, account, needed_bytes: 0, reuse, dry_run }
    }

    /// Changes this buffer's ledger, and reports the change.
    fn with_ledger<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger =
            self.dry_run.as_ref().map_or_else(|| self.device.ledger(), DryRunEntry::ledger).lock();
        let (used, needed) = (ledger.used_bytes as isize, ledger.needed_bytes() as isize);
        let outcome = change(&mut ledger);
        if let Some(entry) = &self.dry_run {
            let growth = (ledger.needed_bytes() as isize).wrapping_sub(needed);
            entry.note_change(&mut ledger, self.account.1, growth);
        } else if is_observed() {
            ledger.report(self.device, &self.account, ledger.used_bytes as isize - used);
        }
        outcome
    }

    /// Whether a dry run reads this buffer's elements, and not zeros.
    pub fn has_host_values(&self) -> bool {
        self.host_values.is_some() || (self.dry_run.is_none() && self.device.is_cpu())
    }

    pub fn buffer(&self) -> &Buffer {
        self.host_values.as_ref().or(self.buffer.as_ref()).expect("present until dropped")
    }

    pub fn buffer_mut(&mut self) -> &mut Buffer {
        self.host_values.as_mut().or(self.buffer.as_mut()).expect("present until dropped")
    }
}

/// Counts host memory that other code allocates, until it is dropped.
pub struct Reservation(#[expect(dead_code)] Storage);

impl Reservation {
    /// Fails if the bytes do not fit.
    pub fn on_host(bytes: usize) -> Result<Self> {
        Storage::reserve(Device::cpu(), MemoryKind::Scratch, bytes).map(Self)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let Some(buffer) = self.buffer.take() else { return };
        let is_empty = self.with_ledger(|ledger| {
            ledger.free(&self.account, buffer, self.needed_bytes, self.reuse);
            ledger.used_bytes == 0
        });
        // The host's ledger empties after each step of a model that lives on a GPU.
        let is_card_empty = is_empty && !self.device.is_cpu();
        if self.dry_run.is_none() && (self.account.1.is_persistent() || is_card_empty) {
            // A device that fails here fails its next call too, which can report it.
            let _ = self.device.release_after_drop(self.needed_bytes);
        }
    }
}

/// Warns at run time, because cargo hides the build warnings of crates from git or a registry.
fn warn_if_unoptimised() {
    static WARNED: std::sync::Once = std::sync::Once::new();
    if !tealight_kernels::IS_OPTIMISED {
        WARNED.call_once(|| {
            tealight_sys::warn(
                "tealight is built unoptimised, and trains many times slower. \
                 Use --release, or add these lines to your Cargo.toml:\n\n\
                 [profile.dev]\nopt-level = 1\n[profile.dev.package]\ntealight-kernels.opt-level = 3\n",
            );
        });
    }
}
