//! The transport between the threads of one process.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tealight_kernels::Collective;

use super::{Bucket, Pending, Transport};
use crate::{Error, Result};

/// One thread's end. Dropping it, in a panic too, wakes the threads that wait for this one.
pub(super) struct ThreadTransport {
    rank: usize,
    count: usize,
    messages: Arc<Rendezvous<Vec<Vec<u8>>>>,
    buckets: Arc<Rendezvous<Bucket>>,
}

impl ThreadTransport {
    pub fn among(count: usize) -> impl Iterator<Item = Self> {
        let (messages, buckets) = (Rendezvous::of(count), Rendezvous::of(count));
        (0..count).map(move |rank| Self {
            rank,
            count,
            messages: messages.clone(),
            buckets: buckets.clone(),
        })
    }
}

impl Transport for ThreadTransport {
    fn rank(&self) -> usize {
        self.rank
    }

    fn count(&self) -> usize {
        self.count
    }

    fn gather(&self, message: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        let share = |parts: &mut [Vec<Vec<u8>>]| {
            let all = parts.concat();
            parts.fill(all);
            Ok(())
        };
        self.messages.arrive(self.rank, vec![message], share)()
    }

    fn begin(&self, collective: Collective, bucket: Bucket) -> Pending {
        Box::new(
            self.buckets.arrive(self.rank, bucket, move |all| Bucket::combine(collective, all)),
        )
    }
}

impl Drop for ThreadTransport {
    fn drop(&mut self) {
        self.messages.leave(self.rank);
        self.buckets.leave(self.rank);
    }
}

/// A series of rounds. Each thread submits its part, and the last to arrive does the work for all.
struct Rendezvous<T>(Mutex<RendezvousState<T>>);

type Participant<T> = (T, mpsc::Sender<Result<T>>);

struct RendezvousState<T> {
    /// The number of rounds that each thread has arrived at.
    arrivals: Vec<u64>,
    open: BTreeMap<u64, BTreeMap<usize, Participant<T>>>,
    /// The first round that a thread which has left will miss.
    end: u64,
}

impl<T: Send> Rendezvous<T> {
    fn of(count: usize) -> Arc<Self> {
        let (arrivals, open) = (vec![0; count], BTreeMap::new());
        Arc::new(Self(Mutex::new(RendezvousState { arrivals, open, end: u64::MAX })))
    }

    /// Returns a function that waits for the round, and gives this thread's part back.
    fn arrive<W: FnOnce(&mut [T]) -> Result<()>>(
        &self,
        rank: usize,
        part: T,
        work: W,
    ) -> impl FnOnce() -> Result<T> + Send + use<T, W> {
        let (reply, outcome) = mpsc::channel();
        // The lock is held throughout, because NCCL must see the rounds in their order.
        let mut state = self.0.lock();
        let (number, count) = (state.arrivals[rank], state.arrivals.len());
        state.arrivals[rank] += 1;
        if number < state.end {
            let participants = state.open.entry(number).or_default();
            participants.insert(rank, (part, reply));
            if participants.len() == count {
                let participants = state.open.remove(&number).unwrap_or_default();
                let (mut parts, replies): (Vec<_>, Vec<_>) = participants.into_values().unzip();
                let failure = work(&mut parts).err().map(|error| (error.kind(), error.to_string()));
                for (part, reply) in parts.into_iter().zip(replies) {
                    let error = failure.clone().map(|(kind, text)| kind.error(text));
                    let _ = reply.send(error.map_or(Ok(part), Err));
                }
            }
        }
        move || outcome.recv().unwrap_or(Err(Error::WorkerLeft))
    }

    fn leave(&self, rank: usize) {
        let mut state = self.0.lock();
        let end = state.end.min(state.arrivals[rank]);
        state.end = end;
        state.open.retain(|&number, _| number < end);
    }
}
