//! The size of the processor's cache. Only sizes that change no result may follow from it.

use std::sync::LazyLock;

/// The floats that a core's L2 cache holds.
pub(super) fn cache_len() -> usize {
    static KIB: LazyLock<u32> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        return (std::arch::x86_64::__cpuid(0x8000_0006).ecx >> 16).clamp(256, 2048);
        #[cfg(not(target_arch = "x86_64"))]
        1024
    });
    *KIB as usize * 1024 / size_of::<f32>()
}

/// Whether two cores may share no cache, as on AMD's processors, whose groups of cores each have an
/// L3 of their own. That is then fast, but a line takes six times as long to come from another group.
pub(super) fn has_last_level_in_parts() -> bool {
    static IS_AMD: LazyLock<bool> = LazyLock::new(super::isa::is_amd);
    *IS_AMD
}
