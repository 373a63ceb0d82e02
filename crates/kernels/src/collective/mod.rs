//! Collective operations between cards, through NCCL.

#[cfg(feature = "cuda")]
mod nccl;

#[cfg(feature = "cuda")]
pub use nccl::{CollectiveCall, Communicator};
#[cfg(not(feature = "cuda"))]
pub use without_cuda::{CollectiveCall, Communicator};

/// An in-place operation on one array of floats from each worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    /// Every worker gets the sum.
    AllReduce,
    /// This worker gets the sum.
    Reduce(usize),
    /// Every worker gets this worker's values.
    Broadcast(usize),
}

impl Collective {
    /// Whether the operation reads this worker's values.
    pub fn reads_from(self, worker: usize) -> bool {
        !matches!(self, Self::Broadcast(source) if source != worker)
    }

    /// Whether the operation overwrites this worker's values.
    pub fn writes_to(self, worker: usize) -> bool {
        match self {
            Self::AllReduce => true,
            Self::Reduce(target) => target == worker,
            Self::Broadcast(source) => source != worker,
        }
    }
}

#[cfg(not(feature = "cuda"))]
#[allow(missing_docs, reason = "the real ones are documented")]
mod without_cuda {
    use std::sync::Arc;

    use super::Collective;
    use crate::{Backend, Error, Result, ViewMut};

    pub enum Communicator {}
    pub enum CollectiveCall {}

    impl Communicator {
        pub fn check() -> Result<()> {
            Err(Error::built_without_cuda())
        }

        pub fn new_id() -> Result<Vec<u8>> {
            Err(Error::built_without_cuda())
        }

        pub fn join(_: &Backend, _id: &[u8], _rank: usize, _count: usize) -> Result<Self> {
            Err(Error::built_without_cuda())
        }

        pub fn among(_: &[&Backend]) -> Result<Vec<Self>> {
            Err(Error::built_without_cuda())
        }

        pub fn prepare(self: &Arc<Self>, _: ViewMut<'_>) -> Result<CollectiveCall> {
            match **self {}
        }
    }

    impl CollectiveCall {
        pub fn launch(_: Collective, _: &[&Self]) -> Result<()> {
            Err(Error::built_without_cuda())
        }
    }
}
