//! How much memory a run may take on each device.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tealight_core::internal::{CardBudget, obtainable_bytes};
use tealight_core::{Device, MemoryLimit, Result, threads};
use tealight_data::counted_process_bytes;
use tealight_sys::{Bytes, platform};

use crate::TrainError;

pub(super) const MIB: usize = 1 << 20;
/// Two runs of one command should see the same overhead, and so make the same plan.
pub(super) const OVERHEAD_STEP: usize = 2 * MIB;

/// More than a process's size varies between runs, and less than the slack in [`host_margin`].
const JITTER: usize = 3 * MIB / 4;

/// What each parameter adds outside the ledger: the handles of its state, its ops on the tape, gaps
/// in the heap, and its entries in a checkpoint's header.
const BYTES_PER_TENSOR: usize = 6 << 10;

/// The memory that one device offers to a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub device: Device,
    pub total_bytes: usize,
    /// Whether the total is the user's, and not what is free now.
    pub is_stated: bool,
    /// What counts against the total and is no part of the plan.
    pub overhead_bytes: usize,
    /// The overhead of a process that is smaller by [`JITTER`], as an earlier run may have been.
    pub least_overhead_bytes: usize,
    /// What other models of this process hold on the device's ledger.
    pub other_bytes: usize,
    /// A limit on the room, set after plans have run out of memory.
    pub ceiling_bytes: usize,
    /// The process's peak before the run, if that was over the stated budget, and otherwise 0.
    /// A total below it has no room.
    pub earlier_peak_bytes: usize,
    sharing: Sharing,
}

/// How the workers of one process divide the host.
#[derive(Clone, Copy, Debug)]
struct Sharing {
    /// Each gets an equal part.
    pub workers: usize,
    /// What exists once, and is set aside first.
    pub common_bytes: usize,
    /// The common bytes if this worker's dry runs count them, and otherwise 0.
    pub own_common_bytes: usize,
}

impl Budget {
    pub fn room(&self) -> usize {
        if self.total_bytes < self.earlier_peak_bytes {
            return 0;
        }
        let (all, sharing) =
            (self.usable_bytes().saturating_sub(self.overhead_bytes), self.sharing);
        let part = all.saturating_sub(sharing.common_bytes) / sharing.workers;
        (part + sharing.own_common_bytes).min(all).min(self.ceiling_bytes)
    }

    /// The total that gives so much room.
    pub fn total_for(&self, room: usize) -> usize {
        let part = room.saturating_sub(self.sharing.own_common_bytes);
        let total = self.overhead_bytes + self.sharing.common_bytes + part * self.sharing.workers;
        match self.device.card() {
            Some(card) if self.is_stated => CardBudget::limit_for(card, total),
            Some(_) => total + self.workspace_bytes(),
            None => total.max(self.earlier_peak_bytes),
        }
    }

    /// What cuBLAS gets on a card.
    pub fn workspace_bytes(&self) -> usize {
        self.on_card().map_or(0, |budget| budget.workspace_bytes)
    }

    /// The total without what a card's ledger sets aside.
    fn usable_bytes(&self) -> usize {
        match self.on_card().filter(|_| self.is_stated) {
            Some(budget) => budget.tensor_bytes,
            None => self.total_bytes.saturating_sub(self.workspace_bytes()),
        }
    }

    fn on_card(&self) -> Option<CardBudget> {
        Some(CardBudget::of(self.device.card()?, self.is_stated.then_some(self.total_bytes)))
    }

    /// An explanation, if the process exceeded the budget before the run.
    pub fn exceeded(&self) -> Option<String> {
        (self.total_bytes < self.earlier_peak_bytes).then(|| {
            format!(
                "A budget holds from the process's start, and it had taken {} before the run. \
                 If that was for a vocabulary, a smaller one takes less.",
                Bytes(self.earlier_peak_bytes)
            )
        })
    }

