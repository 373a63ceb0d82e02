//! A CUDA stream, usable from any thread.

use std::sync::Arc;

use candle_core::CudaDevice;
use cudarc::driver::sys::CUstream;
use cudarc::driver::{CudaStream, result};

use super::recording;
use super::status::Status;
use crate::Result;

#[derive(Clone)]
pub(crate) struct Stream(Arc<CudaStream>);

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Stream {
    pub fn of(device: &CudaDevice) -> Self {
        Self(device.cuda_stream())
    }

    /// A new stream on the same card, not ordered with this one.
    pub fn new_side(&self) -> Result<Self> {
        self.0.context().new_stream().map(Self).named("cuStreamCreate")
    }

    /// Binds the context and returns the handle. Fails while this thread is recording.
    pub fn bind(&self) -> Result<CUstream> {
        recording::expect_none_open()?;
        self.bind_even_if_recording()
    }

    /// Makes the card's context this thread's current one, and gives the stream's handle.
    ///
    /// cudarc's own binding also returns any error that an earlier drop stored, which could stop an
    /// update halfway. The next allocation reports such an error instead.
    pub fn bind_even_if_recording(&self) -> Result<CUstream> {
        // SAFETY: the stream keeps its context alive.
        unsafe { result::ctx::set_current(self.0.context().cu_ctx()) }.named("cuCtxSetCurrent")?;
        Ok(self.0.cu_stream())
    }

    /// Returns when all that was queued has run.
    pub fn wait(&self) -> Result<()> {
        recording::expect_none_open()?;
        self.wait_even_if_recording()
    }

    /// The same, for a caller that needs nothing of what this thread has recorded.
    pub fn wait_even_if_recording(&self) -> Result<()> {
        let stream = self.bind_even_if_recording()?;
        // SAFETY: `self` keeps the stream alive.
        unsafe { result::stream::synchronize(stream) }.named("cuStreamSynchronize")
    }
}
