//! Collectives on a side stream, overlapping with a card's kernels.

mod library;
mod peers;

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use library::{FLOAT32, Handle, Id, Nccl, SUM};
use parking_lot::Mutex;

use crate::cuda::event::Event;
use crate::cuda::stream::Stream;
use crate::memory::Allocation;
use crate::{Backend, Collective, DType, Error, Location, Result, ViewMut};

/// One card's NCCL communicator.
pub struct Communicator {
    nccl: &'static Nccl,
    /// NCCL allows one thread at a time to use a handle.
    handle: Mutex<Handle>,
    backend: Backend,
    main: Stream,
    side: Stream,
    /// The side streams of all the group's cards in this process.
    group: Vec<Stream>,
}

// SAFETY: NCCL takes a handle from any thread, and binds its card by itself.
unsafe impl Send for Communicator {}
// SAFETY: the handle is behind a lock.
unsafe impl Sync for Communicator {}

/// A card's part in one collective.
///
/// The call keeps its buffer allocated. Values that other work touches before the call is dropped
/// are unspecified. Dropping it does not wait, but orders the card's later work after it.
pub struct CollectiveCall {
    communicator: Arc<Communicator>,
    address: usize,
    len: usize,
    ready: Event,
    done: Event,
    /// Fields are dropped after `drop` runs, so a free is queued after the collective.
    _allocation: Option<Allocation>,
}

impl Communicator {
    /// Fails, with the reason, if NCCL cannot be used.
    pub fn check() -> Result<()> {
        Nccl::get().map(drop)
    }

    /// A new group's id. One process makes it, and all pass it to [`join`](Self::join).
    pub fn new_id() -> Result<Vec<u8>> {
        let (nccl, mut id) = (Nccl::get()?, Id([0; _]));
        // SAFETY: `id` has NCCL's size.
        nccl.check("ncclGetUniqueId", unsafe { (nccl.get_unique_id)(&raw mut id) })?;
        Ok(id.0.into())
    }

    /// Waits until all `count` processes have joined.
    pub fn join(backend: &Backend, id: &[u8], rank: usize, count: usize) -> Result<Self> {
        let id = id
            .try_into()
            .map_err(|_| backend.check("join", Location::Cpu).violation("not an id".into()))?;
        let mut own = Self::unconnected(backend)?;
        // NCCL takes the card from the current context.
        own.main.bind()?;
        // SAFETY: the pointer is valid, and NCCL checks the numbers.
        let status = unsafe {
            (own.nccl.init_rank)(own.handle.get_mut(), count as c_int, Id(id), rank as c_int)
        };
        own.nccl.check("ncclCommInitRank", status).map(|()| own)
    }

    /// Communicators for cards of this process, ranked in the given order.
    pub fn among(backends: &[&Backend]) -> Result<Vec<Self>> {
        let nccl = Nccl::get()?;
        let mut all: Vec<Self> =
            backends.iter().copied().map(Self::unconnected).collect::<Result<_>>()?;
        let ordinals = Vec::from_iter(backends.iter().map(|backend| match backend.location() {
            Location::Cuda(ordinal) => ordinal as c_int,
            Location::Cpu => -1,
        }));
        let mut handles = vec![ptr::null_mut(); all.len()];
        // Without a current context, NCCL's runtime would make one on card 0.
        all.first().map(|first| first.main.bind()).transpose()?;
        peers::open_pools(backends)?;
        // SAFETY: both lists have the stated length.
        let status =
            unsafe { (nccl.init_all)(handles.as_mut_ptr(), all.len() as c_int, ordinals.as_ptr()) };
        nccl.check("ncclCommInitAll", status)?;
        let group = Vec::from_iter(all.iter().map(|own| own.side.clone()));
        for (own, handle) in all.iter_mut().zip(handles) {
            (*own.handle.get_mut(), own.group) = (handle, group.clone());
        }
        Ok(all)
    }