    /// Refuses such a budget in a run without a plan.
    pub fn expect_not_exceeded(&self) -> Result<()> {
        let Some(cause) = self.exceeded() else { return Ok(()) };
        let (total, device) = (Bytes(self.total_bytes), self.device);
        let explanation =
            format!("a budget of {total} on {device} is too small. {cause} Raise --memory");
        Err(TrainError::DoesNotFit { memory_bytes: None, gpu_memory_bytes: None, explanation }
            .into())
    }

    pub fn with_least_overhead(&self) -> Self {
        Self { overhead_bytes: self.least_overhead_bytes, ..*self }
    }

    /// The same room as a limit for the device's ledger.
    pub fn ledger_bytes(&self) -> usize {
        self.total_bytes.saturating_sub(self.overhead_bytes) + self.other_bytes
    }
}

/// The user's budgets, and what a run has learnt about the machine.
#[derive(Default)]
pub(crate) struct Budgets {
    pub memory: Option<String>,
    pub gpu_memory: Option<String>,
    pub ceilings: BTreeMap<Device, usize>,
    /// Whether a device caused the ceilings and not a limit, so that the memory may come back.
    pub ceilings_expire: bool,
    /// The workers in this process, and the processes on this machine.
    pub threads: usize,
    pub processes: usize,
    /// What the caller holds on the host beside the run.
    pub set_aside_bytes: usize,
    /// The process without the model, measured once: later it also holds what the margin covers.
    process: Option<Process>,
}

/// The size of the process without the model.
#[derive(Clone, Copy)]
struct Process {
    measured_bytes: usize,
    /// The larger of that and the data readers' own count, which is the same in every run.
    planned_bytes: usize,
    /// The peak resident memory so far, the model included.
    peak_bytes: usize,
}

impl Process {
    fn now(ledger_bytes: usize) -> Self {
        /// The code that trains is paged in later, and only once.
        const CODE_BYTES: usize = 4 * MIB;
        static BEFORE_ANY_RUN: OnceLock<usize> = OnceLock::new();
        platform().release_freed_memory();
        let bare = Host::now().resident_bytes.saturating_sub(ledger_bytes);
        let measured_bytes = bare.max(BEFORE_ANY_RUN.get_or_init(|| bare) + CODE_BYTES);
        Self {
            measured_bytes,
            planned_bytes: measured_bytes.max(counted_process_bytes() + CODE_BYTES),
            peak_bytes: platform().peak_resident_bytes().unwrap_or(0),
        }
    }
}

impl Budgets {
    pub fn stated_on(&self, device: Device) -> Result<Option<usize>> {
        let text = if device.is_cpu() { &self.memory } else { &self.gpu_memory };
        text.as_deref().map(|text| text.parse::<MemoryLimit>()?.bytes_on(device)).transpose()
    }

