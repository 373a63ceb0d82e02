//! Opening a device, and asking about its memory.

use std::sync::OnceLock;

use parking_lot::Mutex;
use tealight_kernels::{Backend, Diagnostics, Location};

use super::card::{CardBudget, CardLedger};
use super::ledger::Ledger;
use crate::context::dry_run;
use crate::context::scope::Scope;
use crate::context::span::note_card_use;
use crate::{Device, Error, MemoryLimit, MemoryUsage, Observation, Observer, Precision, Result};

#[derive(Default)]
struct Resources {
    backend: OnceLock<Backend>,
    tf32_backend: OnceLock<Backend>,
    meta_backend: OnceLock<Backend>,
    ledger: Mutex<Ledger>,
}

impl Device {
    /// What tealight holds on this device, for the whole process.
    pub fn memory(self) -> MemoryUsage {
        self.ledger().lock().usage()
    }

    /// Limits all that tealight allocates here, in the whole process; `None` lifts the limit.
    /// Exceeding the limit is an [`OutOfMemory`](crate::OutOfMemory) error. On a GPU the limit is
    /// rounded down to the driver's steps of 32 MiB, and covers cuBLAS's workspace, but not the
    /// driver's [own memory](Self::context_bytes).
    pub fn limit_memory(self, limit: Option<MemoryLimit>) -> Result<()> {
        let bytes = limit.map(|limit| limit.bytes_on(self)).transpose()?;
        self.change_limits(|ledger| ledger.limit_bytes = bytes)
    }

    pub(super) fn change_limits(self, change: impl FnOnce(&mut Ledger)) -> Result<()> {
        let mut ledger = self.ledger().lock();
        change(&mut ledger);
        let applied = self.opened_backend().map(|backend| self.limit_card(&mut ledger, backend));
        ledger.trim();
        applied.unwrap_or(Ok(()))
    }

    /// Divides a card's memory according to the ledger's limit.
    fn limit_card(self, ledger: &mut Ledger, backend: &Backend) -> Result<()> {
        let Some(card) = self.card() else { return Ok(()) };
        let budget = CardBudget::of(card, ledger.stated_limit());
        ledger.card.get_or_insert(CardLedger::new(budget)).budget = budget;
        Ok(backend.limit_cache(Some(budget.pool_bytes))?)
    }

    /// Resets [`MemoryUsage::peak_bytes`] to the bytes held now.
    pub fn reset_peak(self) {
        self.ledger().lock().reset_peak();
    }

    /// The bytes of this process's CUDA context on a GPU, if the driver reports them.
    pub fn context_bytes(self) -> Option<usize> {
        self.opened_backend()?.context_bytes()
    }

    /// Gives all memory that is not in use back to the driver or the operating system. Dropping a
    /// model does the same. Training can go on afterwards.
    pub fn release(self) -> Result<()> {
        let mut ledger = self.ledger().lock();
        ledger.pool.shrink_to(0);
        let (Some(backend), is_empty) = (self.opened_backend(), ledger.used_bytes == 0) else {
            return Ok(());
        };
        if let Some(card) = ledger.card.as_mut().filter(|_| is_empty) {
            card.set_workspace(backend, 0)?;
        }
        drop(ledger);
        Ok(backend.release()?)
    }

    /// [`release`](Self::release) after so many bytes of a model were dropped, if that may be worth it.
    pub(super) fn release_after_drop(self, bytes: usize) -> Result<()> {
        let mut ledger = self.ledger().lock();
        let (is_empty, bytes) = (ledger.used_bytes == 0, bytes + ledger.pool.bytes());
        ledger.pool.shrink_to(0);
        let is_due = ledger.card.as_mut().is_none_or(|card| card.is_release_due(bytes));
        drop(ledger);
        if is_due || is_empty { self.release() } else { Ok(()) }
    }

    /// The same device for candle, sharing tealight's queue of work. Opens a GPU.
    pub fn to_candle(self) -> Result<candle_core::Device> {
        let backend = self.real_backend()?;
        backend.check_candle_kernels()?;
        Ok(backend.candle_device())
    }

    pub(super) fn ledger(self) -> &'static Mutex<Ledger> {
        &self.resources().get::<Resources>().ledger
    }

    fn opened_backend(self) -> Option<&'static Backend> {
        self.resources().get::<Resources>().backend.get()
    }

    /// The backend for the running code: the meta device in a dry run. Otherwise it opens a GPU.
    pub(crate) fn backend(self) -> Result<&'static Backend> {
        if dry_run::is_running() { Ok(self.meta_backend()) } else { self.real_backend() }
    }

    /// Like [`backend`](Self::backend), but cannot fail: a device that has a buffer is open.
    pub(super) fn backend_of_buffer(self) -> &'static Backend {
        let real = self.opened_backend().filter(|_| !dry_run::is_running());
        real.map_or_else(|| self.meta_backend(), |backend| self.in_use(backend))
    }

    pub(crate) fn real_backend(self) -> Result<&'static Backend> {
        self.opened_backend().map_or_else(|| self.open(), Ok).map(|backend| self.in_use(backend))
    }

    fn meta_backend(self) -> &'static Backend {
        let Resources { meta_backend, .. } = self.resources().get();
        meta_backend.get_or_init(|| Backend::meta(self.location()))
    }

    fn in_use(self, backend: &'static Backend) -> &'static Backend {
        if self.is_cpu() {
            return backend;
        }
        note_card_use(backend);
        let Resources { tf32_backend, .. } = self.resources().get();
        match Scope::read(|scope| scope.precision) {
            Precision::Tf32 => tf32_backend.get_or_init(|| backend.allowing_tf32()),
            _ => backend,
        }
    }

    fn open(self) -> Result<&'static Backend> {
        let Resources { backend: opened, ledger, .. } = self.resources().get();
        // The ledger's lock keeps two threads from opening one card twice.
        let mut ledger = ledger.lock();
        if let Some(backend) = opened.get() {
            return Ok(backend);
        }
        let backend = match self.location() {
            Location::Cpu => Backend::cpu(),
            Location::Cuda(ordinal) => Backend::cuda(ordinal).map_err(|error| Error::NoDevice {
                name: self.to_string(),
                reason: error.to_string(),
            })?,
        };
        self.limit_card(&mut ledger, &backend)?;
        Ok(opened.get_or_init(|| backend))
    }
}

/// The most that tealight could hold on a GPU now, including what it holds already. Opens the card.
pub fn obtainable_bytes(device: Device) -> Result<Option<usize>> {
    Ok(device.real_backend()?.obtainable_bytes()?)
}

/// What a bug report needs to know of a GPU, which this opens.
pub fn diagnostics(device: Device) -> Result<Diagnostics> {
    Ok(device.real_backend()?.diagnostics())
}

impl<T: Observer> Observation<T> {
    /// Tells the observer what every device holds now.
    #[must_use]
    pub fn with_current_memory(self) -> Self {
        for device in Device::known() {
            let ledger = device.ledger().lock();
            self.notify(|observer| observer.memory_at_start(device, &ledger.usage()));
        }
        self
    }
}
