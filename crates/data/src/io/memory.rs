//! A deterministic estimate of the memory of a process that has read data.
//!
//! A scan frees its memory, but the code that it ran stays resident, and so do parts of pages. A
//! plan that started from the measured size would depend on whether the scan was cached.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use tealight_sys::platform;

/// Room for the system's libraries, and for what a scan leaves behind.
const READING_BYTES: usize = 2 << 20;
/// How much of an executable is resident varies by a MiB from run to run, so all of it is counted.
/// A larger one than this has much code that never runs.
const MAX_EXECUTABLE_BYTES: usize = 32 << 20;
/// The heap varies a little too, so the sum is counted in steps. The first has room for a plain
/// program on a system that gives no sizes.
const FIRST_STEP_BYTES: usize = 12 << 20;
const STEP_BYTES: usize = 2 << 20;

static PROGRAM_BYTES: OnceLock<usize> = OnceLock::new();
static CHARGED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Adds memory that grows with the data, such as a vocabulary's, to the estimate until dropped.
#[derive(Debug)]
pub(crate) struct MemoryCharge(usize);

impl MemoryCharge {
    pub fn new(bytes: usize) -> Self {
        CHARGED_BYTES.fetch_add(bytes, Ordering::Relaxed);
        Self(bytes)
    }
}

impl Clone for MemoryCharge {
    fn clone(&self) -> Self {
        Self::new(self.0)
    }
}

impl Drop for MemoryCharge {
    fn drop(&mut self) {
        CHARGED_BYTES.fetch_sub(self.0, Ordering::Relaxed);
    }
}

/// Records the size of the process. Call it before any scan that may be cached.
pub(crate) fn record_baseline() {
    PROGRAM_BYTES.get_or_init(|| {
        platform().release_freed_memory();
        let code = platform().executable_bytes().unwrap_or(0).min(MAX_EXECUTABLE_BYTES);
        let with_code = platform().anonymous_bytes().unwrap_or(0) + code;
        let process = platform().resident_bytes().unwrap_or(0).max(with_code);
        let own = process.saturating_sub(CHARGED_BYTES.load(Ordering::Relaxed));
        (own + READING_BYTES).next_multiple_of(STEP_BYTES).max(FIRST_STEP_BYTES)
    });
}

/// An upper estimate of the process's memory, apart from what the user's code allocates. It is the
/// same whether scans ran or were cached, and 0 if no scan was large enough to cache.
#[doc(hidden)]
pub fn counted_process_bytes() -> usize {
    PROGRAM_BYTES.get().map_or(0, |program| program + CHARGED_BYTES.load(Ordering::Relaxed))
}
