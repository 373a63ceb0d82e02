//! Runs of many tensors, packed into a few buckets that go round.
//!
//! The buckets exist before the first call, so a worker that has run out of memory can still make
//! every call that the others wait for.

use std::{collections::VecDeque, ops::Range};

use tealight_kernels::Collective;

use super::{Bucket, Pending, Worker};
use crate::{Device, Error, MemoryKind::Scratch, Result, memory::Storage, parameter::store::Store};

/// One is filled while the other travels.
const BUCKETS: usize = 2;

/// The tensors that a convoy reads and writes, by number.
pub(super) trait TensorSource {
    /// Calls `visit` on a tensor, unless it is missing after a failure.
    fn visit(&mut self, item: usize, visit: &mut dyn FnMut(&mut Store) -> Result<()>)
    -> Result<()>;

    /// Says that a tensor has been sent whole, and that nothing will come back.
    fn release(&mut self, _item: usize) {}
}

struct Segment {
    item: usize,
    run: Range<usize>,
    in_bucket: Range<usize>,
}

struct BucketContents {
    collective: Collective,
    parcels: Vec<Segment>,
}

impl BucketContents {
    fn len(&self) -> usize {
        self.parcels.last().map_or(0, |parcel| parcel.in_bucket.end)
    }
}

/// Its methods fail only if the link does. Other failures wait in `failure`.
pub(super) struct BucketQueue<'a> {
    worker: &'a Worker,
    capacity: usize,
    idle: Vec<Bucket>,
    loading: Option<BucketContents>,
    travelling: VecDeque<(BucketContents, Pending)>,
    pub failure: Option<Error>,
    _links_own_buffers: Storage,
}

impl<'a> BucketQueue<'a> {
    pub fn new(worker: &'a Worker, capacity: usize) -> Result<Self> {
        let device = worker.bucket_device;
        let idle = (0..BUCKETS).map(|_| Bucket::new(device, capacity)).collect::<Result<_>>()?;
        // MPI sums into a second buffer, by way of a third.
        let extra =
            if device.is_cpu() && !worker.is_thread { 2 * capacity * size_of::<f32>() } else { 0 };
        let _links_own_buffers = Storage::reserve(Device::cpu(), Scratch, extra)?;
        let (loading, travelling) = (None, VecDeque::new());
        Ok(Self { worker, capacity, idle, loading, travelling, failure: None, _links_own_buffers })
    }

    pub fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.failure = self.failure.take().or(Some(error))).ok()
    }

    /// Every worker must add the same runs in the same order.
    pub fn add(
        &mut self,
        cargo: &mut dyn TensorSource,
        collective: Collective,
        item: usize,
        mut run: Range<usize>,
    ) -> Result<()> {
        if self.loading.as_ref().is_some_and(|load| load.collective != collective) {
            self.dispatch(cargo)?;
        }
        while !run.is_empty() {
            let load =
                self.loading.get_or_insert(BucketContents { collective, parcels: Vec::new() });
            let (start, len) = (load.len(), run.len().min(self.capacity - load.len()));
            load.parcels.push(Segment {
                item,
                run: run.start..run.start + len,
                in_bucket: start..start + len,
            });
            run.start += len;
            if load.len() == self.capacity {
                self.dispatch(cargo)?;
            }
        }
        Ok(())
    }

    /// Sees all that has been added to its destination.
    pub fn finish(&mut self, cargo: &mut dyn TensorSource) -> Result<()> {
        self.dispatch(cargo)?;
        while let Some(bucket) = self.receive(cargo)? {
            self.idle.push(bucket);
        }
        Ok(())
    }

    fn dispatch(&mut self, cargo: &mut dyn TensorSource) -> Result<()> {
        let Some(load) = self.loading.take() else { return Ok(()) };
        let mut bucket = match self.idle.pop() {
            Some(bucket) => bucket,
            None => self.receive(cargo)?.ok_or(Error::WorkerLeft)?,
        };
        bucket.len = load.len();
        let (rank, device) = (self.worker.link().rank(), self.worker.bucket_device);
        for Segment { item, run, in_bucket } in
            load.parcels.iter().filter(|_| load.collective.reads_from(rank))
        {
            let mut is_last = false;
            let packed = cargo.visit(*item, &mut |store| {
                is_last = run.end == store.len();
                store.read(run.start, bucket.view_mut().slice(in_bucket.clone()), device)
            });
            self.note(packed);
            if is_last && !load.collective.writes_to(rank) {
                cargo.release(*item);
            }
        }
        let pending = self.worker.send(load.collective, bucket)?;
        self.travelling.push_back((load, pending));
        Ok(())
    }

    /// Unpacks the bucket that left first.
    fn receive(&mut self, cargo: &mut dyn TensorSource) -> Result<Option<Bucket>> {
        let Some((load, pending)) = self.travelling.pop_front() else { return Ok(None) };
        let mut bucket = pending()?;
        bucket.call = None;
        let (rank, device) = (self.worker.link().rank(), self.worker.bucket_device);
        for Segment { item, run, in_bucket } in
            load.parcels.iter().filter(|_| load.collective.writes_to(rank))
        {
            let source = bucket.view().slice(in_bucket.clone());
            let unpacked = cargo.visit(*item, &mut |store| store.write(run.start, source, device));
            self.note(unpacked);
        }
        Ok(Some(bucket))
    }
}
