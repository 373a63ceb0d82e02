//! Running a step without memory or arithmetic, to measure its memory and cost.
//!
//! In a dry run every device is a meta device with a ledger of its own, and every parameter has a
//! separate, empty state. The ops are the real ones, so the bytes are exact, and the weights, the
//! gradients and the real ledgers stay untouched.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tealight_kernels::{Work, take_meta_work};

use super::{AnyCell, Restore, new_id, replace, with};
use crate::{Device, LayerName};

/// A dry run as one thread sees it.
#[derive(Clone)]
pub(super) struct DryRunState {
    number: u64,
    shared: Arc<Mutex<Shared>>,
    counts_arithmetic: bool,
    /// How many times a real step does the running work.
    repeats: usize,
    /// How many blocks the running code is inside.
    block_depth: usize,
    /// This thread's share of the activation bytes and the arithmetic.
    own: (isize, f64),
    /// If it is [`Skipping`], the dry run or the real work that it interrupts.
    interrupted: Option<Option<Box<DryRunState>>>,
}

#[derive(Default)]
struct Shared {
    ledgers: BTreeMap<Device, Arc<AnyCell>>,
    cost: Cost,
    report: DryRunReport,
    /// How often the host has been given zeros in place of computed values.
    reads: usize,
}

/// The work that a part of a dry run would have done on real devices.
#[derive(Clone, Debug, Default)]
pub struct Cost {
    /// The kernels' work on each device.
    pub work: BTreeMap<Device, Work>,
    /// The bytes read from and written to the spill file, and those read from weight files.
    pub disk_bytes: usize,
    /// The float32 arithmetic of heads on a card that could have been 16-bit.
    pub mixable_flop: f64,
}

/// What a dry run has seen of the model.
#[derive(Clone, Debug, Default)]
pub struct DryRunReport {
    /// The calls of blocks in forward passes, added up so that many micro-batches take no more memory.
    pub calls: Vec<BlockCall>,
    /// A layer that has given a gradient to a parameter that no optimizer holds.
    pub untrained_layer: Option<LayerName>,
    spilled_bytes: usize,
    /// The peak size of the spill file.
    pub peak_spilled_bytes: usize,
}

/// All calls of one block at one depth.
#[derive(Clone, Debug)]
pub struct BlockCall {
    /// The block's name.
    pub block: LayerName,
    /// The number of enclosing blocks.
    pub depth: usize,
    /// The bytes that it saved for the backward pass, without its outputs.
    pub kept_bytes: usize,
    /// The floating-point operations of its matrix products.
    pub flop: f64,
}

/// Makes this thread's work a dry run until it is dropped.
pub struct DryRun {
    _outer: Restore<Option<DryRunState>>,
}

impl DryRunState {
    fn new() -> Self {
        let (number, (shared, block_depth, own, interrupted)) = (new_id(), Default::default());
        Self { number, shared, counts_arithmetic: true, repeats: 1, block_depth, own, interrupted }
    }
}

impl DryRun {
    /// Starts with empty devices.
    pub fn begin() -> Self {
        collect_work();
        Self { _outer: replace(|state| &mut state.dry_run, Some(DryRunState::new())) }
    }

    /// Whether this thread's work is a dry run.
    pub fn is_running() -> bool {
        is_running()
    }

    /// The cost since the last call.
    pub fn take_cost(&self) -> Cost {
        collect_work();
        with_shared(|shared| std::mem::take(&mut shared.cost)).unwrap_or_default()
    }

    /// What the dry run has seen so far.
    pub fn report(&self) -> DryRunReport {
        with_shared(|shared| shared.report.clone()).unwrap_or_default()
    }

    /// Leaves what `work` allocates out of the footprints, because another replica counts it.
    pub(crate) fn uncounted<T>(work: impl FnOnce() -> T) -> T {
        with_changed(|state| &mut state.shared, Arc::default(), work)
    }

    /// Does not count the arithmetic and the blocks of `work`, which runs in one real step only.
    /// Its transfers count, because the step goes on to use the weights that were fetched.
    pub(crate) fn without_arithmetic<T>(work: impl FnOnce() -> T) -> T {
        collect_work();
        with_changed(|state| &mut state.counts_arithmetic, false, || (work(), collect_work()).0)
    }
}

/// A dry run of the start of a pass, whose results are known already. Nothing counts its memory or work.
pub(crate) struct Skipping(());

impl Skipping {
    pub fn begin() -> Self {
        collect_work();
        with(|state| {
            let interrupted = Some(state.dry_run.take().map(Box::new));
            state.dry_run = Some(DryRunState { interrupted, ..DryRunState::new() });
        });
        Self(())
    }

    /// Goes back to the interrupted work, in the middle of the pass.
    pub fn end() {
        collect_work();
        if let Some(outer) = with_state(|state| state.interrupted.take()).flatten() {
            drop(with(|state| std::mem::replace(&mut state.dry_run, outer.map(|outer| *outer))));
        }
    }
}

impl Drop for Skipping {
    fn drop(&mut self) {
        Self::end();
    }
}

#[inline]
pub(crate) fn is_skipping() -> bool {
    with_state(|state| state.interrupted.is_some()).unwrap_or(false)
}

/// Runs `work` as a part of what [`Skipping`] has interrupted.
pub(crate) fn unskipped<T>(work: impl FnOnce() -> T) -> T {
    let Some(outer) = with_state(|state| state.interrupted.clone()).flatten() else {
        return work();
    };
    collect_work();
    let _outer = replace(|state| &mut state.dry_run, outer.map(|outer| *outer));
    (work(), collect_work()).0
}

