//! Counts one device's memory, and enforces its limits.

use std::collections::HashMap;

use tealight_kernels::Error::OutOfMemory as DeviceIsFull;
use tealight_kernels::{Backend, Buffer};

use super::card::CardLedger;
use super::dry_run::Overlap;
use super::pool::{Pool, Reuse, bytes_of, size_class};
use crate::context::observer::note_memory;
use crate::{
    DType, Device, Error, Holder, LayerName, MemoryKind, MemoryUsage, OutOfMemory, Result,
};

/// The layer and the purpose that a buffer is counted under.
pub(super) type Account = (LayerName, MemoryKind);

/// A device's peak memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The peak of the requested bytes: the least memory in which the work fits.
    pub needed_bytes: usize,
    /// The peak including idle buffers, with which a step allocates nothing new.
    pub pooled_bytes: usize,
    /// The needed bytes at their peak, in the order of [`MemoryKind::ALL`].
    pub bytes_by_kind: [usize; MemoryKind::ALL.len()],
}

impl Footprint {
    /// Raises these peaks to those of `other`, where they are higher.
    pub fn raise(&mut self, other: &Self) {
        self.pooled_bytes = self.pooled_bytes.max(other.pooled_bytes);
        if other.needed_bytes > self.needed_bytes {
            (self.needed_bytes, self.bytes_by_kind) = (other.needed_bytes, other.bytes_by_kind);
        }
    }
}

/// A device's peak memory since the last call.
pub fn take_recent_footprint(device: Device) -> Footprint {
    let mut ledger = device.ledger().lock();
    let now = ledger.current();
    std::mem::replace(&mut ledger.recent_peak, now)
}

#[derive(Default)]
pub(super) struct Ledger {
    accounts: HashMap<Account, usize>,
    pub used_bytes: usize,
    /// The requested bytes. They are fewer than the used bytes if a larger idle buffer was reused.
    needed_by_kind: [usize; MemoryKind::ALL.len()],
    pub peak: Footprint,
    recent_peak: Footprint,
    pub limit_bytes: Option<usize>,
    /// The limits of running trainers, each with whether a user stated it.
    pub run_limits: Vec<(usize, bool)>,
    /// The sum of what the running plans have predicted. The pool keeps within it.
    expected: Footprint,
    pub pool: Pool,
    pub overlap: Overlap,
    pub card: Option<CardLedger>,
}

impl Ledger {
    /// Returns a buffer of at least `len` elements, and the bytes requested. A buffer that is not
    /// pooled has the exact size, and holds zeros on the host.
    pub fn allocate(
        &mut self,
        (device, backend): (Device, &Backend),
        account: &Account,
        dtype: DType,
        len: usize,
        reuse: Reuse,
    ) -> Result<(Buffer, usize)> {
        self.prepare_card((device, backend), account)?;
        let len = if reuse != Reuse::Never && device.is_cpu() { size_class(len) } else { len };
        let bytes = len.saturating_mul(dtype.bytes());
        let room = self.admit(device, account, bytes)?;
        let spare = self.spare_bytes().min(room) / dtype.bytes();
        let idle = self.pool.take(reuse, dtype, len, spare);
        let most_idle = if device.is_cpu() { usize::MAX } else { self.most_idle_on_card() };
        let buffer = match idle {
            Some(buffer) => buffer,
            None => {
                // A batch that is larger than planned must not cost the graphs their addresses.
                self.pool.shrink_by_size_to(room.min(most_idle));
                self.pool.shrink_to(self.room_after(bytes).unwrap_or(0).min(most_idle));
                let mut fresh = backend.allocate(dtype, len);
                if matches!(fresh, Err(DeviceIsFull { .. })) && self.pool.bytes() > 0 {
                    self.pool.shrink_to(0);
                    fresh = backend.allocate(dtype, len);
                }
                fresh.map_err(|error| match error {
                    DeviceIsFull { .. } => {
                        self.out_of_memory(device, holder(account, bytes), false)
                    }
                    other => other.into(),
                })?
            }
        };
        self.charge(account, &buffer, bytes);
        Ok((buffer, bytes))
    }

    /// Gives cuBLAS the workspace that goes with the limit, if `account` shows that an op is running.
    fn prepare_card(
        &mut self,
        (device, backend): (Device, &Backend),
        account: &Account,
    ) -> Result<()> {
        let Some(card) = &mut self.card else { return Ok(()) };
        card.note_allocation();
        let bytes = card.budget.workspace_bytes;
        if account.1.is_persistent() || card.workspace_bytes == bytes {
            return Ok(());
        }
        self.pool.shrink_to(0);
        card.set_workspace(backend, bytes).map_err(|error| match error {
            DeviceIsFull { .. } => {
                let request = holder(&(account.0.clone(), MemoryKind::Scratch), bytes);
                self.out_of_memory(device, request, false)
            }
            other => other.into(),
        })
    }

    /// Counts a meta buffer, which stands for memory that is allocated elsewhere.
    pub fn reserve(&mut self, device: Device, account: &Account, buffer: &Buffer) -> Result<()> {
        let bytes = bytes_of(buffer);
        self.pool.shrink_to(self.admit(device, account, bytes)?);
        self.charge(account, buffer, bytes);
        Ok(())
    }

