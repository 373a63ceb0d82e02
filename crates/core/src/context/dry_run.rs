//! Running a step without memory or arithmetic, to learn what it would take.
//!
//! On a rehearsing thread every device is a meta device with a ledger of its own, and every parameter
//! shows an empty understudy of its state. The ops are the real ones, so the bytes are exact, and
//! weights, gradients and the real ledgers stay untouched.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use tealight_kernels::{Work, take_meta_work};

use crate::{
    Device, LayerName, Parameter, Result, Tensor,
    memory::{Footprint, Ledger},
};

thread_local! {
    /// Zero outside a rehearsal.
    static NUMBER: Cell<u64> = const { Cell::new(0) };
    static STAGE: RefCell<DryRunState> = RefCell::default();
}

#[derive(Default)]
struct DryRunState {
    ledgers: BTreeMap<Device, Arc<Mutex<Ledger>>>,
    effort: Cost,
    notes: Notes,
    depth: usize,
}

/// What a stretch of a rehearsal would have had the machine do.
#[derive(Clone, Debug, Default)]
pub struct Cost {
    /// On each device.
    pub work: BTreeMap<Device, Work>,
    /// Read from and written to the spill file.
    pub disk_bytes: usize,
}

/// What a rehearsal has seen of the model.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    /// Each call of a block in a forward pass, inner ones before the one that holds them.
    pub calls: Vec<BlockCall>,
    /// A layer that has given a gradient to a parameter that no optimizer holds.
    pub untrained_layer: Option<LayerName>,
    /// What is in the spill file now.
    spilled_bytes: usize,
    /// The most that was.
    pub peak_spilled_bytes: usize,
}

/// One call of a block.
#[derive(Clone, Debug)]
pub struct BlockCall {
    /// The block.
    pub block: LayerName,
    /// How many blocks it ran inside.
    pub depth: usize,
    /// What it left on the tape, beside its outputs.
    pub kept_bytes: usize,
    /// The arithmetic of its products.
    pub flop: f64,
}

/// Makes this thread rehearse until it is dropped.
pub struct DryRun(PhantomData<*const ()>);

impl DryRun {
    /// Starts with empty devices.
    pub fn begin() -> Self {
        static BEGUN: AtomicU64 = AtomicU64::new(0);
        NUMBER.set(BEGUN.fetch_add(1, Ordering::Relaxed) + 1);
        Self(PhantomData)
    }

    /// The effort since the last call.
    pub fn take_cost(&self) -> Cost {
        STAGE.with_borrow_mut(|stage| {
            stage.collect_work();
            std::mem::take(&mut stage.effort)
        })
    }

    /// The most that each device has held.
    pub fn footprints(&self) -> BTreeMap<Device, Footprint> {
        let footprint =
            |(device, ledger): (&Device, &Arc<Mutex<Ledger>>)| (*device, ledger.lock().footprint());
        STAGE.with_borrow(|stage| stage.ledgers.iter().map(footprint).collect())
    }

    /// All that has been noted.
    pub fn notes(&self) -> Notes {
        STAGE.with_borrow(|stage| stage.notes.clone())
    }

    /// Leaves what `work` allocates out of the footprints, because another replica counts it.
    pub(crate) fn off_the_books<T>(work: impl FnOnce() -> T) -> T {
        let counted = STAGE.take();
        let result = work();
        STAGE.set(counted);
        result
    }

    /// Leaves the arithmetic of `work` out of the effort, because only one step will do it. Weights
    /// that it fetches stay for that step, so their transfers count.
    pub(crate) fn without_arithmetic<T>(work: impl FnOnce() -> T) -> T {
        if !is_running() {
            return work();
        }
        let (before, calls) = STAGE.with_borrow_mut(|stage| {
            stage.collect_work();
            (stage.effort.work.clone(), stage.notes.calls.len())
        });
        let result = work();
        STAGE.with_borrow_mut(|stage| {
            stage.collect_work();
            stage.notes.calls.truncate(calls);
            for (device, work) in &mut stage.effort.work {
                *work = Work {
                    bus_bytes: work.bus_bytes,
                    ..before.get(device).cloned().unwrap_or_default()
                };
            }
        });
        result
    }

    /// Runs a block, and in a rehearsal notes what recomputing it would save and cost.
    pub fn observe(call: impl FnOnce() -> Result<Vec<Tensor>>) -> Result<Vec<Tensor>> {
        if !is_running() {
            return call();
        }
        let (bytes, flop, depth) = STAGE.with_borrow_mut(|stage| {
            stage.depth += 1;
            (stage.activation_bytes(), stage.flop(), stage.depth - 1)
        });
        let outputs = call()?;
        let output_bytes: usize = outputs.iter().map(Tensor::stored_bytes).sum();
        STAGE.with_borrow_mut(|stage| {
            let kept_bytes = stage.activation_bytes().saturating_sub(bytes + output_bytes);
            let call = BlockCall {
                block: LayerName::current(),
                depth,
                kept_bytes,
                flop: stage.flop() - flop,
            };
            stage.notes.calls.push(call);
            stage.depth = depth;
        });
        Ok(outputs)
    }
}

impl Drop for DryRun {
    fn drop(&mut self) {
        NUMBER.set(0);
        STAGE.take();
        take_meta_work();
    }
}

impl DryRunState {
    fn collect_work(&mut self) {
        for (location, more) in take_meta_work() {
            let Some(&device) = self.ledgers.keys().find(|device| device.location() == location)
            else {
                continue;
            };
            let work = self.effort.work.entry(device).or_default();
            work.flop += more.flop;
            work.half_flop += more.half_flop;
            work.bytes += more.bytes;
            work.bus_bytes += more.bus_bytes;
            work.calls += more.calls;
        }
    }

    fn flop(&mut self) -> f64 {
        self.collect_work();
        self.effort.work.values().map(|work| work.flop + work.half_flop).sum()
    }

    fn activation_bytes(&self) -> usize {
        self.ledgers.values().map(|ledger| ledger.lock().activation_bytes()).sum()
    }
}

/// Tells this thread's rehearsal from every other; zero if there is none.
pub(crate) fn number() -> u64 {
    NUMBER.get()
}

pub(crate) fn is_running() -> bool {
    number() != 0
}

pub(crate) fn ledger_of(device: Device) -> Option<Arc<Mutex<Ledger>>> {
    is_running()
        .then(|| STAGE.with_borrow_mut(|stage| stage.ledgers.entry(device).or_default().clone()))
}

pub(crate) fn note_differentiated(parameter: &Parameter) {
    if is_running() && !parameter.has_optimizer() {
        STAGE.with_borrow_mut(|stage| stage.notes.untrained_layer = Some(LayerName::current()));
    }
}

pub(crate) fn note_disk_traffic(bytes: usize) {
    STAGE.with_borrow_mut(|stage| stage.effort.disk_bytes += bytes);
}

/// `rehearsal` is the one in which the bytes were first spilled.
pub(crate) fn note_spilled(rehearsal: u64, change: isize) {
    if rehearsal == number() {
        STAGE.with_borrow_mut(|DryRunState { notes, .. }| {
            notes.spilled_bytes = notes.spilled_bytes.saturating_add_signed(change);
            notes.peak_spilled_bytes = notes.peak_spilled_bytes.max(notes.spilled_bytes);
        });
    }
}
