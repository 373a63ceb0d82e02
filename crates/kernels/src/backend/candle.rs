//! Copies to and from candle's tensors.
//!
//! Memory is never shared with candle, whose in-place ops let any holder of a tensor overwrite or
//! free its storage from safe code.

use candle_core::{CpuStorage, Device, Layout, Storage, Tensor, WithDType};
use half::{bf16, f16};

use crate::{Backend, DType, Element, Error, Result, View, ViewMut};

impl Backend {
    /// Copies a view on this device to a new one-dimensional tensor on
    /// [`candle_device`](Self::candle_device).
    pub fn copy_to_candle(&self, source: View<'_>) -> Result<Tensor> {
        #[cfg(feature = "cuda")]
        if let Device::Cuda(card) = self.candle_device() {
            let check = self.check("copy_to_candle", self.location());
            check.exactly("source", source, source.len())?;
            return crate::cuda::candle::copy_to(card, source);
        }
        match source.dtype() {
            DType::F32 => self.download_to_candle::<f32>(source),
            DType::F16 => self.download_to_candle::<f16>(source),
            DType::BF16 => self.download_to_candle::<bf16>(source),
            DType::U32 => self.download_to_candle::<u32>(source),
        }
    }

    fn download_to_candle<T: Element + WithDType>(&self, source: View<'_>) -> Result<Tensor> {
        let mut elements: Vec<T> = bytemuck::allocation::try_zeroed_vec(source.len())
            .map_err(|()| Error::OutOfMemory { bytes: source.byte_len() })?;
        self.download(&mut [(source, elements.as_mut_slice().into())])?;
        Ok(Tensor::from_vec(elements, source.len(), &Device::Cpu)?)
    }

    /// Copies a tensor's elements, in row-major order and from any device, to this one.
    pub fn copy_from_candle(&self, tensor: &Tensor, out: ViewMut<'_>) -> Result<()> {
        let (check, dtype) =
            (self.check("copy_from_candle", self.location()), check_candle(tensor)?);
        let len = check.count(tensor.dims())?;
        check.typed("out", &out, dtype, len)?;
        if len == 0 {
            return Ok(());
        }
        let mut tensor = tensor.detach().contiguous()?;
        if !tensor.device().same_device(&self.candle_device()) {
            // Another candle device has its own stream, even on the same card.
            tensor = tensor.to_device(&Device::Cpu)?;
        }
        // Check again under the lock: another thread may have replaced the storage meanwhile.
        let (storage, layout) = tensor.storage_and_layout();
        check_storage(&storage, layout, tensor.dtype())?;
        let range = layout.start_offset()..layout.start_offset() + len;
        match &*storage {
            Storage::Cpu(CpuStorage::F32(elements)) => self.upload(elements[range].into(), out),
            Storage::Cpu(CpuStorage::F16(elements)) => self.upload(elements[range].into(), out),
            Storage::Cpu(CpuStorage::BF16(elements)) => self.upload(elements[range].into(), out),
            Storage::Cpu(CpuStorage::U32(elements)) => self.upload(elements[range].into(), out),
            #[cfg(feature = "cuda")]
            Storage::Cuda(storage) => {
                let card = self.candle_device();
                crate::cuda::candle::copy_from(card.as_cuda_device()?, storage, range.start, out)
            }
            _ => Err(Error::foreign_device()),
        }
    }
}

/// Returns a tensor's element type. Fails if tealight lacks the type, or if the storage is too
/// short for the shape, which candle never checks.
pub fn check_candle(tensor: &Tensor) -> Result<DType> {
    let dtype = match tensor.dtype() {
        candle_core::DType::F32 => DType::F32,
        candle_core::DType::F16 => DType::F16,
        candle_core::DType::BF16 => DType::BF16,
        candle_core::DType::U32 => DType::U32,
        other => {
            return Err(Error::bad_tensor(&format!(
                "tealight takes tensors of f32, f16, bf16 and u32, but this one is of {}. Convert \
                 it with `to_dtype`",
                other.as_str()
            )));
        }
    };
    let (storage, layout) = tensor.storage_and_layout();
    check_storage(&storage, layout, tensor.dtype()).map(|()| dtype)
}

fn check_storage(storage: &Storage, layout: &Layout, dtype: candle_core::DType) -> Result<()> {
    let mismatch = |found: String| {
        Error::bad_tensor(&format!(
            "a tensor of {:?} in {} has a storage of {found}. Mend the custom op that made or \
             changed it",
            layout.dims(),
            dtype.as_str(),
        ))
    };
    if storage.dtype() != dtype {
        return Err(mismatch(storage.dtype().as_str().into()));
    }
    let stored = match storage {
        Storage::Cpu(CpuStorage::F32(elements)) => elements.len(),
        Storage::Cpu(CpuStorage::F16(elements)) => elements.len(),
        Storage::Cpu(CpuStorage::BF16(elements)) => elements.len(),
        Storage::Cpu(CpuStorage::U32(elements)) => elements.len(),
        #[cfg(feature = "cuda")]
        Storage::Cuda(storage) => crate::cuda::candle::locate(storage)?.len,
        _ => return Err(Error::foreign_device()),
    };
    let steps = layout.dims().iter().zip(layout.stride());
    let last = steps.fold(layout.start_offset(), |last, (&size, &stride)| {
        last.saturating_add(size.saturating_sub(1).saturating_mul(stride))
    });
    if last >= stored && !layout.dims().contains(&0) {
        return Err(mismatch(format!("{stored} elements, and needs {}", last.saturating_add(1))));
    }
    Ok(())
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
