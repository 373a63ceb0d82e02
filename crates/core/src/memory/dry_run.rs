//! The ledgers of a dry run.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Footprint;
use super::ledger::Ledger;
use crate::context::threads::Branch;
use crate::context::{AnyCell, dry_run};
use crate::{Device, DryRun, MemoryKind};

impl DryRun {
    /// Each device's peak memory.
    pub fn footprints(&self) -> BTreeMap<Device, Footprint> {
        let ledgers = dry_run::ledgers().into_iter();
        ledgers.map(|(device, cell)| (device, cell.get::<Mutex<Ledger>>().lock().peak)).collect()
    }
}

/// The activations on all devices of this thread's dry run.
pub(crate) fn dry_run_activation_bytes() -> usize {
    let now = |cell: &Arc<AnyCell>| cell.get::<Mutex<Ledger>>().lock().current().bytes_by_kind;
    dry_run::ledgers().values().map(|cell| now(cell)[MemoryKind::Activations as usize]).sum()
}

/// The ledger that counts a buffer of a dry run, and the branch that allocated the buffer.
pub(super) struct DryRunEntry {
    ledger: Arc<AnyCell>,
    allocated_by: Option<Branch>,
}

/// Memory that the branches of a fork have freed, and that counts until the fork ends. The peak is
/// then the sum of the branches' own peaks, which holds however the real threads overlap, and does
/// not depend on the timing of the dry run.
#[derive(Default)]
pub(super) struct Overlap {
    fork: u64,
    /// The freed bytes, by the branch that may reuse them.
    freed: BTreeMap<(Option<Branch>, MemoryKind), usize>,
}

impl DryRunEntry {
    /// `None` outside a dry run.
    pub fn new(device: Device) -> Option<Self> {
        dry_run::ledger_of(device).map(|ledger| Self { ledger, allocated_by: Branch::current() })
    }

    pub fn ledger(&self) -> &Mutex<Ledger> {
        self.ledger.get()
    }

    /// Call this after the buffer has changed the needed bytes of `ledger` by `growth`.
    pub fn note_change(&self, ledger: &mut Ledger, kind: MemoryKind, growth: isize) {
        if kind == MemoryKind::Activations {
            dry_run::note_activations(growth);
        }
        let Some(branch) = Branch::current() else { return };
        let (mut bound, Overlap { fork, freed }) = (ledger.current(), &mut ledger.overlap);
        if std::mem::replace(fork, branch.fork) != branch.fork {
            freed.clear();
        }
        // Which branch drops a shared buffer last depends on timing, so none may reuse it.
        let own = freed.entry((self.allocated_by.filter(|by| *by == branch), kind)).or_default();
        *own = own.saturating_add_signed(-growth);
        for (&(_, kind), bytes) in &*freed {
            bound.bytes_by_kind[kind as usize] += bytes;
            bound.needed_bytes += bytes;
            bound.pooled_bytes += bytes;
        }
        ledger.peak.raise(&bound);
    }
}
