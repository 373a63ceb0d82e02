//! Copies between a card's buffers and candle's tensors on that card, on the stream that both use.

use std::sync::Arc;

use candle_core::cuda::CudaStorageSlice;
use candle_core::{CudaDevice, CudaStorage, Device, Storage, Tensor};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, sys};

use super::status::Status;
use super::stream::Stream;
use crate::{Error, Result, View, ViewMut};

/// Where a candle storage's elements are.
pub(crate) struct Located<'a> {
    pub len: usize,
    address: usize,
    stream: &'a Arc<CudaStream>,
}

pub(crate) fn locate(storage: &CudaStorage) -> Result<Located<'_>> {
    fn of<T>(slice: &CudaSlice<T>) -> Located<'_> {
        let stream = slice.stream();
        Located { len: slice.len(), address: slice.device_ptr(stream).0 as usize, stream }
    }
    match &storage.slice {
        CudaStorageSlice::F32(slice) => Ok(of(slice)),
        CudaStorageSlice::F16(slice) => Ok(of(slice)),
        CudaStorageSlice::BF16(slice) => Ok(of(slice)),
        CudaStorageSlice::U32(slice) => Ok(of(slice)),
        _ => Err(Error::foreign_device()),
    }
}

/// `source` must have passed its check.
pub(crate) fn copy_to(card: CudaDevice, source: View<'_>) -> Result<Tensor> {
    let stream = Stream::of(&card);
    let tensor = Tensor::zeros(source.len(), source.dtype().into(), &Device::Cuda(card))?;
    if let Storage::Cuda(storage) = &*tensor.storage_and_layout().0 {
        // SAFETY: the tensor is new, and as large as the view.
        unsafe { copy(&stream, source.address(), locate(storage)?.address, source.byte_len()) }?;
    }
    Ok(tensor)
}

/// Copies the elements from `start` on. `out` and the storage must have passed their checks.
pub(crate) fn copy_from(
    card: &CudaDevice,
    storage: &CudaStorage,
    start: usize,
    out: ViewMut<'_>,
) -> Result<()> {
    let (source, out) = (locate(storage)?, out.view());
    if !Arc::ptr_eq(source.stream, &card.cuda_stream()) {
        return Err(Error::foreign_device());
    }
    let from = source.address + start * out.dtype().bytes();
    // SAFETY: the checks keep the range inside the storage and the view. Whatever candle does to
    // the storage afterwards, a free included, is queued after the copy.
    unsafe { copy(&Stream::of(card), from, out.address(), out.byte_len()) }
}

/// # Safety
/// Both ranges must be allocated on the stream's card, and must not overlap.
unsafe fn copy(stream: &Stream, from: usize, to: usize, bytes: usize) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    // SAFETY: as the caller promises.
    unsafe { sys::cuMemcpyDtoDAsync_v2(to as u64, from as u64, bytes, stream.bind()?) }
        .result()
        .named("cuMemcpyDtoDAsync")
}
