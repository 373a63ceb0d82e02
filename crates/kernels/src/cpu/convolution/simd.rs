//! The vector operations that convolutions need beyond a product's.

use crate::cpu::convert::copy;
use crate::cpu::product::vector::{Portable, Vector};
use crate::cpu::product::widening::Widening;
use crate::{DType, Element};

/// The most floats in a vector, on any instruction set.
pub(super) const MAX_LANES: usize = 16;

/// Evaluates an expression in which the type `$vector` is the chosen instruction set's vector.
macro_rules! with_vector {
    ($vector:ident => $body:expr) => {
        match $crate::cpu::isa::Isa::chosen() {
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::isa::Isa::Avx512 => {
                type $vector = $crate::cpu::product::vector::x86::Avx512;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::isa::Isa::Avx2 => {
                type $vector = $crate::cpu::product::vector::x86::Avx2;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::cpu::isa::Isa::Neon => {
                type $vector = $crate::cpu::product::vector::arm::Neon;
                $body
            }
            $crate::cpu::isa::Isa::Portable => {
                type $vector = $crate::cpu::product::vector::Portable;
                $body
            }
        }
    };
}
pub(super) use with_vector;

/// The floats in a vector.
pub(super) fn lanes() -> usize {
    with_vector!(V => V::LANES)
}

/// The floats in a row of a register tile.
pub(super) fn panel_width() -> usize {
    with_vector!(V => V::PER_ROW * V::LANES)
}

/// # Safety
/// Every method needs a machine that runs the instruction set. `T` must be a float type, and
/// pointers valid for `count` elements, which is from one to `LANES`.
pub(super) trait Simd: Widening {
    unsafe fn subtract(self, other: Self) -> Self;
    unsafe fn multiply(self, other: Self) -> Self;

    /// The other lanes are zero.
    #[inline(always)]
    unsafe fn load_first<T: Element>(from: *const T, count: usize) -> Self {
        // SAFETY: the caller's promises are the same.
        unsafe { load_through_stack(from, count) }
    }

    #[inline(always)]
    unsafe fn store_first<T: Element>(self, to: *mut T, count: usize) {
        // SAFETY: the caller's promises are the same.
        unsafe { store_through_stack(self, to, count) }
    }
}

#[inline(always)]
unsafe fn load_through_stack<V: Widening, T: Element>(from: *const T, count: usize) -> V {
    #[inline(never)]
    fn padded<T: Element>(elements: &[T]) -> [T; MAX_LANES] {
        std::array::from_fn(|lane| elements.get(lane).copied().unwrap_or(T::zeroed()))
    }
    // SAFETY: the caller vouches for `count` elements and for the instruction set.
    unsafe {
        if count == V::LANES {
            return V::load_widened(from);
        }
        V::load_widened(padded(std::slice::from_raw_parts(from, count)).as_ptr())
    }
}

#[inline(always)]
unsafe fn store_through_stack<V: Vector, T: Element>(vector: V, to: *mut T, count: usize) {
    #[inline(never)]
    fn narrow<T: Element>(floats: &[f32], out: &mut [T]) {
        copy(floats.into(), out.into());
    }
    // SAFETY: the caller vouches for `count` elements and for the instruction set.
    unsafe {
        if count == V::LANES && T::DTYPE == DType::F32 {
            return vector.store(to.cast());
        }
        let mut floats = [0.0; MAX_LANES];
        vector.store(floats.as_mut_ptr());
        narrow(&floats[..count], std::slice::from_raw_parts_mut(to, count));
    }
}

impl Simd for Portable {
    #[inline(always)]
    unsafe fn subtract(self, other: Self) -> Self {
        std::array::from_fn(|lane| self[lane] - other[lane])
    }

    #[inline(always)]
    unsafe fn multiply(self, other: Self) -> Self {
        std::array::from_fn(|lane| self[lane] * other[lane])
    }
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! arithmetic {
    ($($name:ident = $instruction:path),*) => {$(
        #[inline(always)]
        unsafe fn $name(self, other: Self) -> Self {
            // SAFETY: the caller vouches for the instruction set.
            unsafe { $instruction(self, other) }
        }
    )*};
}

#[cfg(target_arch = "aarch64")]
impl Simd for crate::cpu::product::vector::arm::Neon {
    arithmetic!(subtract = std::arch::aarch64::vsubq_f32, multiply = std::arch::aarch64::vmulq_f32);
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::Simd;
    use crate::cpu::product::vector::x86::{Avx2, Avx512};
    use crate::cpu::product::widening::Widening;
    use crate::{DType, Element};

    impl Simd for Avx2 {
        arithmetic!(subtract = _mm256_sub_ps, multiply = _mm256_mul_ps);

        #[inline(always)]
        unsafe fn load_first<T: Element>(from: *const T, count: usize) -> Self {
            // SAFETY: the mask covers only the caller's elements.
            unsafe {
                if count == 8 {
                    return Self::load_widened(from);
                }
                if T::DTYPE != DType::F32 {
                    let halves = read_halves(from.cast(), count);
                    return Self::load_widened((&raw const halves).cast::<T>());
                }
                let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
                let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes);
                _mm256_maskload_ps(from.cast(), mask)
            }
        }

        #[inline(always)]
        unsafe fn store_first<T: Element>(self, to: *mut T, count: usize) {
            // SAFETY: the mask covers only the caller's elements.
            unsafe {
                if T::DTYPE != DType::F32 {
                    return write_halves(narrowed::<T>(self), to.cast(), count);
                }
                if count == 8 {
                    return _mm256_storeu_ps(to.cast(), self);
                }
                let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
                let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes);
                _mm256_maskstore_ps(to.cast(), mask, self);
            }
        }
    }

    /// Reads fewer than eight 16-bit elements, for which AVX2 has no mask.
    #[inline(always)]
    unsafe fn read_halves(from: *const u16, count: usize) -> u128 {
        // SAFETY: the three pieces are the caller's `count` elements.
        unsafe {
            let mut bits = if count & 1 != 0 { u128::from(*from.add(count - 1)) } else { 0 };
            if count & 2 != 0 {
                bits = bits << 32 | u128::from(from.add(count & 4).cast::<u32>().read_unaligned());
            }
            if count & 4 != 0 {
                bits = bits << 64 | u128::from(from.cast::<u64>().read_unaligned());
            }
            bits
        }
    }

    /// Writes the first `count` of eight 16-bit elements.
    #[inline(always)]
    unsafe fn write_halves(halves: __m128i, to: *mut u16, count: usize) {
        let mut bits: u128 = bytemuck::cast(halves);
        // SAFETY: the pieces are the caller's `count` elements.
        unsafe {
            if count == 8 {
                return _mm_storeu_si128(to.cast(), halves);
            }
            if count & 4 != 0 {
                to.cast::<u64>().write_unaligned(bits as u64);
                bits >>= 64;
            }
            if count & 2 != 0 {
                to.add(count & 4).cast::<u32>().write_unaligned(bits as u32);
                bits >>= 32;
            }
            if count & 1 != 0 {
                to.add(count - 1).write(bits as u16);
            }
        }
    }

    /// Rounds to a 16-bit type: to the nearest, with ties to even. It keeps NaN.
    #[inline(always)]
    unsafe fn narrowed<T: Element>(floats: __m256) -> __m128i {
        // SAFETY: the caller vouches for the instruction set.
        unsafe {
            if T::DTYPE == DType::F16 {
                return _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats);
            }
            let bits = _mm256_castps_si256(floats);
            let is_odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let nearest =
                _mm256_add_epi32(bits, _mm256_add_epi32(is_odd, _mm256_set1_epi32(0x7fff)));
            let is_nan = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(floats, floats));
            let quiet = _mm256_or_si256(bits, _mm256_set1_epi32(1 << 22));
            let words = _mm256_srli_epi32::<16>(_mm256_blendv_epi8(nearest, quiet, is_nan));
            _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words))
        }
    }

    impl Simd for Avx512 {
        arithmetic!(subtract = _mm512_sub_ps, multiply = _mm512_mul_ps);

        #[inline(always)]
        unsafe fn load_first<T: Element>(from: *const T, count: usize) -> Self {
            let mask = ((1u32 << count) - 1) as u16;
            // SAFETY: the mask covers only the caller's elements.
            unsafe {
                match T::DTYPE {
                    DType::F16 => _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(mask, from.cast())),
                    DType::BF16 => {
                        let words =
                            _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, from.cast()));
                        _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words))
                    }
                    _ => _mm512_maskz_loadu_ps(mask, from.cast()),
                }
            }
        }

        #[inline(always)]
        unsafe fn store_first<T: Element>(self, to: *mut T, count: usize) {
            let mask = ((1u32 << count) - 1) as u16;
            // SAFETY: the mask covers only the caller's elements.
            unsafe {
                let halves = match T::DTYPE {
                    DType::F16 => _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self),
                    DType::BF16 => to_bf16(self),
                    _ => return _mm512_mask_storeu_ps(to.cast(), mask, self),
                };
                _mm256_mask_storeu_epi16(to.cast(), mask, halves);
            }
        }
    }

    /// Rounds to the nearest, with ties to even, and keeps NaN.
    #[inline(always)]
    unsafe fn to_bf16(floats: __m512) -> __m256i {
        // SAFETY: the caller vouches for the instruction set.
        unsafe {
            let bits = _mm512_castps_si512(floats);
            let is_odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
            let nearest =
                _mm512_add_epi32(bits, _mm512_add_epi32(is_odd, _mm512_set1_epi32(0x7fff)));
            let is_nan = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(floats, floats);
            let rounded = _mm512_mask_or_epi32(nearest, is_nan, bits, _mm512_set1_epi32(1 << 22));
            _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(rounded))
        }
    }
}