    pub fn free(&mut self, account: &Account, buffer: Buffer, needed_bytes: usize, reuse: Reuse) {
        let bytes = bytes_of(&buffer);
        self.used_bytes -= bytes;
        self.needed_by_kind[account.1 as usize] -= needed_bytes;
        if let Some(held) = self.accounts.get_mut(account) {
            *held -= bytes;
            if *held == 0 {
                self.accounts.remove(account);
            }
        }
        // The card may still write to a busy buffer, so it must not be reused.
        if !buffer.is_busy() {
            self.pool.put(buffer, reuse);
        }
    }

    /// The lowest limit that a user has stated.
    pub fn stated_limit(&self) -> Option<usize> {
        let stated =
            self.run_limits.iter().filter_map(|&(bytes, is_stated)| is_stated.then_some(bytes));
        stated.chain(self.limit_bytes).min()
    }

    pub fn trim(&mut self) {
        self.pool.shrink_to(self.idle_room_after(0).unwrap_or(0));
    }

    fn lowest_limit(&self) -> Option<usize> {
        let on_card =
            self.stated_limit().and(self.card.as_ref()).map(|card| card.budget.tensor_bytes);
        self.run_limits.iter().map(|&(bytes, _)| bytes).chain(self.limit_bytes).chain(on_card).min()
    }

    /// `change` is addition for a plan that starts, and subtraction for one that ends.
    pub fn change_expected(&mut self, plan: Footprint, change: fn(usize, usize) -> usize) {
        let expected = &mut self.expected;
        expected.needed_bytes = change(expected.needed_bytes, plan.needed_bytes);
        expected.pooled_bytes = change(expected.pooled_bytes, plan.pooled_bytes);
    }

    pub fn reset_peak(&mut self) {
        self.peak = Footprint::default();
        self.note_peak();
    }

    /// Tells the observers that `account` has grown by `growth` bytes.
    pub fn report(&self, device: Device, account: &Account, growth: isize) {
        let holder = holder(account, self.accounts.get(account).copied().unwrap_or(0));
        note_memory(device, &holder, growth, self.pool.bytes());
    }

    pub fn usage(&self) -> MemoryUsage {
        let mut holders =
            Vec::from_iter(self.accounts.iter().map(|(account, &bytes)| holder(account, bytes)));
        holders.sort_by(|a, b| (b.bytes, &a.layer, a.kind).cmp(&(a.bytes, &b.layer, b.kind)));
        MemoryUsage {
            used_bytes: self.used_bytes,
            idle_bytes: self.pool.bytes(),
            peak_bytes: self.peak.pooled_bytes,
            workspace_bytes: self.card.as_ref().map_or(0, |card| card.workspace_bytes),
            limit_bytes: self.stated_limit(),
            holders,
        }
    }

    /// Refuses `bytes` more if they exceed the limit. Otherwise returns the bytes that may stay idle.
    fn admit(&self, device: Device, account: &Account, bytes: usize) -> Result<usize> {
        let refusal = || self.out_of_memory(device, holder(account, bytes), true);
        self.idle_room_after(bytes).ok_or_else(refusal)
    }

    /// The bytes that may stay idle after allocating `bytes`. `None` if that exceeds the limit.
    fn idle_room_after(&self, bytes: usize) -> Option<usize> {
        let (used, room) = (self.used_bytes.saturating_add(bytes), self.room_after(bytes)?);
        Some(match self.expected.pooled_bytes {
            0 => room,
            expected => room.min(expected.saturating_sub(used)),
        })
    }

    /// What the limits leave after allocating `bytes`.
    fn room_after(&self, bytes: usize) -> Option<usize> {
        let used = self.used_bytes.saturating_add(bytes);
        self.lowest_limit().map_or(Some(usize::MAX), |limit| limit.checked_sub(used))
    }

    /// Enough for the buffers of one step. It bounds the pool when shapes keep changing.
    fn most_idle_on_card(&self) -> usize {
        let transient = MemoryKind::ALL.into_iter().filter(|kind| !kind.is_persistent());
        2 * transient.map(|kind| self.peak.bytes_by_kind[kind as usize]).sum::<usize>()
    }

    /// By how much a reused buffer may exceed a request, without using memory that a plan needs.
    fn spare_bytes(&self) -> usize {
        let Footprint { needed_bytes, pooled_bytes, .. } = self.expected;
        match (pooled_bytes, self.stated_limit()) {
            (0, None) => usize::MAX,
            _ => {
                (pooled_bytes - needed_bytes).saturating_sub(self.used_bytes - self.needed_bytes())
            }
        }
    }

    pub fn needed_bytes(&self) -> usize {
        self.needed_by_kind.iter().sum()
    }

    fn charge(&mut self, account: &Account, buffer: &Buffer, needed_bytes: usize) {
        let bytes = bytes_of(buffer);
        if bytes > 0 {
            *self.accounts.entry(account.clone()).or_default() += bytes;
        }
        self.used_bytes += bytes;
        self.needed_by_kind[account.1 as usize] += needed_bytes;
        self.note_peak();
    }

    fn out_of_memory(&self, device: Device, request: Holder, hit_limit: bool) -> Error {
        let usage = self.usage();
        Error::OutOfMemory(Box::new(OutOfMemory { device, request, usage, hit_limit }))
    }

    fn note_peak(&mut self) {
        let now = self.current();
        self.peak.raise(&now);
        self.recent_peak.raise(&now);
    }

    pub fn current(&self) -> Footprint {
        Footprint {
            needed_bytes: self.needed_bytes(),
            pooled_bytes: self.used_bytes + self.pool.bytes(),
            bytes_by_kind: self.needed_by_kind,
        }
    }
}

fn holder((layer, kind): &Account, bytes: usize) -> Holder {
    Holder { layer: layer.clone(), kind: *kind, bytes }
}
