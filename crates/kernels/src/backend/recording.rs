//! Loops of small kernels that a card can take in one launch.

use std::marker::PhantomData;

use crate::{Backend, Result};

/// Collects this thread's products and recurrent steps on one device. Any other use of a card is an
/// error until it ends. It keeps the calls' buffers allocated until then.
///
/// A card replays calls that it has met before, with the same sizes and addresses, as one CUDA
/// graph. The CPU runs each call at once.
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
