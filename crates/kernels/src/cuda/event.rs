//! A point in one stream's work, which other streams and the host can wait for.

use cudarc::driver::result::{event, stream};
use cudarc::driver::sys::{CUevent, CUevent_flags, CUevent_wait_flags};

use super::status::Status;
use super::stream::Stream;
use crate::Result;

pub(crate) struct Event {
    handle: CUevent,
    stream: Stream,
}

// SAFETY: the driver takes the handle from any thread, and each method binds its context.
unsafe impl Send for Event {}
// SAFETY: the driver locks the event itself.
unsafe impl Sync for Event {}

impl Event {
    /// A new event, which counts as complete until it is recorded.
    pub fn on(stream: &Stream) -> Result<Self> {
        stream.bind()?;
        let handle = event::create(CUevent_flags::CU_EVENT_DISABLE_TIMING);
        Ok(Self { handle: handle.named("cuEventCreate")?, stream: stream.clone() })
    }

    /// Places the event after the work that its stream has queued so far.
    pub fn record(&self) -> Result<()> {
        // SAFETY: `self` keeps both handles alive.
        unsafe { event::record(self.handle, self.stream.bind()?) }.named("cuEventRecord")
    }

    /// Makes the work that `other` queues from now on wait for the event as last recorded.
    pub fn make_wait(&self, other: &Stream) -> Result<()> {
        let flags = CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // A wait cannot reorder recorded calls, and a transfer may end during a recording.
        let other = other.bind_even_if_recording()?;
        // SAFETY: both handles are alive.
        unsafe { stream::wait_event(other, self.handle, flags) }.named("cuStreamWaitEvent")
    }

    /// Also false if the driver cannot tell.
    pub fn is_complete(&self) -> bool {
        // SAFETY: the handle is alive.
        self.stream.bind().is_ok() && unsafe { event::query(self.handle) }.is_ok()
    }

    pub fn wait(&self) -> Result<()> {
        self.stream.bind()?;
        // SAFETY: the handle is alive.
        unsafe { event::synchronize(self.handle) }.named("cuEventSynchronize")
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.stream.bind_even_if_recording().is_ok() {
            // SAFETY: this is the handle's last use. The driver honours the waits already queued.
            let _ = unsafe { event::destroy(self.handle) };
        }
    }
}
