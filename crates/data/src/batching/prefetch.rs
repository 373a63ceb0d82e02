//! Makes batches ahead of their use, on one thread, through a bounded queue.

use std::collections::VecDeque;
use std::fmt;
use std::iter::FusedIterator;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};

use crate::error::catch_panic;
use crate::{Batch, DataError, Result};

/// Waking the thread can take a large part of a small step. So small batches are taken in groups of
/// this size, and it is woken once for each group.
const GROUP_BYTES: usize = 128 << 10;
const MAX_GROUP: usize = 16;

pub(super) type BatchStream = Box<dyn Iterator<Item = Result<Batch>> + Send>;

/// The batches of one epoch, from [`Dataset::batches`](crate::Dataset::batches).
///
/// An error or a panic in making a batch is returned instead of that batch, and nothing follows it.
/// Dropping this stops the background thread, and waits for the batch that it is making.
pub struct Batches(State);

enum State {
    Direct(BatchStream),
    // Fields drop in order: the queue must close first, as that is what ends the thread.
    Prefetched { queue: Queue, _thread: JoinOnDrop },
    Finished,
}

struct Queue {
    channel: Receiver<Result<Batch>>,
    /// The most batches that are taken from the channel beside the one that is asked for.
    surplus: usize,
    taken: VecDeque<Result<Batch>>,
}

impl Queue {
    fn next(&mut self) -> Option<Result<Batch>> {
        self.taken.pop_front().or_else(|| {
            let first = self.channel.recv().ok();
            self.taken.extend(self.channel.try_iter().take(self.surplus));
            first
        })
    }
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        // The thread's panics have already gone through the queue.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Batches {
    /// `batch_bytes` is the size of a batch, if that is known.
    pub(super) fn new(
        stream: BatchStream,
        depth: usize,
        batch_bytes: Option<usize>,
    ) -> Result<Self> {
        let direct = Self(State::Direct(stream));
        if depth == 0 {
            return Ok(direct);
        }
        let surplus = batch_bytes.map_or(0, |bytes| (GROUP_BYTES / bytes.max(1)).min(MAX_GROUP));
        // The thread holds one more batch while it waits to send.
        let (sender, channel) = sync_channel(depth - 1 + surplus);
        let queue = Queue { channel, surplus, taken: VecDeque::new() };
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
            State::Prefetched { queue, .. } => queue.next(),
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
