//! With several workers in one process, a model has one copy of its state for each: a replica.

use std::iter;
use std::sync::OnceLock;

use super::{Restore, replace, with};

/// Makes this thread use one replica of every model until it is dropped. Users see replica 0.
#[must_use = "the thread goes back to its earlier replica when this is dropped"]
pub struct Replica {
    _outer: Restore<usize>,
}

impl Replica {
    /// Replicas count from 0.
    pub fn enter(index: usize) -> Self {
        Self { _outer: replace(|state| &mut state.replica, index) }
    }

    /// The index of the replica that this thread uses.
    pub fn current() -> usize {
        with(|state| state.replica)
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
        iter::successors(self.rest.get(), |node| node.rest.get()).map(|node| &node.first)
    }

    /// This thread's value, which `make` provides if it is new.
    pub fn current(&self, make: impl Fn() -> T) -> &T {
        let nodes = 0..Replica::current();
        &nodes.fold(self, |node, _| node.rest.get_or_init(|| Box::new(Self::new(make())))).first
    }
}
