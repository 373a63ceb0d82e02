//! The calls of a thread's [`Recording`](crate::Recording), as plain values that can be compared.

use std::cell::RefCell;

use super::{Gpu, Queue, product::Gemm, recurrent::Step};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Call {
    Product(Gemm),
    Step(Step),
}

thread_local! {
    /// The card's ordinal, and the calls so far.
    static OPEN: RefCell<Option<(usize, Vec<Call>)>> = const { RefCell::new(None) };
}

pub(super) fn begin(gpu: &Gpu) {
    OPEN.with_borrow_mut(|open| {
        open.get_or_insert((gpu.card.ordinal, Vec::new()));
    });
}

pub(super) fn end(gpu: &Gpu) -> Vec<Call> {
    let own = OPEN.with_borrow_mut(|open| open.take_if(|(card, _)| *card == gpu.card.ordinal));
    own.map(|(_, calls)| calls).unwrap_or_default()
}

/// Work that went to the driver now would overtake the recorded calls.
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
    /// Its addresses and sizes must come from checked views on this card.
    pub unsafe fn make(self, gpu: &Gpu) -> Result<()> {
        let recorded = OPEN.with_borrow_mut(|open| {
            let own = open.as_mut().filter(|(card, _)| *card == gpu.card.ordinal);
            own.map(|(_, calls)| calls.push(self))
        });
        // SAFETY: as the caller promises.
        recorded.map_or_else(|| unsafe { self.issue(gpu, &gpu.queue) }, Ok)
    }

    /// # Safety
    /// As for [`make`](Self::make).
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
