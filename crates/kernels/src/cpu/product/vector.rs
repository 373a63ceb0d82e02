//! The few vector operations that a product needs, for each instruction set.

/// # Safety
/// Every method needs a machine that runs the instruction set, and pointers to `LANES` floats.
pub(in crate::cpu) trait Vector: Copy {
    const LANES: usize;
    /// The vectors in a row of a tile: as many as leave a few registers for the operands.
    const PER_ROW: usize;

    unsafe fn splat(value: f32) -> Self;
    unsafe fn add(self, other: Self) -> Self;
    /// `self × factor + addend`, in which the factors are words and the rest is float32.
    unsafe fn multiply_add(self, factor: Self, addend: Self) -> Self;

    /// Runs `body` in a function of its own that is compiled for the instruction set.
    #[inline(never)]
    unsafe fn enter(body: impl FnOnce()) {
        body();
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: a vector is `LANES` floats, for which the caller vouches.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: a vector is `LANES` floats, for which the caller vouches.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }
}

pub(in crate::cpu) type Portable = [f32; 4];

impl Vector for Portable {
    const LANES: usize = 4;
    const PER_ROW: usize = 2;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        [value; 4]
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        std::array::from_fn(|lane| self[lane] + other[lane])
    }

    #[inline(always)]
    unsafe fn multiply_add(self, factor: Self, addend: Self) -> Self {
        std::array::from_fn(|lane| self[lane] * factor[lane] + addend[lane])
    }
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! vector {
    (
        $name:ident = $type:ty, $per_row:literal, $splat:path, $add:path,
        |$a:ident, $b:ident, $c:ident| $fused:expr $(, $enter:path)?
    ) => {
        pub(in crate::cpu) type $name = $type;

        impl super::Vector for $name {
            const LANES: usize = size_of::<Self>() / size_of::<f32>();
            const PER_ROW: usize = $per_row;

            #[inline(always)]
            unsafe fn splat(value: f32) -> Self {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $splat(value) }
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $add(self, other) }
            }

            #[inline(always)]
            unsafe fn multiply_add(self, $b: Self, $c: Self) -> Self {
                let $a = self;
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $fused }
            }

            $(#[inline(always)]
            unsafe fn enter(body: impl FnOnce()) {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $enter(#[inline(always)] |_| body()) }
            })?
        }
    };
}

#[cfg(target_arch = "x86_64")]
pub(in crate::cpu) mod x86 {
    use std::arch::x86_64::*;

    use crate::cpu::isa::{with_avx2, with_avx512};

    vector!(
        Avx512 = __m512,
        4,
        _mm512_set1_ps,
        _mm512_add_ps,
        |a, b, c| _mm512_fmadd_ps(a, b, c),
        with_avx512
    );
    vector!(
        Avx2 = __m256,
        2,
        _mm256_set1_ps,
        _mm256_add_ps,
        |a, b, c| _mm256_fmadd_ps(a, b, c),
        with_avx2
    );
}

#[cfg(target_arch = "aarch64")]
pub(in crate::cpu) mod arm {
    use std::arch::aarch64::*;

    vector!(Neon = float32x4_t, 4, vdupq_n_f32, vaddq_f32, |a, b, c| vfmaq_f32(c, a, b));
}
