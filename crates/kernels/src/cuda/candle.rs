//! Copies between a card's buffers and candle's tensors on that card, on the stream that both use.

use std::sync::Arc;

use candle_core::cuda::{CudaStorageSlice, kernels};
use candle_core::{CudaDevice, CudaStorage, Device, Storage, Tensor};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, sys};

use super::status::Status;
use super::stream::Stream;
use crate::{Card, Error, Result, View, ViewMut};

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

/// From 9.0 on, candle builds its kernels for one capability, as `sm_90a`, or for one family.
/// tealight's own also run on later cards, so only what uses candle is refused.
pub(super) fn check_kernels(card: &Card) -> Result<()> {
    let Card { ordinal, name, capability: (major, minor), .. } = card;
    let target = target_of(kernels::AFFINE.ptx());
    if runs_on(target, card.capability) {
        return Ok(());
    }
    let reason = format!(
        "candle's kernels were built for sm_{target} alone, and cuda:{ordinal} ({name}) has compute \
         capability {major}.{minor}. Build again with CUDA_COMPUTE_CAP={major}{minor}, or with \
         CUDA_COMPUTE_CAP=89 for a program that runs on both"
    );
    Err(Error::Unavailable { reason })
}

/// The `90a` of `.target sm_90a`.
fn target_of(ptx: &str) -> &str {
    let rest = ptx.split_once(".target sm_").map_or("", |(_, rest)| rest);
    rest.split(|letter: char| !letter.is_ascii_alphanumeric()).next().unwrap_or_default()
}

fn runs_on(target: &str, (major, minor): (u32, u32)) -> bool {
    let Ok(built) = target.trim_end_matches(['a', 'f']).parse::<u32>() else { return true };
    let own = 10 * major + minor;
    match target.chars().last() {
        Some('a') => own == built,
        Some('f') => own >= built && major == built / 10,
        _ => own >= built,
    }
}

#[cfg(test)]
mod tests {
    use super::super::Gpu;
    use super::*;

    #[test]
    fn a_target_with_a_letter_runs_on_no_later_family() {
        for (target, capability, runs) in [
            ("89", (12, 0), true),
            ("90a", (9, 0), true),
            ("90a", (10, 0), false),
            ("100a", (10, 3), false),
            ("100f", (10, 3), true),
            ("100f", (12, 0), false),
        ] {
            assert_eq!(runs_on(target, capability), runs, "{target} on {capability:?}");
        }
    }

    #[test]
    fn the_driver_refuses_the_same_targets() -> Result<()> {
        let gpu = Gpu::open(0)?;
        for target in ["75", "90a", "120a"] {
            let version = if target == "120a" { "8.7" } else { "8.0" };
            let ptx = format!(
                ".version {version}\n.target sm_{target}\n.address_size 64\n\
                 .visible .entry nothing() {{ ret; }}"
            );
            let loads = gpu.device.get_or_load_custom_func("nothing", target, &ptx).is_ok();
            assert_eq!(runs_on(target_of(&ptx), gpu.card.capability), loads, "{target}");
        }
        check_kernels(&gpu.card)
    }
}
