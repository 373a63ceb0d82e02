use std::sync::Arc;

use parking_lot::Mutex;
use tealight_kernels::{Backend, Buffer};

use super::ledger::{Account, Ledger};
use crate::{
    DType, Device, LayerName, MemoryKind, Result, context::dry_run, context::scope::Scope, profile,
};

/// A buffer that is on a ledger for as long as it lives.
pub(crate) struct Storage {
    /// `None` only while it is dropped.
    buffer: Option<Buffer>,
    /// Real elements that are used in place of a meta buffer's.
    stand_in: Option<Buffer>,
    device: Device,
    account: Account,
    needed_bytes: usize,
    /// Whether the buffer comes from the ledger's pool, and goes back to it.
    is_pooled: bool,
    /// The ledger of the rehearsal that made it.
    rehearsed: Option<Arc<Mutex<Ledger>>>,
}

impl Storage {
    /// At least `len` elements, charged to the running layer.
    pub fn allocate(device: Device, kind: MemoryKind, dtype: DType, len: usize) -> Result<Self> {
        warn_if_unoptimised();
        let is_pooled = !kind.is_lasting() && (device.is_cpu() || Scope::keeps_addresses());
        let (backend, mut storage) = (device.backend()?, Self::empty(device, kind, is_pooled));
        let (buffer, needed_bytes) = storage.book(|ledger| {
            ledger.allocate((device, backend), &storage.account, dtype, len, is_pooled)
        })?;
        (storage.buffer, storage.needed_bytes) = (Some(buffer), needed_bytes);
        Ok(storage)
    }

    /// The same for values that the host provides. A rehearsal keeps them on the CPU, because ids
    /// are checked there and steer the ops.
    pub fn for_given(device: Device, kind: MemoryKind, dtype: DType, len: usize) -> Result<Self> {
        let mut storage = Self::allocate(device, kind, dtype, len)?;
        if storage.rehearsed.is_some() && device.is_cpu() {
            storage.stand_in = Some(device.real_backend()?.allocate(dtype, len)?);
        }
        Ok(storage)
    }

    /// Makes room for memory that other code allocates, for as long as the result lives.
    pub fn reserve(device: Device, kind: MemoryKind, bytes: usize) -> Result<Self> {
        let buffer = Buffer::meta(device.location(), DType::F32, bytes.div_ceil(4))?;
        let mut storage = Self::empty(device, kind, false);
        storage.book(|ledger| ledger.reserve(device, &storage.account, &buffer))?;
        (storage.needed_bytes, storage.buffer) = (buffer.view().byte_len(), Some(buffer));
        Ok(storage)
    }

    fn empty(device: Device, kind: MemoryKind, is_pooled: bool) -> Self {
        let (account, rehearsed) = ((LayerName::current(), kind), dry_run::ledger_of(device));
        Self {
            buffer: None,
            stand_in: None,
            device,
            account,
            needed_bytes: 0,
            is_pooled,
            rehearsed,
        }
    }

    /// Changes this buffer's account.
    fn book<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.rehearsed.as_deref().unwrap_or(self.device.ledger()).lock();
        let outcome = change(&mut ledger);
        if self.rehearsed.is_none() {
            profile::note_memory(self.device, &ledger, &self.account);
        }
        outcome
    }

    pub fn buffer(&self) -> &Buffer {
        self.stand_in.as_ref().or(self.buffer.as_ref()).expect("present until dropped")
    }

    pub fn buffer_mut(&mut self) -> &mut Buffer {
        self.stand_in.as_mut().or(self.buffer.as_mut()).expect("present until dropped")
    }

    pub fn device(&self) -> Device {
        self.device
    }

    pub fn backend(&self) -> &'static Backend {
        profile::note_use(self.device);
        let real = self.device.opened_backend().filter(|_| !dry_run::is_running());
        real.unwrap_or_else(|| self.device.meta_backend())
    }

    pub fn owner(&self) -> &LayerName {
        &self.account.0
    }

    pub fn kind(&self) -> MemoryKind {
        self.account.1
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let Some(buffer) = self.buffer.take() else { return };
        let is_empty = self.book(|ledger| {
            ledger.free(&self.account, buffer, self.needed_bytes, self.is_pooled);
            ledger.is_empty()
        });
        // The host's ledger empties after each step of a model that lives on a GPU.
        let is_card_empty = is_empty && !self.device.is_cpu();
        if self.rehearsed.is_none() && (self.kind().is_lasting() || is_card_empty) {
            // A device that fails here fails its next call too, which can report it.
            let _ = self.device.release();
        }
    }
}

/// At run time, because cargo hides the build warnings of crates from git or a registry.
fn warn_if_unoptimised() {
    static WARNED: std::sync::Once = std::sync::Once::new();
    if !tealight_kernels::IS_OPTIMISED {
        WARNED.call_once(|| {
            tealight_sys::warn(
                "tealight is built unoptimised, and trains many times slower. \
                 Use --release, or add these lines to your Cargo.toml:\n\n\
                 [profile.dev.package.\"*\"]\nopt-level = 3\n",
            );
        });
    }
}
