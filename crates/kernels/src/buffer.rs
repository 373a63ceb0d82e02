//! One allocation, held as a candle tensor so that it can cross to and from candle without a copy.

use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, Ordering},
};

use candle_core::{CpuStorage, DeviceLocation, InplaceOp1, Layout, Storage, Tensor};
use half::{bf16, f16};

use crate::{DType, Element, Error, Location, Result, View, ViewMut};

/// A cache line, and the widest SIMD vector.
const ALIGNMENT: usize = 64;

/// A run of elements on one device.
#[derive(Debug)]
pub struct Buffer {
    /// One-dimensional and contiguous. A phantom has none.
    tensor: Option<Tensor>,
    len: usize,
    address: usize,
    dtype: DType,
    location: Location,
    /// Set once candle code may hold the storage too. From then on the buffer is never written.
    is_shared: AtomicBool,
}

impl Buffer {
    /// Zeros on the host. Pages that are never touched never become resident.
    pub(crate) fn on_host(dtype: DType, len: usize) -> Result<Self> {
        match dtype {
            DType::F32 => Self::zeros_of::<f32>(len),
            DType::F16 => Self::zeros_of::<f16>(len),
            DType::BF16 => Self::zeros_of::<bf16>(len),
            DType::U32 => Self::zeros_of::<u32>(len),
        }
    }

    /// A buffer with a size and no memory.
    pub fn phantom(location: Location, dtype: DType, len: usize) -> Result<Self> {
        /// More than any machine has, and little enough that sums of sizes do not overflow.
        const MOST_BYTES: usize = usize::MAX >> 12;
        match len.saturating_mul(dtype.bytes()) {
            bytes @ MOST_BYTES.. => Err(Error::OutOfMemory { bytes }),
            _ => {
                Ok(Self { tensor: None, len, address: 0, dtype, location, is_shared: false.into() })
            }
        }
    }

    fn zeros_of<T: Element + candle_core::WithDType>(len: usize) -> Result<Self> {
        let padded = len.saturating_add(ALIGNMENT / size_of::<T>());
        let elements: Vec<T> = bytemuck::allocation::try_zeroed_vec(padded)
            .map_err(|()| Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })?;
        let skip = elements.as_ptr().addr().wrapping_neg() % ALIGNMENT / size_of::<T>();
        let whole = Tensor::from_vec(elements, padded, &candle_core::Device::Cpu)?;
        Self::owning(whole.narrow(0, skip, len)?)
    }

    /// Takes a one-dimensional tensor whose storage nothing else refers to.
    pub(crate) fn owning(tensor: Tensor) -> Result<Self> {
        let mut buffer = Self::from_candle(&tensor)?;
        if buffer.location == Location::Cpu {
            // A pointer may only be written through if it came from a mutable borrow.
            let finder = WritableAddress(Cell::new(0));
            tensor.inplace_op1(&finder)?;
            buffer.address = finder.0.get();
        }
        *buffer.is_shared.get_mut() = false;
        Ok(buffer)
    }

    /// Wraps a tensor's storage, for reading only. Only a strided tensor is copied.
    pub fn from_candle(tensor: &Tensor) -> Result<Self> {
        let tensor = tensor.detach().contiguous()?.flatten_all()?;
        let dtype = match tensor.dtype() {
            candle_core::DType::F32 => DType::F32,
            candle_core::DType::F16 => DType::F16,
            candle_core::DType::BF16 => DType::BF16,
            candle_core::DType::U32 => DType::U32,
            other => return Err(candle_core::Error::UnsupportedDTypeForOp(other, "wrap").into()),
        };
        let location = match tensor.device().location() {
            DeviceLocation::Cuda { gpu_id } => Location::Cuda(gpu_id),
            _ => Location::Cpu,
        };
        let address = readable_address(&tensor)?;
        let (len, is_shared) = (tensor.elem_count(), AtomicBool::new(true));
        Ok(Self { tensor: Some(tensor), len, address, dtype, location, is_shared })
    }

    /// The elements as a one-dimensional candle tensor, without a copy.
    pub fn share(&self) -> Result<Tensor> {
        self.is_shared.store(true, Ordering::Relaxed);
        self.tensor.clone().ok_or(Error::Phantom)
    }

    /// Whether candle code may hold the storage too.
    pub fn is_shared(&self) -> bool {
        self.is_shared.load(Ordering::Relaxed)
    }

    /// The elements, for reading.
    pub fn view(&self) -> View<'_> {
        if self.tensor.is_none() {
            return View::phantom(self.len, self.dtype, self.location);
        }
        // SAFETY: `tensor` keeps the storage alive, and tealight writes only through `&mut self`.
        // Like every holder of a candle tensor, a shared buffer relies on the other holders not
        // to run an in-place op on it.
        unsafe { View::new(self.address, self.len, self.dtype, self.location) }
    }

    /// The elements, for writing, unless the buffer is shared.
    pub fn view_mut(&mut self) -> Option<ViewMut<'_>> {
        // SAFETY: nothing else refers to the storage, and `self` is borrowed exclusively.
        (!self.is_shared()).then(|| unsafe { ViewMut::new(self.view()) })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.view_mut().into_iter().for_each(crate::cpu::pages::discard);
    }
}

impl From<DType> for candle_core::DType {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::F32,
            DType::F16 => Self::F16,
            DType::BF16 => Self::BF16,
            DType::U32 => Self::U32,
        }
    }
}

fn readable_address(tensor: &Tensor) -> Result<usize> {
    let (storage, layout) = tensor.storage_and_layout();
    let start = match &*storage {
        Storage::Cpu(CpuStorage::F32(elements)) => elements.as_ptr().expose_provenance(),
        Storage::Cpu(CpuStorage::F16(elements)) => elements.as_ptr().expose_provenance(),
        Storage::Cpu(CpuStorage::BF16(elements)) => elements.as_ptr().expose_provenance(),
        Storage::Cpu(CpuStorage::U32(elements)) => elements.as_ptr().expose_provenance(),
        #[cfg(feature = "cuda")]
        Storage::Cuda(storage) => crate::cuda::address(storage)?,
        _ => {
            let reason = "tealight cannot reach this tensor's device. Move it to the CPU first";
            return Err(Error::Unavailable { reason: reason.into() });
        }
    };
    Ok(start + layout.start_offset() * tensor.dtype().size_in_bytes())
}

struct WritableAddress(Cell<usize>);

impl InplaceOp1 for WritableAddress {
    fn name(&self) -> &'static str {
        "address"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> candle_core::Result<()> {
        fn first<T>(elements: &mut [T], layout: &Layout) -> usize {
            elements[layout.start_offset()..].as_mut_ptr().expose_provenance()
        }
        self.0.set(match storage {
            CpuStorage::F32(elements) => first(elements, layout),
            CpuStorage::F16(elements) => first(elements, layout),
            CpuStorage::BF16(elements) => first(elements, layout),
            CpuStorage::U32(elements) => first(elements, layout),
            _ => candle_core::bail!("a buffer holds floats or ids"),
        });
        Ok(())
    }
}
