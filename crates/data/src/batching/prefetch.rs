//! Makes batches ahead of their use, on one thread, through a bounded queue.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};

use crate::error::catch_panic;
use crate::{Batch, DataError, Result};

pub(super) type BatchStream = Box<dyn Iterator<Item = Result<Batch>> + Send>;

/// The batches of one epoch, from [`Dataset::batches`](crate::Dataset::batches).
///
/// An error or a panic in making a batch is returned instead of that batch, and nothing follows it.
/// Dropping this stops the background thread, and waits for the batch that it is making.
pub struct Batches(State);

enum State {
    Direct(BatchStream),
    // Fields drop in order: the queue must close first, as that is what ends the thread.
    Prefetched { queue: Receiver<Result<Batch>>, _thread: JoinOnDrop },
    Finished,
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        // The thread's panics have already gone through the queue.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Batches {
    pub(super) fn new(stream: BatchStream, depth: usize) -> Result<Self> {
        let direct = Self(State::Direct(stream));
        if depth == 0 {
            return Ok(direct);
        }
        // The thread holds one more batch while it waits to send.
        let (sender, queue) = sync_channel(depth - 1);
        let thread = thread::Builder::new()
            .name("tealight-prefetch".to_owned())
            .spawn(move || drop(direct.into_iter().try_for_each(|batch| sender.send(batch))))
            .map_err(|cause| {
                let problem = format!("cannot start a thread ({cause}). Set the depth to 0");
                DataError::bad_option("prefetch", problem)
            })?;
        Ok(Self(State::Prefetched { queue, _thread: JoinOnDrop(Some(thread)) }))
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = match &mut self.0 {
            State::Direct(stream) => catch_panic(|| stream.next().transpose()).transpose(),
            State::Prefetched { queue, .. } => queue.recv().ok(),
            State::Finished => None,
        };
        if !matches!(batch, Some(Ok(_))) {
            self.0 = State::Finished;
        }
        batch
    }
}

impl FusedIterator for Batches {}

impl fmt::Debug for Batches {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Batches").finish_non_exhaustive()
    }
}
