//! One model with a state for each card, and which of them a thread sees.

use std::{cell::Cell, iter, marker::PhantomData, sync::OnceLock};

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

/// Shows this thread one replica of every model until it is dropped. Users only ever see the first.
#[must_use = "the thread goes back to its earlier replica when this is dropped"]
pub struct Replica {
    outer: usize,
    same_thread: PhantomData<*const ()>,
}

impl Replica {
    /// Replicas count from 0.
    pub fn enter(index: usize) -> Self {
        Self { outer: CURRENT.replace(index), same_thread: PhantomData }
    }

    /// The one that this thread sees.
    pub fn current() -> usize {
        CURRENT.get()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        CURRENT.set(self.outer);
    }
}

/// A value for each replica. It is a list that only grows, so reading it takes no lock.
#[derive(Default)]
pub struct PerReplica<T> {
    first: T,
    rest: OnceLock<Box<Self>>,
}

impl<T> PerReplica<T> {
    pub(crate) fn new(first: T) -> Self {
        Self { first, rest: OnceLock::new() }
    }

    pub(crate) fn first(&self) -> &T {
        &self.first
    }

    pub(crate) fn others(&self) -> impl Iterator<Item = &T> {
        iter::successors(self.rest.get(), |link| link.rest.get()).map(|link| &link.first)
    }

    /// This thread's value, which `make` provides if it is new.
    pub fn current(&self, make: impl Fn() -> T) -> &T {
        let links = 0..Replica::current();
        &links.fold(self, |link, _| link.rest.get_or_init(|| Box::new(Self::new(make())))).first
    }
}
