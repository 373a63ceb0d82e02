//! Recording a loop of small kernels, so that a card can replay it as a CUDA graph.

use std::marker::PhantomData;

use crate::{Backend, Result};

/// Collects this thread's products and recurrent steps on one device. Until the recording ends, it
/// keeps their buffers allocated, and any other use of a card by this thread is an error.
///
/// A card replays a sequence of calls that it has seen before, with the same sizes and addresses,
/// as one CUDA graph. The CPU runs each call at once.
#[must_use = "a card runs nothing of a recording that is dropped"]
pub struct Recording<'a>(&'a Backend, PhantomData<*const ()>);

impl Backend {
    /// Starts a [`Recording`].
    pub fn record(&self) -> Recording<'_> {
        self.0.begin_recording();
        Recording(self, PhantomData)
    }
}

impl Recording<'_> {
    /// Queues the calls.
    pub fn run(self) -> Result<()> {
        self.0.0.run_recording()
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        self.0.0.drop_recording();
    }
}
