//! One device's accounts.

use std::collections::HashMap;

use tealight_kernels::{Backend, Buffer, Location};

use super::pool::{Pool, bytes_of, size_class};
use crate::{DType, Device, Error, Holder, MemoryKind, MemoryUsage, OutOfMemory, Owner, Result};

/// Whom a buffer is charged to.
pub(super) type Account = (Owner, MemoryKind);

#[derive(Default)]
pub(crate) struct Ledger {
    accounts: HashMap<Account, usize>,
    used_bytes: usize,
    peak_bytes: usize,
    limit_bytes: Option<usize>,
    pool: Pool,
}

impl Ledger {
    /// A buffer of at least `len` elements. Lasting ones are exact and fresh, so zeros on the host.
    pub(super) fn allocate(
        &mut self,
        (device, backend): (Device, &Backend),
        account: &Account,
        dtype: DType,
        len: usize,
    ) -> Result<Buffer> {
        let is_pooled = device.is_cpu() && !account.1.is_lasting();
        let len = if is_pooled { size_class(len) } else { len };
        let bytes = len.saturating_mul(dtype.bytes());
        let Some(room) = self.room_after(bytes) else {
            return Err(self.refusal(device, account, bytes, true));
        };
        let idle = is_pooled.then(|| self.pool.take(dtype, len)).flatten();
        let buffer = match idle.filter(|idle| bytes_of(idle) - bytes <= room) {
            Some(buffer) => buffer,
            None => {
                self.pool.shrink_to(room);
                backend.allocate(dtype, len).map_err(|error| match error {
                    tealight_kernels::Error::OutOfMemory { .. } => {
                        self.refusal(device, account, bytes, false)
                    }
                    other => other.into(),
                })?
            }
        };
        self.charge(account, &buffer);
        Ok(buffer)
    }

    /// Takes in a buffer that candle allocated.
    pub(super) fn adopt(
        &mut self,
        device: Device,
        account: &Account,
        buffer: &Buffer,
    ) -> Result<()> {
        let bytes = bytes_of(buffer);
        let room =
            self.room_after(bytes).ok_or_else(|| self.refusal(device, account, bytes, true))?;
        self.pool.shrink_to(room);
        self.charge(account, buffer);
        Ok(())
    }

    pub(super) fn free(&mut self, account: &Account, buffer: Buffer) {
        let bytes = bytes_of(&buffer);
        self.used_bytes -= bytes;
        if let Some(held) = self.accounts.get_mut(account) {
            *held -= bytes;
            if *held == 0 {
                self.accounts.remove(account);
            }
        }
        let is_on_host = buffer.view().location() == Location::Cpu;
        if is_on_host && !account.1.is_lasting() && !buffer.is_shared() {
            self.pool.put(buffer);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.used_bytes == 0
    }

    pub(super) fn forget_idle(&mut self) {
        self.pool.shrink_to(0);
    }

    pub fn limit_bytes(&self) -> Option<usize> {
        self.limit_bytes
    }

    pub(super) fn set_limit(&mut self, bytes: Option<usize>) {
        self.limit_bytes = bytes;
        self.pool.shrink_to(self.room_after(0).unwrap_or(0));
    }

    pub(super) fn reset_peak(&mut self) {
        self.peak_bytes = self.used_bytes + self.pool.bytes();
    }

    pub(super) fn usage(&self) -> MemoryUsage {
        let holder = |((layer, kind), &bytes): (&Account, _)| Holder {
            layer: layer.clone(),
            kind: *kind,
            bytes,
        };
        let mut holders: Vec<_> = self.accounts.iter().map(holder).collect();
        holders.sort_by(|a, b| (b.bytes, &a.layer, a.kind).cmp(&(a.bytes, &b.layer, b.kind)));
        MemoryUsage {
            used_bytes: self.used_bytes,
            idle_bytes: self.pool.bytes(),
            peak_bytes: self.peak_bytes,
            limit_bytes: self.limit_bytes,
            holders,
        }
    }

    fn room_after(&self, bytes: usize) -> Option<usize> {
        match self.limit_bytes {
            Some(limit) => limit.checked_sub(self.used_bytes.saturating_add(bytes)),
            None => Some(usize::MAX),
        }
    }

    fn charge(&mut self, account: &Account, buffer: &Buffer) {
        let bytes = bytes_of(buffer);
        if bytes > 0 {
            *self.accounts.entry(account.clone()).or_default() += bytes;
        }
        self.used_bytes += bytes;
        self.peak_bytes = self.peak_bytes.max(self.used_bytes + self.pool.bytes());
    }

    fn refusal(&self, device: Device, account: &Account, bytes: usize, hit_limit: bool) -> Error {
        let request = Holder { layer: account.0.clone(), kind: account.1, bytes };
        Error::OutOfMemory(Box::new(OutOfMemory {
            device,
            request,
            usage: self.usage(),
            hit_limit,
        }))
    }
}