    /// Prepares `values` for a [`CollectiveCall::launch`], which runs after the work queued so far.
    pub fn prepare(self: &Arc<Self>, values: ViewMut<'_>) -> Result<CollectiveCall> {
        let len = values.view().len();
        let check = self.backend.check("prepare", self.backend.location());
        check.typed("values", &values, DType::F32, len)?;
        let (ready, done) = (Event::on(&self.main)?, Event::on(&self.side)?);
        ready.record()?;
        let (address, _allocation) = (values.view().address(), values.view().allocation().cloned());
        Ok(CollectiveCall { communicator: self.clone(), address, len, ready, done, _allocation })
    }

    fn unconnected(backend: &Backend) -> Result<Self> {
        let main = Stream::of(backend.candle_device().as_cuda_device()?);
        let (nccl, handle) = (Nccl::get()?, Mutex::new(ptr::null_mut()));
        let side = main.new_side()?;
        Ok(Self { nccl, handle, backend: backend.clone(), group: vec![side.clone()], side, main })
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        let handle = *self.handle.get_mut();
        if !handle.is_null() && self.group.iter().all(|side| side.wait().is_ok()) {
            // No work is pending, so aborting only frees. `ncclCommDestroy` would also wait for the
            // machine's other ranks, which could deadlock.
            // SAFETY: this is the handle's last use, and its work has run.
            unsafe { (self.nccl.abort)(handle) };
        }
    }
}

impl CollectiveCall {
    /// Queues a collective for all of this process's cards in one call, from any thread. With
    /// separate calls, one card could wait inside a kernel for a thread that is blocked in the
    /// driver.
    pub fn launch(collective: Collective, calls: &[&Self]) -> Result<()> {
        let nccl = Nccl::get()?;
        if calls.iter().any(|call| call.len != calls[0].len) {
            return Err(Error::Contract {
                kernel: "collective",
                problem: "the lengths differ".into(),
            });
        }
        let handles = Vec::from_iter(calls.iter().map(|call| call.communicator.handle.lock()));
        calls.iter().try_for_each(|call| call.ready.make_wait(&call.communicator.side))?;
        // SAFETY: it takes no arguments, and is matched below whatever happens.
        nccl.check("ncclGroupStart", unsafe { (nccl.group_start)() })?;
        let queued = calls
            .iter()
            .zip(&handles)
            .try_for_each(|(call, handle)| call.queue(collective, **handle));
        // SAFETY: this thread has started a group.
        let ended = nccl.check("ncclGroupEnd", unsafe { (nccl.group_end)() });
        // Record the events even after a failure, because some calls may have been queued.
        calls.iter().try_for_each(|call| call.done.record())?;
        queued.and(ended)
    }

    fn queue(&self, collective: Collective, handle: Handle) -> Result<()> {
        let Self { communicator, address: at, len, .. } = self;
        let (nccl, stream, at, len) = (communicator.nccl, communicator.side.bind()?, *at, *len);
        // SAFETY: the call keeps `len` floats alive at that address, and the handle is locked.
        let (name, status) = unsafe {
            match collective {
                Collective::AllReduce => {
                    ("ncclAllReduce", (nccl.all_reduce)(at, at, len, FLOAT32, SUM, handle, stream))
                }
                Collective::Reduce(root) => (
                    "ncclReduce",
                    (nccl.reduce)(at, at, len, FLOAT32, SUM, root as c_int, handle, stream),
                ),
                Collective::Broadcast(root) => (
                    "ncclBroadcast",
                    (nccl.broadcast)(at, at, len, FLOAT32, root as c_int, handle, stream),
                ),
            }
        };
        nccl.check(name, status)
    }
}

impl Drop for CollectiveCall {
    fn drop(&mut self) {
        // This fails only in a broken context, whose next call reports the error.
        let _ = self.done.make_wait(&self.communicator.main);
    }
}
