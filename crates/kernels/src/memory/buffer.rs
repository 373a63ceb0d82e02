//! One allocation on any device.

use std::any::Any;
use std::sync::Arc;

use half::{bf16, f16};
use memmap2::MmapMut;
use tealight_sys::{HUGE_PAGE_BYTES, platform};

use crate::{DType, Element, Error, Location, Result, View, ViewMut};

/// A cache line, and the widest SIMD vector.
const ALIGNMENT: usize = 64;

/// Keeps a buffer's memory allocated, without access to it. Work on a card that continues after its
/// call has returned holds a clone.
pub(crate) type Allocation = Arc<dyn Any + Send + Sync>;

/// An array of elements on one device, accessible only through its views.
#[derive(Debug)]
pub struct Buffer {
    /// `None` for a meta buffer.
    allocation: Option<Allocation>,
    len: usize,
    address: usize,
    dtype: DType,
    location: Location,
}

impl Buffer {
    /// # Safety
    /// `allocation` must own `len` aligned elements at `address`, which nothing else can reach.
    pub(crate) unsafe fn new(
        allocation: Allocation,
        address: usize,
        len: usize,
        dtype: DType,
        location: Location,
    ) -> Self {
        Self { allocation: Some(allocation), len, address, dtype, location }
    }

    /// Zeros on the host. Pages that are never touched never become resident.
    pub(crate) fn on_host(dtype: DType, len: usize) -> Result<Self> {
        match dtype {
            _ if len >= HUGE_PAGE_BYTES / dtype.bytes() => Self::mapped(dtype, len),
            DType::F32 => Self::zeros::<f32>(len),
            DType::F16 => Self::zeros::<f16>(len),
            DType::BF16 => Self::zeros::<bf16>(len),
            DType::U32 => Self::zeros::<u32>(len),
        }
    }

    /// Pages of its own, from the start of a huge one. The allocator would write the zeros itself,
    /// on one thread and a small page at a time: a quarter of a step under a tight budget.
    fn mapped(dtype: DType, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(dtype.bytes());
        let mut pages = MmapMut::map_anon(bytes.saturating_add(HUGE_PAGE_BYTES))
            .map_err(|_| Error::OutOfMemory { bytes })?;
        // A huge page across the buffer's end would be resident, and in no ledger.
        platform().avoid_huge_pages(&pages);
        let skip = pages.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        let address = pages[skip..skip + bytes].as_mut_ptr().expose_provenance();
        // SAFETY: the range is inside the mapping, which does not move with its handle.
        Ok(unsafe { Self::new(Arc::new(pages), address, len, dtype, Location::Cpu) })
    }

    fn zeros<T: Element>(len: usize) -> Result<Self> {
        let padded = len.saturating_add(ALIGNMENT / size_of::<T>());
        let mut elements: Vec<T> = bytemuck::allocation::try_zeroed_vec(padded)
            .map_err(|()| Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })?;
        let skip = elements.as_ptr().addr().wrapping_neg() % ALIGNMENT / size_of::<T>();
        let address = elements[skip..skip + len].as_mut_ptr().expose_provenance();
        // SAFETY: the range is inside the vector, whose elements do not move with it.
        Ok(unsafe { Self::new(Arc::new(elements), address, len, T::DTYPE, Location::Cpu) })
    }

    /// A buffer with a size and no memory.
    pub fn meta(location: Location, dtype: DType, len: usize) -> Result<Self> {
        /// More than any machine has, and little enough that sums of sizes do not overflow.
        const MAX_BYTES: usize = usize::MAX >> 12;
        match len.saturating_mul(dtype.bytes()) {
            bytes @ MAX_BYTES.. => Err(Error::OutOfMemory { bytes }),
            _ => Ok(Self { allocation: None, len, address: 0, dtype, location }),
        }
    }

    /// Whether a [`Transfer`](crate::Transfer), a [`Recording`](crate::Recording) or a
    /// [`CollectiveCall`](crate::CollectiveCall) still uses the memory, which then must not be
    /// reused.
    pub fn is_busy(&self) -> bool {
        self.allocation.as_ref().is_some_and(|allocation| Arc::strong_count(allocation) > 1)
    }

    /// The elements, for reading.
    pub fn view(&self) -> View<'_> {
        if self.allocation.is_none() {
            return View::meta(self.len, self.dtype, self.location);
        }
        let allocation = self.allocation.as_ref();
        // SAFETY: the allocation keeps the elements alive, and writing takes `&mut self`.
        unsafe { View::new(allocation, self.address, self.len, self.dtype, self.location) }
    }

    /// The elements, for writing.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        // SAFETY: only this buffer gives views of the elements, and it is borrowed exclusively.
        unsafe { ViewMut::new(self.view()) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        platform().discard_pages(self.view_mut().host_bytes().unwrap_or_default());
    }
}
