//! One device's accounts.

use std::collections::HashMap;

use tealight_kernels::{Backend, Buffer, Error::OutOfMemory as DeviceIsFull};

use super::{
    dry_run::Overlap,
    pool::{Pool, bytes_of, size_class},
};
use crate::{
    DType, Device, Error, Holder, LayerName, MemoryKind, MemoryUsage, OutOfMemory, Result,
    context::observer::note_memory,
};

/// Whom a buffer is charged to.
pub(super) type Account = (LayerName, MemoryKind);

/// The most that a device has held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The least with which the same work can be done.
    pub needed_bytes: usize,
    /// The same with the idle buffers that spare a step all allocations.
    pub pooled_bytes: usize,
    /// What the needed bytes were at their peak, in the order of [`MemoryKind::ALL`].
    pub bytes_by_kind: [usize; MemoryKind::ALL.len()],
}

impl Footprint {
    /// Takes in another moment or stretch of time.
    pub fn raise(&mut self, other: &Self) {
        self.pooled_bytes = self.pooled_bytes.max(other.pooled_bytes);
        if other.needed_bytes > self.needed_bytes {
            (self.needed_bytes, self.bytes_by_kind) = (other.needed_bytes, other.bytes_by_kind);
        }
    }
}

/// The most that a device has held since anyone last asked this.
pub fn take_recent_footprint(device: Device) -> Footprint {
    let mut ledger = device.ledger().lock();
    let now = ledger.present();
    std::mem::replace(&mut ledger.recent_peak, now)
}

#[derive(Default)]
pub(super) struct Ledger {
    accounts: HashMap<Account, usize>,
    pub used_bytes: usize,
    /// What was asked for, which is less than is used where a larger idle buffer served.
    needed_by_kind: [usize; MemoryKind::ALL.len()],
    pub peak: Footprint,
    recent_peak: Footprint,
    pub limit_bytes: Option<usize>,
    /// The limits of running trainers, each with whether a user stated it.
    pub run_limits: Vec<(usize, bool)>,
    /// The sum of what the running plans have predicted. The pool keeps within it.
    expected: Footprint,
    pool: Pool,
    pub overlap: Overlap,
}

impl Ledger {
    /// A buffer of at least `len` elements, and the bytes that were needed. Lasting ones are exact
    /// and fresh, so zeros on the host.
    pub fn allocate(
        &mut self,
        (device, backend): (Device, &Backend),
        account: &Account,
        dtype: DType,
        len: usize,
        is_pooled: bool,
    ) -> Result<(Buffer, usize)> {
        let len = if is_pooled && device.is_cpu() { size_class(len) } else { len };
        let bytes = len.saturating_mul(dtype.bytes());
        let room = self.admit(device, account, bytes)?;
        let spare = self.spare_bytes().min(room) / dtype.bytes();
        let idle = is_pooled.then(|| match device.is_cpu() {
            true => self.pool.take(dtype, len, spare),
            false => self.pool.take_exact(dtype, len),
        });
        let room = if device.is_cpu() { room } else { room.min(self.most_idle_on_card()) };
        let buffer = match idle.flatten() {
            Some(buffer) => buffer,
            None => {
                self.pool.shrink_to(room);
                let mut fresh = backend.allocate(dtype, len);
                if matches!(fresh, Err(DeviceIsFull { .. })) && self.pool.bytes() > 0 {
                    self.forget_idle();
                    fresh = backend.allocate(dtype, len);
                }
                fresh.map_err(|error| match error {
                    DeviceIsFull { .. } => self.refusal(device, account, bytes, false),
                    other => other.into(),
                })?
            }
        };
        self.charge(account, &buffer, bytes);
        Ok((buffer, bytes))
    }

    /// Counts a meta buffer, which stands for memory that is allocated elsewhere.
    pub fn reserve(&mut self, device: Device, account: &Account, buffer: &Buffer) -> Result<()> {
        let bytes = bytes_of(buffer);
        self.pool.shrink_to(self.admit(device, account, bytes)?);
        self.charge(account, buffer, bytes);
        Ok(())
    }

    pub fn free(
        &mut self,
        account: &Account,
        buffer: Buffer,
        needed_bytes: usize,
        is_pooled: bool,
    ) {
        let bytes = bytes_of(&buffer);
        self.used_bytes -= bytes;
        self.needed_by_kind[account.1 as usize] -= needed_bytes;
        if let Some(held) = self.accounts.get_mut(account) {
            *held -= bytes;
            if *held == 0 {
                self.accounts.remove(account);
            }
        }
        // The card may still write to a busy one, which is freed when that work ends.
        if is_pooled && !buffer.is_busy() {
            self.pool.put(buffer);
        }
    }

    pub fn forget_idle(&mut self) {
        self.pool.shrink_to(0);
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
        self.run_limits.iter().map(|&(bytes, _)| bytes).chain(self.limit_bytes).min()
    }

    /// `change` is addition for a plan that starts, and subtraction for one that ends.
    pub fn expect(&mut self, plan: Footprint, change: fn(usize, usize) -> usize) {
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
        let (bytes, (layer, kind)) = (self.accounts.get(account).copied(), account.clone());
        let holder = Holder { layer, kind, bytes: bytes.unwrap_or(0) };
        note_memory(device, &holder, growth, self.pool.bytes());
    }

    pub fn usage(&self) -> MemoryUsage {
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
            peak_bytes: self.peak.pooled_bytes,
            limit_bytes: self.stated_limit(),
            holders,
        }
    }

    /// Refuses `bytes` more if they exceed the limit. Otherwise returns the bytes that may stay idle.
    fn admit(&self, device: Device, account: &Account, bytes: usize) -> Result<usize> {
        self.idle_room_after(bytes).ok_or_else(|| self.refusal(device, account, bytes, true))
    }

    /// What may stay idle once so many more bytes are in use; `None` if they would pass the limit.
    fn idle_room_after(&self, bytes: usize) -> Option<usize> {
        let used = self.used_bytes.saturating_add(bytes);
        let room = self.lowest_limit().map_or(Some(usize::MAX), |limit| limit.checked_sub(used))?;
        Some(match self.expected.pooled_bytes {
            0 => room,
            expected => room.min(expected.saturating_sub(used)),
        })
    }

    /// Enough for any step's loops, and a bound where their sizes keep changing.
    fn most_idle_on_card(&self) -> usize {
        let passing = MemoryKind::ALL.into_iter().filter(|kind| !kind.is_lasting());
        2 * passing.map(|kind| self.peak.bytes_by_kind[kind as usize]).sum::<usize>()
    }

    /// How much too large a reused buffer may be, without taking room that a plan counts on.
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

    fn note_peak(&mut self) {
        let now = self.present();
        self.peak.raise(&now);
        self.recent_peak.raise(&now);
    }

    pub fn present(&self) -> Footprint {
        Footprint {
            needed_bytes: self.needed_bytes(),
            pooled_bytes: self.used_bytes + self.pool.bytes(),
            bytes_by_kind: self.needed_by_kind,
        }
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
