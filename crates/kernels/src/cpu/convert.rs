//! Views as slices, and conversion between float32 and the 16-bit types.

use std::iter::zip;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::isa::vectorized;
use crate::{DType, Element, View, ViewMut};

/// The most floats that are copied without `memcpy`.
const MAX_SHORT: usize = 1024;

/// The elements of a view whose type and device have been checked.
#[inline]
pub(super) fn slice<T: Element>(view: View<'_>) -> &[T] {
    view.on_host().expect("the type was checked")
}

/// As [`slice`], for writing.
#[inline]
pub(super) fn slice_mut<T: Element>(view: ViewMut<'_>) -> &mut [T] {
    view.on_host().expect("the type was checked")
}

/// Copies between views of one length. If their types differ, one of them must be float32.
#[inline]
pub(super) fn copy(source: View<'_>, out: ViewMut<'_>) {
    use DType::*;
    match (source.dtype(), out.view().dtype()) {
        (F32, F32) => copy_floats(slice(source), slice_mut(out)),
        (U32, _) => slice_mut::<u32>(out).copy_from_slice(slice(source)),
        (F16, F32) => widen_f16(slice(source), slice_mut(out)),
        (F32, F16) => narrow_f16(slice(source), slice_mut(out)),
        (BF16, F32) => widen_bf16(slice(source), slice_mut(out)),
        (F32, _) => narrow_bf16(slice(source), slice_mut(out)),
        (F16, _) => slice_mut::<f16>(out).copy_from_slice(slice(source)),
        (BF16, _) => slice_mut::<bf16>(out).copy_from_slice(slice(source)),
    }
}

/// From about 2 KiB on, `memcpy` uses an instruction that is several times slower on AMD where both
/// sides have the same place in a page, as rows of 1,024 floats do.
fn copy_floats(source: &[f32], out: &mut [f32]) {
    assert_eq!(source.len(), out.len());
    if source.len() > MAX_SHORT {
        out.copy_from_slice(source)
    } else {
        vectorized!(copy_short(source, out))
    }
}

/// Copies a row so short that calling `memcpy` would cost more than the copy.
#[inline(always)]
pub(super) fn copy_short(source: &[f32], out: &mut [f32]) {
    let ((source, source_rest), (out, rest)) =
        (source.as_chunks::<16>(), out.as_chunks_mut::<16>());
    for (source, out) in zip(source, out) {
        *out = *source;
        // Keeps the compiler from turning the loop into a call of `memcpy`.
        std::hint::black_box(());
    }
    if !rest.is_empty() {
        rest.copy_from_slice(source_rest);
    }
}

fn widen_bf16(source: &[bf16], out: &mut [f32]) {
    vectorized!(for (source, out) in zip(source, out) {
        *out = f32::from_bits(u32::from(source.to_bits()) << 16);
    });
}

fn narrow_bf16(source: &[f32], out: &mut [bf16]) {
    vectorized!(for (source, out) in zip(source, out) {
        *out = bf16::from_bits(nearest_bf16(*source) as u16);
    });
}

/// The bits of the nearest bfloat16.
#[inline(always)]
fn nearest_bf16(value: f32) -> u32 {
    const QUIET: u32 = 1 << 22;
    let bits = value.to_bits();
    let nearest_even = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() { bits | QUIET } else { nearest_even }) >> 16
}

/// Replaces each value by the nearest one of a 16-bit type.
pub(super) fn round_to(dtype: DType, values: &mut [f32]) {
    if dtype == DType::BF16 {
        return vectorized!(for value in values {
            *value = f32::from_bits(nearest_bf16(*value) << 16);
        });
    }
    #[cfg(target_arch = "x86_64")]
    if super::isa::Isa::chosen() != super::isa::Isa::Portable {
        // SAFETY: every set but `Portable` includes F16C.
        return unsafe { f16c::round(values) };
    }
    values.iter_mut().for_each(|value| *value = f16::from_f32(*value).to_f32());
}

fn widen_f16(source: &[f16], out: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if super::isa::Isa::chosen() != super::isa::Isa::Portable {
        // SAFETY: every set but `Portable` includes F16C.
        return unsafe { f16c::widen(source, out) };
    }
    source.convert_to_f32_slice(out);
}

fn narrow_f16(source: &[f32], out: &mut [f16]) {
    #[cfg(target_arch = "x86_64")]
    if super::isa::Isa::chosen() != super::isa::Isa::Portable {
        // SAFETY: every set but `Portable` includes F16C.
        return unsafe { f16c::narrow(source, out) };
    }
    out.convert_from_f32_slice(source);
}

/// `half` uses the same instructions, but through a call for every eight elements.
#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::cast;

    use super::*;

    #[target_feature(enable = "f16c")]
    pub fn widen(source: &[f16], out: &mut [f32]) {
        let ((source, source_rest), (out, rest)) =
            (source.as_chunks::<8>(), out.as_chunks_mut::<8>());
        for (source, out) in zip(source, out) {
            *out = cast(_mm256_cvtph_ps(cast(*source)));
        }
        zip(source_rest, rest).for_each(|(source, out)| *out = source.to_f32());
    }

    #[target_feature(enable = "f16c")]
    pub fn narrow(source: &[f32], out: &mut [f16]) {
        let ((source, source_rest), (out, rest)) =
            (source.as_chunks::<8>(), out.as_chunks_mut::<8>());
        for (source, out) in zip(source, out) {
            *out = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(*source)));
        }
        zip(source_rest, rest).for_each(|(source, out)| *out = f16::from_f32(*source));
    }

    #[target_feature(enable = "f16c")]
    pub fn round(values: &mut [f32]) {
        let (vectors, rest) = values.as_chunks_mut::<8>();
        for vector in vectors {
            let narrow = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(*vector));
            *vector = cast(_mm256_cvtph_ps(narrow));
        }
        rest.iter_mut().for_each(|value| *value = f16::from_f32(*value).to_f32());
    }
}
