//! A card's buffers, and the driver's pool that they come from.

use std::sync::Arc;

use candle_core::{CudaDevice, Device};
use cudarc::driver::result::{device, mem_get_info, mem_pool};
use cudarc::driver::sys::{CUmemPool_attribute, CUmemoryPool};
use cudarc::driver::{DevicePtr, DeviceRepr};
use half::{bf16, f16};

use super::recording::{self, Recorded};
use super::status::Status;
use super::{Gpu, candle, cards, flash, time_loop};
use crate::traits::{FinishDownload, FinishUpload, Memory};
use crate::{
    AttentionPath, Buffer, DType, Diagnostics, Element, Error, Location, Result, View, ViewMut,
};

impl Memory for Gpu {
    fn location(&self) -> Location {
        Location::Cuda(self.card.ordinal)
    }

    fn candle_device(&self) -> Device {
        Device::Cuda(self.device.clone())
    }

    fn check_candle_kernels(&self) -> Result<()> {
        candle::check_kernels(&self.card)
    }

    fn allocate(&self, dtype: DType, len: usize) -> Result<Buffer> {
        match dtype {
            DType::F32 => self.allocate_of::<f32>(len),
            DType::F16 => self.allocate_of::<f16>(len),
            DType::BF16 => self.allocate_of::<bf16>(len),
            DType::U32 => self.allocate_of::<u32>(len),
        }
    }

    fn upload(&self, source: View<'_>, out: ViewMut<'_>) -> Result<()> {
        self.staging.lock().upload(source, out)
    }

    fn download(&self, copies: &mut [(View<'_>, ViewMut<'_>)]) -> Result<()> {
        self.staging.lock().download(copies)
    }

    fn begin_upload(&self, source: View<'_>, out: ViewMut<'_>) -> Result<FinishUpload> {
        if let Some(mut copy) = self.copy_streams.upload(source, &out)? {
            return Ok(Box::new(move || copy.finish()));
        }
        self.upload(source, out)?;
        Ok(Box::new(|| Ok(())))
    }

    fn begin_download(&self, source: View<'_>) -> Result<FinishDownload> {
        if let Some(copy) = self.copy_streams.download(source)? {
            return Ok(Box::new(move |out| copy.finish_download(out)));
        }
        // Copying only when the download is finished needs no host memory meanwhile.
        let (allocation, address) = (source.allocation().cloned(), source.address());
        let (len, dtype, card) = (source.len(), source.dtype(), source.location());
        let staging = self.staging.clone();
        Ok(Box::new(move |out| {
            // SAFETY: the allocation keeps the elements alive. The card may have written to them
            // meanwhile, which changes only the values: the host never dereferences a card's
            // address.
            let source = unsafe { View::new(allocation.as_ref(), address, len, dtype, card) };
            staging.lock().download(&mut [(source, out)])
        }))
    }

    fn packed_len(&self, _rows: usize, _columns: usize) -> Option<usize> {
        None
    }

    fn attention_path(&self, dtype: DType, head_width: usize) -> Result<AttentionPath> {
        flash::attention_path(self, dtype, head_width)
    }

    fn workspace_bytes(&self) -> usize {
        self.staging.lock().bytes() + self.copy_streams.bytes()
    }

    fn diagnostics(&self) -> Diagnostics {
        Diagnostics { versions: cards::versions(), unused_kernels: self.functions.unused() }
    }

    fn context_bytes(&self) -> Option<usize> {
        let reserved = self.pool.as_ref()?.reserved_bytes().ok()?;
        cards::process_bytes(&self.card)?.checked_sub(reserved)
    }

    fn obtainable_bytes(&self) -> Result<Option<usize>> {
        self.queue.stream.bind()?;
        let (free, _total) = mem_get_info().named("cuMemGetInfo")?;
        Ok(Some(free + self.pool.as_ref().map_or(Ok(0), Pool::reserved_bytes)?))
    }

    fn limit_cache(&self, bytes: Option<usize>) -> Result<()> {
        self.queue.stream.bind()?;
        self.pool.as_ref().map_or(Ok(()), |pool| pool.keep_at_most(bytes.unwrap_or(usize::MAX)))
    }

