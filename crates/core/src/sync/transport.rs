//! What carries messages and floats between workers.

use tealight_kernels::{Collective, CollectiveCall, Strided, StridedCopy, View, ViewMut};

use crate::DType::F32;
use crate::MemoryKind::Scratch;
use crate::memory::array::Array;
use crate::{Device, Error, Result};

/// Waits for a collective, and gives its bucket back.
pub type Pending = Box<dyn FnOnce() -> Result<Bucket> + Send>;

/// One worker's end of a connection among several. An error means that the connection is over.
pub trait Transport: Send + Sync {
    /// This worker's number, from 0.
    fn rank(&self) -> usize;

    /// The number of workers.
    fn count(&self) -> usize;

    /// Every worker's message, by rank. It waits for them all.
    fn gather(&self, message: Vec<u8>) -> Result<Vec<Vec<u8>>>;

    /// Starts a collective, and does not wait.
    fn begin(&self, collective: Collective, bucket: Bucket) -> Pending;

    /// Ends all workers, because they may be waiting inside NCCL for a call that this one could not make.
    fn abandon(&self, _cause: &Error) {}
}

/// A buffer of floats for one collective call.
pub struct Bucket {
    pub(super) call: Option<CollectiveCall>,
    values: Array,
    pub(super) len: usize,
}

impl Bucket {
    pub(super) fn new(device: Device, capacity: usize) -> Result<Self> {
        Ok(Self { call: None, values: Array::new(device, Scratch, F32, &[capacity])?, len: 0 })
    }

    /// The floats. A bucket that a [`Transport`] between processes is given is on the host.
    pub fn floats(&mut self) -> &mut [f32] {
        self.view_mut().on_host().unwrap_or_default()
    }

    pub(super) fn view(&self) -> View<'_> {
        self.values.view().slice(0..self.len)
    }

    pub(super) fn view_mut(&mut self) -> ViewMut<'_> {
        self.values.view_mut().slice(0..self.len)
    }

    /// Does a collective on the buckets of all of this process's workers, by rank.
    pub(super) fn combine(collective: Collective, buckets: &mut [Self]) -> Result<()> {
        let calls = Vec::from_iter(buckets.iter().filter_map(|bucket| bucket.call.as_ref()));
        if !calls.is_empty() {
            return Ok(CollectiveCall::launch(collective, &calls)?);
        }
        let (root, sums, broadcasts) = match collective {
            Collective::AllReduce => (0, true, true),
            Collective::Reduce(root) => (root, true, false),
            Collective::Broadcast(root) => (root, false, true),
        };
        let (before, rest) = buckets.split_at_mut(root);
        let Some((root, after)) = rest.split_first_mut() else { return Ok(()) };
        for other in before.iter().chain(&*after).filter(|_| sums) {
            root.assign(other, true)?;
        }
        let mut receivers = before.iter_mut().chain(after).filter(|_| broadcasts);
        receivers.try_for_each(|other| other.assign(root, false))
    }

    fn assign(&mut self, source: &Self, accumulate: bool) -> Result<()> {
        let (shape, source) = (&[source.len], Strided { data: source.view(), strides: &[1] });
        let (backend, out) = (self.values.backend(), self.view_mut());
        Ok(backend.copy(StridedCopy { shape, source, out, out_strides: &[1], accumulate })?)
    }
}