    /// The budgets now, the host's last. `own_bytes` is what the run holds on a device already, and
    /// `batch_bytes` the size of its largest batch. `common_bytes` exist once for all threads.
    /// `tensors` counts the model's parameters.
    pub fn measure(
        &mut self,
        devices: &[Device],
        own_bytes: impl Fn(Device) -> usize,
        tensors: usize,
        batch_bytes: usize,
        common_bytes: usize,
        is_first_worker: bool,
    ) -> Result<Vec<Budget>> {
        let workers = self.threads.max(1);
        let unshared = Sharing { workers: 1, common_bytes: 0, own_common_bytes: 0 };
        let own_common_bytes = if is_first_worker { common_bytes } else { 0 };
        let shared = Sharing { workers, common_bytes, own_common_bytes };
        let cards = Vec::from_iter(devices.iter().copied().filter(|device| !device.is_cpu()));
        let mut budgets = Vec::new();
        for device in cards.iter().copied().chain([Device::cpu()]) {
            let (usage, own_bytes) = (device.memory(), own_bytes(device));
            let other_bytes = usage.used_bytes.saturating_sub(own_bytes);
            let free_bytes = self.free_bytes(device)?;
            let mut earlier_peak_bytes = 0;
            let [overhead_bytes, least_overhead_bytes] = if device.is_cpu() {
                let process =
                    *self.process.get_or_insert_with(|| Process::now(own_bytes + usage.idle_bytes));
                if self.stated_on(device)?.is_some_and(|stated| stated < process.peak_bytes) {
                    earlier_peak_bytes = process.peak_bytes;
                }
                let margin =
                    host_margin(workers * cards.len(), workers * tensors, workers * batch_bytes)
                        + self.set_aside_bytes;
                let [planned, measured] = [process.planned_bytes, process.measured_bytes]
                    .map(|bare| bare.max(other_bytes) + margin);
                [planned, measured - JITTER].map(|bytes| bytes.next_multiple_of(OVERHEAD_STEP))
            } else {
                [other_bytes; 2]
            };
            let on_ledger =
                usage.limit_bytes.map(|limit| limit.saturating_add(overhead_bytes - other_bytes));
            let stated = self.stated_on(device)?.into_iter().chain(on_ledger).min();
            budgets.push(Budget {
                device,
                total_bytes: stated.unwrap_or(usize::MAX).min(free_bytes),
                is_stated: stated.is_some_and(|stated| stated <= free_bytes),
                overhead_bytes,
                least_overhead_bytes,
                other_bytes,
                ceiling_bytes: self.ceilings.get(&device).copied().unwrap_or(usize::MAX),
                earlier_peak_bytes,
                sharing: if device.is_cpu() && workers > 1 { shared } else { unshared },
            });
        }
        Ok(budgets)
    }

    /// The most that could be held on a device now, with what is held already.
    pub fn free_bytes(&self, device: Device) -> Result<usize> {
        // The driver and cuBLAS allocate for themselves, and the pool grows in steps.
        let on_card = obtainable_bytes(device)?.map(|bytes| bytes - (bytes / 16).min(256 * MIB));
        Ok(on_card.unwrap_or_else(|| {
            let Host { resident_bytes, obtainable_bytes } = Host::now();
            resident_bytes + obtainable_bytes.saturating_sub(resident_bytes) / self.processes.max(1)
        }))
    }
}

/// What a run takes outside the ledger: the tape's small allocations, each thread's packing space,
/// each card's pinned buffers, each tensor's share, and batches in the queue.
fn host_margin(cards: usize, tensors: usize, batch_bytes: usize) -> usize {
    2 * MIB
        + threads() * 3 * MIB / 2
        + cards * 128 * MIB
        + tensors * BYTES_PER_TENSOR
        + 8 * batch_bytes
}

struct Host {
    resident_bytes: usize,
    /// The most that the process could hold without swapping or passing its container's limit.
    obtainable_bytes: usize,
}

impl Host {
    fn now() -> Self {
        let Ok(mut system) = System::new() else { return Self::new(0, None) };
        let id = sysinfo::get_current_pid().ok();
        system.refresh_memory();
        let memory_only = ProcessRefreshKind::nothing().without_tasks().with_memory();
        let own = ProcessesToUpdate::Some(id.as_slice());
        system.refresh_processes_specifics(own, false, memory_only);
        let process = id.and_then(|id| system.process(id));
        let resident = process.map_or(0, sysinfo::Process::memory);
        // The group's own figure for free memory counts the file cache as used.
        let group =
            process.and_then(sysinfo::Process::cgroup_limits).or_else(|| system.cgroup_limits());
        let in_group = group.map(|group| group.total_memory.saturating_sub(group.rss));
        let on_machine = (system.total_memory() > 0).then(|| system.available_memory());
        Self::new(resident, on_machine.into_iter().chain(in_group).min())
    }

    fn new(resident: u64, free: Option<u64>) -> Self {
        // A twentieth is left for the file cache and for everyone else.
        let obtainable = free.map_or(u64::MAX >> 8, |free| resident + free - free / 20);
        let bytes = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX >> 1);
        Self { resident_bytes: bytes(resident), obtainable_bytes: bytes(obtainable) }
    }
}
