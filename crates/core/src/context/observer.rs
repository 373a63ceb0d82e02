//! The hook through which a profiler learns of ops and memory. Without one, it costs a flag's read.

use std::{
    any::Any,
    marker::PhantomData,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;

use super::{new_id, replace, span, with};
use crate::{Device, Holder, MemoryUsage, OpRecord};

/// Is told of real ops and real memory, never of a dry run's. It must not use tensors itself.
pub trait Observer: Any + Send {
    /// An op has ended on this thread.
    fn op_finished(&mut self, op: &OpRecord);
    /// Gives what a device held when the observation began.
    fn memory_at_start(&mut self, device: Device, usage: &MemoryUsage);
    /// One layer now holds another number of bytes for one purpose.
    fn memory_changed(&mut self, device: Device, holder: &Holder, idle_bytes: usize);
}

/// The id of the observation that sees the ops of every thread.
const OF_PROCESS: u64 = u64::MAX;

static IS_OBSERVED: AtomicBool = AtomicBool::new(false);
/// Each with its id. Locked after a ledger, and never before one.
static OBSERVERS: Mutex<Vec<(u64, Box<dyn Observer>)>> = Mutex::new(Vec::new());

/// Keeps an observer informed until it is finished or dropped. Every observer sees all memory.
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

    pub(crate) fn tell(&self, message: impl FnMut(&mut dyn Observer)) {
        tell(|id| Some(id) == self.0, message);
    }

    /// Stops, and gives the observer back.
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

fn tell(is_addressed: impl Fn(u64) -> bool, mut message: impl FnMut(&mut dyn Observer)) {
    for (_, observer) in OBSERVERS.lock().iter_mut().filter(|(id, _)| is_addressed(*id)) {
        message(&mut **observer);
    }
}

pub(super) fn note_op(op: &OpRecord) {
    let own = with(|state| state.profiling.observation);
    tell(|id| id == OF_PROCESS || Some(id) == own, |observer| observer.op_finished(op));
}

/// Reports that an account on a real ledger has grown by `growth` bytes, or shrunk.
pub(crate) fn note_memory(device: Device, holder: &Holder, growth: isize, idle_bytes: usize) {
    tell(|_| true, |observer| observer.memory_changed(device, holder, idle_bytes));
    span::note_growth(growth);
}
