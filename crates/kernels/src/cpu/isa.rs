//! Chooses the instruction set at run time, and compiles plain loops once for each set.

use std::sync::LazyLock;

use super::math::Math;

/// An instruction set. [`Isa::chosen`] returns only sets that this machine can run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

/// A value of `TEALIGHT_ISA`.
struct Choice {
    name: &'static str,
    isa: Isa,
    multiplies_bf16: bool,
}

static CHOSEN: LazyLock<Choice> = LazyLock::new(|| {
    let wanted = std::env::var("TEALIGHT_ISA").unwrap_or_default();
    let mut available = available();
    available.swap_remove(available.iter().position(|choice| choice.name == wanted).unwrap_or(0))
});

/// Fastest first.
fn available() -> Vec<Choice> {
    let mut choices = Vec::new();
    let mut offer =
        |name, isa, multiplies_bf16| choices.push(Choice { name, isa, multiplies_bf16 });
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        if has!("avx2") && has!("fma") && has!("f16c") {
            if has!("avx512f") && has!("avx512vl") && has!("avx512bw") && has!("avx512dq") {
                // Intel's cores take longer over `VDPBF16PS` than over two float32 multiply-adds.
                let prefers_bf16 = is_amd();
                for multiplies_bf16 in [prefers_bf16, !prefers_bf16] {
                    if !multiplies_bf16 {
                        offer("avx512", Isa::Avx512, false);
                    } else if has!("avx512bf16") {
                        offer("avx512-bf16", Isa::Avx512, true);
                    }
                }
            }
            offer("avx2", Isa::Avx2, false);
        }
    }
    #[cfg(target_arch = "aarch64")]
    offer("neon", Isa::Neon, false);
    offer("portable", Isa::Portable, false);
    offer("emulated-bf16", Isa::Portable, true);
    choices
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn is_amd() -> bool {
    false
}

#[cfg(target_arch = "x86_64")]
pub(super) fn is_amd() -> bool {
    let vendor = std::arch::x86_64::__cpuid(0);
    [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes).as_flattened() == b"AuthenticAMD"
}

impl Isa {
    #[inline]
    pub fn chosen() -> Self {
        CHOSEN.isa
    }

    /// Whether products multiply bfloat16 directly, with AVX-512's instruction or its emulation.
    pub fn multiplies_bf16() -> bool {
        CHOSEN.multiplies_bf16
    }
}

/// The instruction set of the CPU kernels: `avx512-bf16`, `avx512`, `avx2`, `neon` or `portable`.
///
/// It is the fastest that this machine can run, unless the environment variable `TEALIGHT_ISA`
/// names another that it can run. For tests, that may also be `emulated-bf16`.
pub fn instruction_set() -> &'static str {
    CHOSEN.name
}

/// Evaluates an expression with the chosen instruction set, so that its loops use wide vectors.
///
/// Only inlined code gains, so what a loop calls must be `#[inline(always)]`. Variables are moved
/// in, which tells the compiler that no store in the loop can change them. Written as a closure,
/// the expression gets the set's [`Math`].
macro_rules! vectorized {
    (|$math:pat_param| $body:expr) => {
        $crate::cpu::isa::dispatch(
            #[inline(always)]
            move |$math| $body,
        )
    };
    ($body:expr) => {
        vectorized!(|_| $body)
    };
}
pub(super) use vectorized;

/// Like `vectorized!`, for a loop with the index `at` over slices as long as the first.
///
/// With more than a few slices, a loop vectorises only if the compiler knows that none overlap. It
/// knows that of a function's parameters, and not of what a closure captures.
macro_rules! vectorized_slices {
    (|$math:pat_param, $at:ident| $(mut $written:ident),+; $($read:ident),* => $body:block) => {{
        #[inline(always)]
        #[allow(clippy::too_many_arguments)]
        fn each($math: $crate::cpu::math::Math, $($written: &mut [f32],)+ $($read: &[f32],)*) {
            let len = [$($written.len()),+][0];
            $(let $written = &mut $written[..len];)+
            $(let $read = &$read[..len];)*
            for $at in 0..len $body
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq")]
        #[allow(clippy::too_many_arguments)]
        fn with_avx512($($written: &mut [f32],)+ $($read: &[f32],)*) {
            each($crate::cpu::math::Math::FUSED, $($written,)+ $($read,)*);
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma")]
        #[allow(clippy::too_many_arguments)]
        fn with_avx2($($written: &mut [f32],)+ $($read: &[f32],)*) {
            each($crate::cpu::math::Math::FUSED, $($written,)+ $($read,)*);
        }
        #[inline(never)]
        #[allow(clippy::too_many_arguments)]
        fn with_baseline($($written: &mut [f32],)+ $($read: &[f32],)*) {
            each($crate::cpu::math::Math::BASELINE, $($written,)+ $($read,)*);
        }
        match $crate::cpu::isa::Isa::chosen() {
            // SAFETY: a set is chosen only if the machine has its features.
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::isa::Isa::Avx512 => unsafe { with_avx512($($written,)+ $($read,)*) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::isa::Isa::Avx2 => unsafe { with_avx2($($written,)+ $($read,)*) },
            _ => with_baseline($($written,)+ $($read,)*),
        }
    }};
}
pub(super) use vectorized_slices;

#[inline(always)]
pub(super) fn dispatch<T>(body: impl FnOnce(Math) -> T) -> T {
    match Isa::chosen() {
        // SAFETY: a set is chosen only if the machine has its features.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => unsafe { with_avx512(body) },
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => unsafe { with_avx2(body) },
        _ => body(Math::BASELINE),
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq")]
pub(super) fn with_avx512<T>(body: impl FnOnce(Math) -> T) -> T {
    body(Math::FUSED)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c")]
pub(super) fn with_avx2<T>(body: impl FnOnce(Math) -> T) -> T {
    body(Math::FUSED)
}
