//! Keeps denormal numbers out of a product's sums. Many x86 processors stall on each of them.
//!
//! Rust's documentation calls any compiled code that runs under a changed MXCSR undefined behaviour,
//! because the compiler may fold or move arithmetic as if the mode were the usual one. This is the
//! crate's one known exception. The mode covers only the loops of products and convolutions, where
//! such a change could do no more than keep a denormal number.

use crate::cpu::math::add_to;

/// Adds a product's result to `out`, with the same bits as if the product had accumulated.
pub(in crate::cpu) fn accumulate(out: &mut [f32], product: &[f32]) {
    // SAFETY: the additions go from memory to memory.
    let _flushing = unsafe { FlushToZero::begin() };
    add_to(out, product);
}

/// Until dropped, makes this thread read and write denormal floats as zeros.
pub(in crate::cpu) struct FlushToZero {
    #[cfg(target_arch = "x86_64")]
    before: u32,
}

impl FlushToZero {
    /// # Safety
    /// The compiler assumes the usual mode. So until the drop, the only arithmetic on floats must
    /// be on values from memory, with results that go to memory and that nothing else depends on.
    pub unsafe fn begin() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            const INPUTS_AND_RESULTS: u32 = 1 << 6 | 1 << 15;
            let mut before = 0;
            // SAFETY: the instruction writes those four bytes, and the caller vouches for the mode.
            unsafe {
                std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut before, options(nostack));
                set_mode(before | INPUTS_AND_RESULTS);
            }
            Self { before }
        }
        #[cfg(not(target_arch = "x86_64"))]
        Self {}
    }
}

impl Drop for FlushToZero {
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: this is the mode that the thread had.
        unsafe {
            set_mode(self.before);
        }
    }
}

#[cfg(target_arch = "x86_64")]
unsafe fn set_mode(mode: u32) {
    // SAFETY: the instruction reads those four bytes, and the caller vouches for the mode.
    unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) }
}
