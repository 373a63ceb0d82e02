//! A CUDA stream, usable from any thread.

use std::sync::Arc;

use candle_core::CudaDevice;
use cudarc::cublas::CudaBlas;
use cudarc::driver::sys::CUstream;
use cudarc::driver::{CudaStream, result};

use super::recording;
use super::status::Status;
use crate::Result;

#[derive(Clone)]
pub(crate) struct Stream(Arc<CudaStream>);

impl Stream {
    pub fn of(device: &CudaDevice) -> Self {
        Self(device.cuda_stream())
    }

    /// A new stream on the same card, not ordered with this one.
    pub fn new_side(&self) -> Result<Self> {
        self.0.context().new_stream().map(Self).named("cuStreamCreate")
    }

    /// A cuBLAS handle that works on this stream.
    pub fn new_blas(&self) -> Result<Arc<CudaBlas>> {
        CudaBlas::new(self.0.clone()).map(Arc::new).named("cublasCreate")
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
        // SAFETY: `self` keeps the stream alive.
        unsafe { result::stream::synchronize(self.bind()?) }.named("cuStreamSynchronize")
    }
}
