//! Sums and copies between cards, by NCCL.

#[cfg(feature = "cuda")]
mod nccl;

#[cfg(feature = "cuda")]
pub use nccl::{CollectiveCall, Communicator};
#[cfg(not(feature = "cuda"))]
pub use without_cuda::{CollectiveCall, Communicator};

/// What several workers do, in place, with one run of floats each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    /// All get the sum.
    AllReduce,
    /// This worker gets the sum.
    Reduce(usize),
    /// All get this worker's values.
    Broadcast(usize),
}

impl Collective {
    /// Whether this worker's values count.
    pub fn reads_from(self, worker: usize) -> bool {
        !matches!(self, Self::Broadcast(source) if source != worker)
    }

    /// Whether this worker's values are replaced.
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
