//! Packs ranges of many tensors into a few buckets, which are reused in turn.
//!
//! The buckets exist before the first call, so a worker that has run out of memory can still make
//! every call that the others wait for.

use std::collections::VecDeque;
use std::ops::Range;

use tealight_kernels::Collective;

use super::{Bucket, Endpoint, Pending};
use crate::MemoryKind::Scratch;
use crate::memory::Storage;
use crate::parameter::store::Store;
use crate::{Device, Error, Result};

/// One is filled while the other is in flight.
const BUCKETS: usize = 2;

/// Reads or writes a part of one tensor.
pub(super) type Visit<'a> = &'a mut dyn FnMut(&mut Store) -> Result<()>;

/// The tensors that the queue reads and writes, by number.
pub(super) trait TensorSource {
    /// Calls `visit` on a tensor, unless it is missing after a failure.
    fn visit(&mut self, item: usize, visit: Visit<'_>) -> Result<()>;

    /// Called when a tensor has been sent completely and will receive nothing.
    fn release(&mut self, _item: usize) {}
}

struct Segment {
    item: usize,
    range: Range<usize>,
    in_bucket: Range<usize>,
}

struct BucketContents {
    collective: Collective,
    segments: Vec<Segment>,
}

impl BucketContents {
    fn len(&self) -> usize {
        self.segments.last().map_or(0, |segment| segment.in_bucket.end)
    }
}

/// Its methods fail only if the transport does. Other failures are kept in `failure`.
pub(super) struct BucketQueue<'a> {
    endpoint: &'a Endpoint,
    capacity: usize,
    idle: Vec<Bucket>,
    filling: Option<BucketContents>,
    in_flight: VecDeque<(BucketContents, Pending)>,
    pub failure: Option<Error>,
    _transport_buffers: Storage,
}

impl<'a> BucketQueue<'a> {
    pub fn new(endpoint: &'a Endpoint, capacity: usize) -> Result<Self> {
        let device = endpoint.bucket_device;
        let idle = (0..BUCKETS).map(|_| Bucket::new(device, capacity)).collect::<Result<_>>()?;
        // MPI sums into a second buffer, by way of a third.
        let is_mpi = device.is_cpu() && !endpoint.is_thread;
        let extra = if is_mpi { 2 * capacity * size_of::<f32>() } else { 0 };
        let _transport_buffers = Storage::reserve(Device::cpu(), Scratch, extra)?;
        let (filling, in_flight) = (None, VecDeque::new());
        Ok(Self { endpoint, capacity, idle, filling, in_flight, failure: None, _transport_buffers })
    }

    pub fn record<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.failure = self.failure.take().or(Some(error))).ok()
    }

    /// Every worker must add the same ranges in the same order.
    pub fn add(
        &mut self,
        tensors: &mut dyn TensorSource,
        collective: Collective,
        item: usize,
        mut range: Range<usize>,
    ) -> Result<()> {
        if self.filling.as_ref().is_some_and(|contents| contents.collective != collective) {
            self.dispatch(tensors)?;
        }
        while !range.is_empty() {
            let contents =
                self.filling.get_or_insert(BucketContents { collective, segments: Vec::new() });
            let (start, len) = (contents.len(), range.len().min(self.capacity - contents.len()));
            let (part, in_bucket) = (range.start..range.start + len, start..start + len);
            contents.segments.push(Segment { item, range: part, in_bucket });
            range.start += len;
            if contents.len() == self.capacity {
                self.dispatch(tensors)?;
            }
        }
        Ok(())
    }

    /// Sends what is left, and waits until everything has arrived.
    pub fn finish(&mut self, tensors: &mut dyn TensorSource) -> Result<()> {
        self.dispatch(tensors)?;
        while let Some(bucket) = self.receive(tensors)? {
            self.idle.push(bucket);
        }
        Ok(())
    }

    fn dispatch(&mut self, tensors: &mut dyn TensorSource) -> Result<()> {
        let Some(contents) = self.filling.take() else { return Ok(()) };
        let mut bucket = match self.idle.pop() {
            Some(bucket) => bucket,
            None => self.receive(tensors)?.ok_or(Error::WorkerLeft)?,
        };
        bucket.len = contents.len();
        let (rank, device) = (self.endpoint.transport().rank(), self.endpoint.bucket_device);
        for Segment { item, range, in_bucket } in
            contents.segments.iter().filter(|_| contents.collective.reads_from(rank))
        {
            let mut is_last = false;
            let packed = tensors.visit(*item, &mut |store| {
                is_last = range.end == store.len();
                store.read(range.start, bucket.view_mut().slice(in_bucket.clone()), device)
            });
            self.record(packed);
            if is_last && !contents.collective.writes_to(rank) {
                tensors.release(*item);
            }
        }
        let pending = self.endpoint.send(contents.collective, bucket)?;
        self.in_flight.push_back((contents, pending));
        Ok(())
    }

    /// Unpacks the oldest bucket in flight.
    fn receive(&mut self, tensors: &mut dyn TensorSource) -> Result<Option<Bucket>> {
        let Some((contents, pending)) = self.in_flight.pop_front() else { return Ok(None) };
        let mut bucket = pending()?;
        bucket.call = None;
        let (rank, device) = (self.endpoint.transport().rank(), self.endpoint.bucket_device);
        for Segment { item, range, in_bucket } in
            contents.segments.iter().filter(|_| contents.collective.writes_to(rank))
        {
            let source = bucket.view().slice(in_bucket.clone());
            let unpacked =
                tensors.visit(*item, &mut |store| store.write(range.start, source, device));
            self.record(unpacked);
        }
        Ok(Some(bucket))
    }
}
