//! Collectives on a stream of their own, beside a card's kernels.

mod library;
mod peers;

use std::{ffi::c_int, ptr, sync::Arc};

use library::{FLOAT32, Handle, Id, Nccl, SUM};
use parking_lot::Mutex;

use crate::{
    Backend, Collective, DType, Error, Location, Result, ViewMut,
    cuda::{event::Event, stream::Stream},
    memory::Allocation,
};

/// One card's end of a group of cards.
pub struct Communicator {
    nccl: &'static Nccl,
    /// NCCL lets only one thread at a time use it.
    handle: Mutex<Handle>,
    backend: Backend,
    main: Stream,
    side: Stream,
    /// The `side` of each of the group's cards in this process.
    group: Vec<Stream>,
}

// SAFETY: NCCL takes a handle from any thread, and binds its card by itself.
unsafe impl Send for Communicator {}
// SAFETY: the handle is behind a lock.
unsafe impl Sync for Communicator {}

/// A card's part in one collective.
///
/// It keeps its buffer allocated. Values that other work touches before it is dropped are
/// unspecified. Dropping it orders the card's later work behind the collective, and does not wait.
pub struct CollectiveCall {
    communicator: Arc<Communicator>,
    address: usize,
    len: usize,
    ready: Event,
    done: Event,
    /// A field outlives `drop`, so a free is queued behind the collective.
    _allocation: Option<Allocation>,
}

impl Communicator {
    /// Says why NCCL cannot be used, if it cannot.
    pub fn check() -> Result<()> {
        Nccl::get().map(drop)
    }

    /// The name of a new group, for one process to make and all to [`join`](Self::join).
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

    /// A group of this process's cards, ranked in this order.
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

    /// Offers `values`, as the work that is queued so far will leave them, to a [`CollectiveCall::launch`].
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
            // With nothing left to break off, this only frees. `ncclCommDestroy` would also wait
            // for the machine's other ranks, which may be waiting for this one elsewhere.
            // SAFETY: this is the handle's last use, and its work has run.
            unsafe { (self.nccl.abort)(handle) };
        }
    }
}

impl CollectiveCall {
    /// Queues a collective for all of this process's cards at once, from any thread. So none of
    /// them ever waits, inside a kernel, for a thread that is itself waiting for the driver.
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
        // Even after a failure, the events must follow what was queued.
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
        // Only a broken context makes this fail, and its next call reports that.
        let _ = self.done.make_wait(&self.communicator.main);
    }
}
