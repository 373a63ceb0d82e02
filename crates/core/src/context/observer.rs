//! The hook through which a profiler learns of ops and memory. Unused, it costs one atomic load.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{new_id, replace, span, with};
use crate::{Device, Holder, MemoryUsage, OpRecord};

/// Receives real ops and memory changes, never those of a dry run. It must not use tensors.
pub trait Observer: Any + Send {
    /// Called on the thread that ran the op.
    fn op_finished(&mut self, op: &OpRecord);
    /// Called for each device when the observation begins.
    fn memory_at_start(&mut self, device: Device, usage: &MemoryUsage);
    /// Called when the bytes that a layer holds for one purpose change.
    fn memory_changed(&mut self, device: Device, holder: &Holder, idle_bytes: usize);
}

/// The id of the observation that sees the ops of every thread.
const OF_PROCESS: u64 = u64::MAX;

static IS_OBSERVED: AtomicBool = AtomicBool::new(false);
/// The observers and their ids. Lock order: a ledger first, then this.
static OBSERVERS: Mutex<Vec<(u64, Box<dyn Observer>)>> = Mutex::new(Vec::new());

/// Registers an observer until this is finished or dropped. Every observer sees all memory.
pub struct Observation<T>(Option<u64>, PhantomData<fn() -> T>);

impl<T: Observer> Observation<T> {
    /// Observes the ops of every thread. `None` if another such observation is running.
    pub fn of_process(observer: T) -> Option<Self> {
        Self::start(OF_PROCESS, observer)
    }

    /// Observes only the ops inside [`run`](Self::run), and on threads that take its context.
    pub fn of_context(observer: T) -> Self {
        Self::start(new_id(), observer).expect("the id is new")
    }

    fn start(id: u64, observer: T) -> Option<Self> {
        let mut observers = OBSERVERS.lock();
        observers.iter().all(|(other, _)| *other != id).then(|| {
            observers.push((id, Box::new(observer)));
            IS_OBSERVED.store(true, Ordering::Relaxed);
            Self(Some(id), PhantomData)
        })
    }

    /// Shows the ops of `work` to the observer.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        let _observed = replace(|state| &mut state.profiling.observation, self.0);
        work()
    }

    pub(crate) fn notify(&self, message: impl FnMut(&mut dyn Observer)) {
        notify(|id| Some(id) == self.0, message);
    }

    /// Stops observing, and returns the observer.
    pub fn finish(mut self) -> T {
        let observer: Box<dyn Any> = self.stop().expect("registered until now");
        *observer.downcast().expect("registered as this type")
    }
}

impl<T> Observation<T> {
    fn stop(&mut self) -> Option<Box<dyn Observer>> {
        let (id, mut observers) = (self.0.take()?, OBSERVERS.lock());
        let place = observers.iter().position(|(other, _)| *other == id)?;
        IS_OBSERVED.store(observers.len() > 1, Ordering::Relaxed);
        Some(observers.remove(place).1)
    }
}

impl<T> Drop for Observation<T> {
    fn drop(&mut self) {
        self.stop();
    }
}

#[inline]
pub(crate) fn is_observed() -> bool {
    IS_OBSERVED.load(Ordering::Relaxed)
}

fn notify(is_addressed: impl Fn(u64) -> bool, mut message: impl FnMut(&mut dyn Observer)) {
    for (_, observer) in OBSERVERS.lock().iter_mut().filter(|(id, _)| is_addressed(*id)) {
        message(&mut **observer);
    }
}

pub(super) fn note_op(op: &OpRecord) {
    let own = with(|state| state.profiling.observation);
    notify(|id| id == OF_PROCESS || Some(id) == own, |observer| observer.op_finished(op));
}

/// Reports that an account on a real ledger has grown by `growth` bytes, or shrunk.
pub(crate) fn note_memory(device: Device, holder: &Holder, growth: isize, idle_bytes: usize) {
    notify(|_| true, |observer| observer.memory_changed(device, holder, idle_bytes));
    span::note_growth(growth);
}
