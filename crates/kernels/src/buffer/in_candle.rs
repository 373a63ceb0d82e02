//! A buffer's elements as a candle tensor, so that they cross to and from candle without a copy.

use std::{
    cell::Cell,
    ops::Range,
    sync::atomic::{AtomicBool, Ordering},
};

use candle_core::{CpuStorage, DeviceLocation, InplaceOp1, Layout, Tensor, WithDType};

use super::Buffer;
use crate::{DType, Error, Location, Result};

/// One-dimensional and contiguous.
pub(super) type Storage = Tensor;

impl Buffer {
    pub(super) fn holding<T: WithDType>((elements, place): (Vec<T>, Range<usize>)) -> Result<Self> {
        let len = elements.len();
        let whole = Tensor::from_vec(elements, len, &candle_core::Device::Cpu)?;
        Self::owning(whole.narrow(0, place.start, place.len())?)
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
        Ok(Self { storage: Some(tensor), len, address, dtype, location, is_shared })
    }

    /// The elements as a one-dimensional candle tensor, without a copy.
    pub fn share(&self) -> Result<Tensor> {
        self.is_shared.store(true, Ordering::Relaxed);
        self.storage.clone().ok_or(Error::Phantom)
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
    use candle_core::Storage;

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
