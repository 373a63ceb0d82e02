//! Elements on their way to a card: on the host already, or being read from disk by another thread.

use std::panic::resume_unwind;
use std::thread::{self, JoinHandle};

use crate::Result;
use crate::context::dry_run;
use crate::memory::array::Array;

pub(crate) enum HostSlice {
    Ready(Array),
    Reading(Reader),
}

/// The thread allocates and frees nothing, so the ledger does not depend on its timing.
pub(crate) struct Reader(Option<JoinHandle<(Result<()>, Vec<Array>)>>);

impl HostSlice {
    /// Has `read` fill the first of `buffers`. The others are its scratch space.
    pub fn read(
        mut buffers: Vec<Array>,
        read: impl FnOnce(&mut [Array]) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        if dry_run::is_running() {
            return read(&mut buffers).map(|()| Self::Ready(buffers.swap_remove(0)));
        }
        let thread = thread::Builder::new().name("weight-reader".into());
        Ok(Self::Reading(Reader(Some(thread.spawn(move || (read(&mut buffers), buffers))?))))
    }

    pub fn finish(self) -> Result<Array> {
        match self {
            Self::Ready(values) => Ok(values),
            Self::Reading(mut reader) => {
                let joined = reader.0.take().expect("present until finished").join();
                let (outcome, mut buffers) = joined.unwrap_or_else(|panic| resume_unwind(panic));
                outcome.map(|()| buffers.swap_remove(0))
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // Nobody wants the elements, and so nobody wants a failure to read them.
        drop(self.0.take().map(JoinHandle::join));
    }
}