pub(crate) fn note_read() {
    with_shared(|shared| shared.reads += 1);
}

/// How often the host has been given zeros in place of computed values.
pub(crate) fn reads() -> usize {
    with_shared(|shared| shared.reads).unwrap_or(0)
}

fn with_state<T>(access: impl FnOnce(&mut DryRunState) -> T) -> Option<T> {
    with(|state| state.dry_run.as_mut().map(access))
}

fn with_shared<T>(access: impl FnOnce(&mut Shared) -> T) -> Option<T> {
    with_state(|state| access(&mut state.shared.lock()))
}

/// Runs `work` with another value in one field of the dry run, if there is one.
fn with_changed<F, T>(
    field: fn(&mut DryRunState) -> &mut F,
    value: F,
    work: impl FnOnce() -> T,
) -> T {
    let outer = with_state(|state| std::mem::replace(field(state), value));
    let result = work();
    outer.and_then(|outer| with_state(|state| *field(state) = outer));
    result
}

/// Counts the cost of `work` so many times.
pub(crate) fn repeated<T>(times: usize, work: impl FnOnce() -> T) -> T {
    collect_work();
    let repeats = times * with_state(|state| state.repeats).unwrap_or(1);
    with_changed(|state| &mut state.repeats, repeats, || (work(), collect_work()).0)
}

/// Moves the work that the meta devices have counted on this thread into its dry run.
pub(super) fn collect_work() {
    let counted = take_meta_work();
    with_state(|state| {
        let Shared { ledgers, cost, .. } = &mut *state.shared.lock();
        for &device in ledgers.keys() {
            let Some(more) = counted.get(&device.location()) else { continue };
            let work = cost.work.entry(device).or_default();
            let times = state.repeats as f64;
            work.bus_bytes += times * more.bus_bytes;
            if state.counts_arithmetic {
                work.flop += times * more.flop;
                work.half_flop += times * more.half_flop;
                work.bytes += times * more.bytes;
                work.calls += times * more.calls;
                state.own.1 += times * (more.flop + more.half_flop);
            }
        }
    });
}

/// Identifies this thread's dry run. Zero if there is none.
#[inline]
pub(crate) fn number() -> u64 {
    with_state(|state| state.number).unwrap_or(0)
}

#[inline]
pub(crate) fn is_running() -> bool {
    number() != 0
}

pub(crate) fn ledger_of(device: Device) -> Option<Arc<AnyCell>> {
    with_shared(|shared| shared.ledgers.entry(device).or_default().clone())
}

pub(crate) fn ledgers() -> BTreeMap<Device, Arc<AnyCell>> {
    with_shared(|shared| shared.ledgers.clone()).unwrap_or_default()
}

/// The activation bytes and the arithmetic so far on this thread alone.
pub(crate) fn own_totals() -> (isize, f64) {
    collect_work();
    with_state(|state| state.own).unwrap_or_default()
}

/// The arithmetic since the cost was last taken, on all threads that have ended their work.
pub(crate) fn flop() -> f64 {
    collect_work();
    let flop = |work: &Work| work.flop + work.half_flop;
    with_shared(|shared| shared.cost.work.values().map(flop).sum()).unwrap_or(0.0)
}

/// Adds the arithmetic of `work` to [`Cost::mixable_flop`], if it is such.
pub(crate) fn mixable_if<T>(is_mixable: bool, work: impl FnOnce() -> T) -> T {
    if !is_mixable || !is_running() {
        return work();
    }
    let (before, result) = (own_totals().1, work());
    let flop = own_totals().1 - before;
    with_shared(|shared| shared.cost.mixable_flop += flop);
    result
}

/// Runs a block. `measure` then gives what it has kept and computed.
pub(crate) fn note_block<T, E>(
    call: impl FnOnce() -> Result<T, E>,
    measure: impl FnOnce(&T) -> (usize, f64),
) -> Result<T, E> {
    let depth = with_state(|state| state.counts_arithmetic.then_some(state.block_depth)).flatten();
    let Some(depth) = depth else { return call() };
    let outputs = with_changed(|state| &mut state.block_depth, depth + 1, call)?;
    let ((kept_bytes, flop), block) = (measure(&outputs), LayerName::current());
    with_shared(|Shared { report: DryRunReport { calls, .. }, .. }| {
        let is_same = |own: &&mut BlockCall| own.depth == depth && own.block.path() == block.path();
        match calls.iter_mut().find(is_same) {
            Some(own) => {
                (own.kept_bytes, own.flop) = (own.kept_bytes + kept_bytes, own.flop + flop)
            }
            None => calls.push(BlockCall { block, depth, kept_bytes, flop }),
        }
    });
    Ok(outputs)
}

pub(crate) fn note_activations(change_bytes: isize) {
    with_state(|state| state.own.0 += change_bytes);
}

/// Notes that the running layer gives a gradient to a parameter that no optimizer holds.
pub(crate) fn note_untrained() {
    let layer = LayerName::current();
    with_shared(|shared| shared.report.untrained_layer = Some(layer));
}

pub(crate) fn note_disk_traffic(bytes: usize) {
    with_state(|state| state.shared.lock().cost.disk_bytes += state.repeats * bytes);
}

/// `dry_run` is the number of the dry run in which the bytes were first spilled.
pub(crate) fn note_spilled(dry_run: u64, change_bytes: isize) {
    if dry_run == number() {
        with_shared(|Shared { report, .. }| {
            report.spilled_bytes = report.spilled_bytes.saturating_add_signed(change_bytes);
            report.peak_spilled_bytes = report.peak_spilled_bytes.max(report.spilled_bytes);
        });
    }
}
