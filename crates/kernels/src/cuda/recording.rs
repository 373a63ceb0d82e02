//! The calls of a thread's [`Recording`](crate::Recording), as plain values that can be compared.

use std::cell::RefCell;
use std::sync::Arc;

use super::product::Gemm;
use super::recurrent::Step;
use super::{Gpu, Queue};
use crate::memory::Allocation;
use crate::{Error, Result, View};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Call {
    Product(Gemm),
    Step(Step),
}

#[derive(Default)]
pub(super) struct Recorded {
    pub calls: Vec<Call>,
    /// The buffers that the calls point into, kept alive until the calls are queued.
    pub allocations: Vec<Allocation>,
}

impl Recorded {
    fn push(&mut self, call: Call, views: &[Option<View<'_>>]) {
        self.calls.push(call);
        for allocation in views.iter().flatten().filter_map(View::allocation) {
            if !self.allocations.iter().any(|held| Arc::ptr_eq(held, allocation)) {
                self.allocations.push(allocation.clone());
            }
        }
    }
}

thread_local! {
    /// The card's ordinal, and the calls so far.
    static OPEN: RefCell<Option<(usize, Recorded)>> = const { RefCell::new(None) };
}

pub(super) fn begin(gpu: &Gpu) {
    OPEN.with_borrow_mut(|open| {
        open.get_or_insert((gpu.card.ordinal, Recorded::default()));
    });
}

pub(super) fn end(gpu: &Gpu) -> Recorded {
    let own = OPEN.with_borrow_mut(|open| open.take_if(|(card, _)| *card == gpu.card.ordinal));
    own.map(|(_, recorded)| recorded).unwrap_or_default()
}

/// Fails while this thread records, because work queued now would run before the recorded calls.
pub(super) fn expect_none_open() -> Result<()> {
    if OPEN.try_with(|open| open.borrow().is_some()).unwrap_or(false) {
        let problem = "a recording takes only one card's products and recurrent steps".into();
        return Err(Error::Contract { kernel: "record", problem });
    }
    Ok(())
}

impl Call {
    /// Records the call if the thread is recording, and otherwise queues it.
    ///
    /// # Safety
    /// Its addresses and sizes must come from `views`, which are checked and on this card.
    pub unsafe fn submit(self, gpu: &Gpu, views: &[Option<View<'_>>]) -> Result<()> {
        let recorded = OPEN.with_borrow_mut(|open| {
            let own = open.as_mut().filter(|(card, _)| *card == gpu.card.ordinal);
            own.map(|(_, recorded)| recorded.push(self, views))
        });
        // SAFETY: as the caller promises.
        recorded.map_or_else(|| unsafe { self.issue(gpu, &gpu.queue) }, Ok)
    }

    /// # Safety
    /// Its addresses and sizes must come from checked views, which are still allocated on this card.
    pub unsafe fn issue(&self, gpu: &Gpu, queue: &Queue) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            match self {
                Self::Product(product) => product.issue(queue),
                Self::Step(step) => step.issue(gpu, &queue.stream),
            }
        }
    }
}
