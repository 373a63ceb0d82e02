use tealight_kernels::{Backend, Buffer};

use super::ledger::Account;
use crate::{DType, Device, MemoryKind, Owner, Result};

/// A buffer that is on the ledger for as long as it lives.
pub(crate) struct Storage {
    /// `None` only while it is dropped.
    buffer: Option<Buffer>,
    device: Device,
    backend: &'static Backend,
    account: Account,
}

impl Storage {
    /// At least `len` elements, charged to the running layer.
    pub fn allocate(device: Device, kind: MemoryKind, dtype: DType, len: usize) -> Result<Self> {
        let (backend, account) = (device.backend()?, (Owner::current(), kind));
        let buffer = device.ledger().lock().allocate((device, backend), &account, dtype, len)?;
        Ok(Self { buffer: Some(buffer), device, backend, account })
    }

    pub fn adopt(device: Device, buffer: Buffer) -> Result<Self> {
        let (backend, account) = (device.backend()?, (Owner::current(), MemoryKind::Activations));
        device.ledger().lock().adopt(device, &account, &buffer)?;
        Ok(Self { buffer: Some(buffer), device, backend, account })
    }

    pub fn buffer(&self) -> &Buffer {
        self.buffer.as_ref().expect("present until dropped")
    }

    pub fn buffer_mut(&mut self) -> &mut Buffer {
        self.buffer.as_mut().expect("present until dropped")
    }

    pub fn device(&self) -> Device {
        self.device
    }

    pub fn backend(&self) -> &'static Backend {
        self.backend
    }

    pub fn owner(&self) -> &Owner {
        &self.account.0
    }

    pub fn kind(&self) -> MemoryKind {
        self.account.1
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let Some(buffer) = self.buffer.take() else { return };
        let mut ledger = self.device.ledger().lock();
        ledger.free(&self.account, buffer);
        // The host's ledger empties after each step of a model that lives on a GPU.
        let is_card_empty = ledger.is_empty() && !self.device.is_cpu();
        drop(ledger);
        if self.kind().is_lasting() || is_card_empty {
            // A device that fails here fails its next call too, which can report it.
            let _ = self.device.release();
        }
    }
}
