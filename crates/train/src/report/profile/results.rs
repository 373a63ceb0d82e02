//! A profiler's results.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fmt, io};

use super::trace::Trace;
use tealight_core::{Device, Holder, LayerName, MemoryKind, Phase};

/// What a [`Profiler`](crate::Profiler) has recorded. It displays as tables.
pub struct Profile {
    pub(super) ops: Vec<OpCost>,
    pub(super) steps: usize,
    pub(super) omits_first_step: bool,
    pub(super) elapsed: Duration,
    pub(super) holders: BTreeMap<Device, Vec<Holder>>,
    pub(super) memory: Vec<MemorySample>,
    pub(super) trace: Trace,
    pub(super) waits_for_cards: bool,
}

impl Profile {
    /// Each op of each layer in each phase, the slowest first. The first step is left out as a
    /// warm-up, unless it was the only one.
    pub fn ops(&self) -> &[OpCost] {
        &self.ops
    }

    /// How many updates [`ops`](Self::ops) covers, on all threads together.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// The most that each layer has held on a device for each purpose, largest first.
    pub fn holders(&self, device: Device) -> &[Holder] {
        self.holders.get(&device).map_or(&[], Vec::as_slice)
    }

    /// Memory over the whole run, by device and then by time. A device has at most 2,048 samples,
    /// each the highest of its interval, so its peak is among them.
    pub fn memory(&self) -> &[MemorySample] {
        &self.memory
    }

    /// Writes Chrome trace JSON, which Perfetto opens. It has the first 65,536 ops and changes of
    /// memory, and from there on the samples of [`memory`](Self::memory).
    pub fn write_trace(&self, out: impl io::Write) -> io::Result<()> {
        self.trace.write(out, &self.memory, self.waits_for_cards)
    }
}

/// All calls of one op by one layer in one phase.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpCost {
    /// The innermost layer that was running.
    pub layer: LayerName,
    /// The op's name, such as `linear`.
    pub op: &'static str,
    /// The part of the step.
    pub phase: Phase,
    /// How often it ran.
    pub calls: usize,
    /// The time of all calls together, without the ops that ran inside them.
    pub time: Duration,
    /// The largest growth of memory during one call, on all devices together.
    pub peak_bytes: usize,
    /// The most that one call left allocated: its result, and what the backward pass needs.
    pub kept_bytes: usize,
}

/// One device's memory at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemorySample {
    pub(super) device: Device,
    pub(super) time: Duration,
    pub(super) bytes_by_kind: [usize; MemoryKind::ALL.len()],
    pub(super) idle_bytes: usize,
}

impl MemorySample {
    pub(super) fn empty(device: Device) -> Self {
        Self { device, time: Duration::ZERO, bytes_by_kind: Default::default(), idle_bytes: 0 }
    }

    /// The device.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The time since the profiler started.
    pub fn time(&self) -> Duration {
        self.time
    }

    /// The bytes in use for one purpose.
    pub fn bytes_of(&self, kind: MemoryKind) -> usize {
        self.bytes_by_kind[kind as usize]
    }

    /// The bytes in use for all purposes.
    pub fn used_bytes(&self) -> usize {
        self.bytes_by_kind.iter().sum()
    }

    /// Host bytes that were kept for reuse, beside those in use.
    pub fn idle_bytes(&self) -> usize {
        self.idle_bytes
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Profile").field("ops", &self.ops).finish_non_exhaustive()
    }
}
