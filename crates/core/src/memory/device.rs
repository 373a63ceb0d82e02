//! Opening a device, and asking about its memory.

use std::sync::OnceLock;

use parking_lot::Mutex;
use tealight_kernels::{Backend, Location};

use super::ledger::Ledger;
use crate::context::dry_run;
use crate::context::span::note_card_use;
use crate::{Device, Error, MemoryLimit, MemoryUsage, Observation, Observer, Result};

#[derive(Default)]
struct Resources {
    backend: OnceLock<Backend>,
    meta_backend: OnceLock<Backend>,
    ledger: Mutex<Ledger>,
}

impl Device {
    /// What tealight holds on this device, for the whole process.
    pub fn memory(self) -> MemoryUsage {
        self.ledger().lock().usage()
    }

    /// Limits all that tealight allocates here, in the whole process; `None` lifts the limit.
    /// Exceeding the limit is an [`OutOfMemory`](crate::OutOfMemory) error. The limit does not cover
    /// the driver's [own memory](Self::context_bytes).
    pub fn limit_memory(self, limit: Option<MemoryLimit>) -> Result<()> {
        let bytes = limit.map(|limit| limit.bytes_on(self)).transpose()?;
        self.change_limits(|ledger| ledger.limit_bytes = bytes)
    }

    pub(super) fn change_limits(self, change: impl FnOnce(&mut Ledger)) -> Result<()> {
        let mut ledger = self.ledger().lock();
        change(&mut ledger);
        ledger.trim();
        let Some(backend) = self.opened_backend() else { return Ok(()) };
        Ok(backend.limit_cache(ledger.stated_limit())?)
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
        self.ledger().lock().pool.shrink_to(0);
        Ok(self.opened_backend().map_or(Ok(()), |backend| backend.release())?)
    }

    /// The same device for candle, sharing tealight's queue of work. Opens a GPU.
    pub fn to_candle(self) -> Result<candle_core::Device> {
        Ok(self.real_backend()?.candle_device())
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
        if !self.is_cpu() {
            note_card_use(backend);
        }
        backend
    }

    fn open(self) -> Result<&'static Backend> {
        let Resources { backend: opened, ledger, .. } = self.resources().get();
        // The ledger's lock keeps two threads from opening one card twice.
        let ledger = ledger.lock();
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
        backend.limit_cache(ledger.stated_limit())?;
        Ok(opened.get_or_init(|| backend))
    }
}

/// The most that tealight could hold on a GPU now, including what it holds already. Opens the card.
pub fn obtainable_bytes(device: Device) -> Result<Option<usize>> {
    Ok(device.real_backend()?.obtainable_bytes()?)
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