    fn set_blas_workspace(&self, bytes: usize) -> Result<()> {
        // Graphs hold the workspace's address, so they go, and none is captured meanwhile.
        let mut graphs = self.graphs.lock();
        graphs.release();
        self.queue.blas.set_workspace(None);
        let workspace = (bytes > 0).then(|| self.allocate(DType::F32, bytes / 4)).transpose()?;
        self.queue.blas.set_workspace(workspace);
        Ok(())
    }

    fn release(&self) -> Result<()> {
        self.copy_streams.release()?;
        // This waits for the stream. Only after that does the pool count queued frees as idle.
        self.staging.lock().release()?;
        self.graphs.lock().release();
        self.pool.as_ref().map_or(Ok(()), |pool| pool.trim_to(0))
    }

    fn begin_recording(&self) {
        if self.graphs.lock().is_enabled {
            recording::begin(self);
        }
    }

    fn run_recording(&self, table: Option<ViewMut<'_>>) -> Result<()> {
        let Recorded { calls, allocations: _allocations } = recording::end(self);
        time_loop::run(self, &calls, table)
    }

    fn drop_recording(&self) {
        recording::end(self);
    }
}

impl Gpu {
    fn allocate_of<T: Element + DeviceRepr>(&self, len: usize) -> Result<Buffer> {
        let bytes = len.saturating_mul(size_of::<T>());
        // cudarc does not check its own product for overflow.
        if bytes > self.card.total_bytes {
            return Err(Error::OutOfMemory { bytes });
        }
        let allocate = || {
            // A driver without pools refuses zero bytes.
            // SAFETY: every bit pattern is a value of `T`, and the contract promises none in particular.
            let slice = unsafe { self.device.cuda_stream().alloc::<T>(len.max(1)) };
            slice.allocating(bytes, "cuMemAllocAsync")
        };
        let slice = match (allocate(), &self.pool) {
            // The pool joins and returns freed blocks only after a wait.
            (Err(Error::OutOfMemory { .. }), Some(pool)) => {
                self.queue.stream.wait_even_if_recording()?;
                pool.trim_to(0)?;
                allocate()?
            }
            (outcome, _) => outcome?,
        };
        let address = slice.device_ptr(slice.stream()).0 as usize;
        // SAFETY: the slice is new, and has at least `len` elements.
        Ok(unsafe { Buffer::new(Arc::new(slice), address, len, T::DTYPE, self.location()) })
    }
}

/// The driver's stream-ordered pool for one card.
pub(super) struct Pool(CUmemoryPool);

// SAFETY: the handle lives as long as the process, and the driver takes it from any thread.
unsafe impl Send for Pool {}
// SAFETY: the driver locks the pool itself.
unsafe impl Sync for Pool {}

impl Pool {
    /// The card's pool, if it has one.
    pub fn of(device: &CudaDevice) -> Result<Option<Self>> {
        let stream = device.cuda_stream();
        if !stream.context().has_async_alloc() {
            return Ok(None);
        }
        // SAFETY: the handle came from the driver.
        let pool = unsafe { device::get_mem_pool(stream.context().cu_device()) };
        let pool = Self(pool.named("cuDeviceGetMemPool")?);
        // By default each wait frees all idle memory, so each step would allocate again.
        pool.keep_at_most(usize::MAX)?;
        Ok(Some(pool))
    }

    /// Frees idle memory while the pool holds more than `bytes`, now and at each wait.
    pub fn keep_at_most(&self, bytes: usize) -> Result<()> {
        let attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        let mut threshold = bytes as u64;
        // SAFETY: the pool is valid, and the attribute is a 64-bit number.
        unsafe { mem_pool::set_attribute(self.0, attribute, (&raw mut threshold).cast()) }
            .named("cuMemPoolSetAttribute")?;
        self.trim_to(bytes)
    }

    fn trim_to(&self, bytes: usize) -> Result<()> {
        // SAFETY: the pool is valid, and keeps whatever is in use.
        unsafe { mem_pool::trim_to(self.0, bytes) }.named("cuMemPoolTrimTo")
    }

    fn reserved_bytes(&self) -> Result<usize> {
        let attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
        let mut bytes = 0u64;
        // SAFETY: the pool is valid, and the attribute is a 64-bit number.
        unsafe { mem_pool::get_attribute(self.0, attribute, (&raw mut bytes).cast()) }
            .named("cuMemPoolGetAttribute")?;
        Ok(bytes as usize)
    }
}
