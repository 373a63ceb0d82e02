//! Time and memory by layer and op.
//!
//! Ops open a [`Span`], and the ledgers report each change. While no profiler runs, either costs one
//! read of a flag.

mod recorder;
mod results;
mod span;
mod table;
mod timeline;
mod trace;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use parking_lot::Mutex;
use recorder::{Recorder, Sight};
pub use results::{MemorySample, OpCost, Phase, Profile};
pub use span::Span;
pub(crate) use span::note_use;
pub use table::layer_name;
pub use timeline::Timeline;

use crate::{
    Device, ErrorKind, Result,
    memory::{Account, Ledger},
};

static IS_ON: AtomicBool = AtomicBool::new(false);
/// Locked after a ledger, and never before one.
static RECORDERS: Mutex<Vec<Recorder>> = Mutex::new(Vec::new());

/// Records the time and memory of every op on every thread, until it is finished or dropped.
///
/// It takes a fixed 5 MiB or so, however long it runs. On a GPU it waits for the card around each
/// op, so that an op is charged for its own work; that makes the whole run slower.
///
/// ```
/// # use tealight_core::{Initializer, Parameter, Phase, Profiler};
/// let weight = Parameter::new([4], Initializer::Constant(3.0));
/// let profiler = Profiler::start()?;
/// weight.tensor().tanh()?.sum_all()?.backward()?;
/// let profile = profiler.finish();
/// assert!(profile.ops().iter().any(|cost| (cost.op, cost.phase) == ("tanh", Phase::Backward)));
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "profiling ends when this is dropped"]
pub struct Profiler(());

impl Profiler {
    /// Fails if another is running in this process.
    pub fn start() -> Result<Self> {
        start(Sight::Process).map(|()| Self(()))
    }

    /// Stops, and gives what was recorded.
    pub fn finish(self) -> Profile {
        // The drop that follows must not stop a profiler that another thread has started meanwhile.
        std::mem::forget(self);
        stop(Sight::Process).expect("only its profiler takes a recorder").into_profile()
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        stop(Sight::Process);
    }
}

/// Profiles the ops that `work` runs on this thread, and all memory meanwhile. It keeps no trace and
/// so takes little room, and a [`Profiler`] may run beside it. Inside another there is no profile.
pub fn profile_briefly<T>(work: impl FnOnce() -> T) -> (T, Option<Profile>) {
    struct StopOnPanic(Sight);
    impl Drop for StopOnPanic {
        fn drop(&mut self) {
            stop(self.0);
        }
    }

    let sight = Sight::Thread(thread::current().id());
    let guard = start(sight).ok().map(|()| StopOnPanic(sight));
    let outcome = work();
    (outcome, guard.and_then(|guard| stop(guard.0)).map(Recorder::into_profile))
}

fn start(sight: Sight) -> Result<()> {
    let mut recorders = RECORDERS.lock();
    if recorders.iter().any(|running| running.sight == sight) {
        return Err(ErrorKind::Setting.error(
            "a profiler is running already, and sees all threads. Finish or drop it first",
        ));
    }
    recorders.push(Recorder::new(sight));
    IS_ON.store(true, Ordering::Relaxed);
    drop(recorders);
    for device in Device::known() {
        let ledger = device.ledger().lock();
        for recorder in RECORDERS.lock().iter_mut().filter(|running| running.sight == sight) {
            recorder.open_accounts(device, &ledger.usage());
        }
    }
    Ok(())
}

fn stop(sight: Sight) -> Option<Recorder> {
    let mut recorders = RECORDERS.lock();
    let place = recorders.iter().position(|running| running.sight == sight)?;
    IS_ON.store(recorders.len() > 1, Ordering::Relaxed);
    Some(recorders.remove(place))
}

#[inline]
fn is_on() -> bool {
    IS_ON.load(Ordering::Relaxed)
}

/// Reports that an account on a real ledger has changed.
pub(crate) fn note_memory(device: Device, ledger: &Ledger, account: &Account) {
    if is_on() {
        let (bytes, idle_bytes) = (ledger.bytes_of(account), ledger.idle_bytes());
        let mut growth = 0;
        // The oldest has the last word, since the newest may not have opened its accounts yet.
        for recorder in RECORDERS.lock().iter_mut().rev() {
            growth = recorder.set_account(device, account, bytes, idle_bytes);
        }
        span::note_growth(growth);
    }
}
