//! The size of a process that has read data, by count.
//!
//! A scan gives its memory back, but the code that it ran stays resident, and so do parts of pages.
//! A plan that started from the measured size would depend on whether the scan was cached.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use tealight_sys::platform;

/// Room for the code that reads and plans, and for what a scan leaves behind.
const READING_BYTES: usize = 2 << 20;
/// A program's size varies by a few hundred KiB from run to run, so it is counted in steps. The first
/// has room for a plain program.
const FIRST_STEP_BYTES: usize = 12 << 20;
const STEP_BYTES: usize = 4 << 20;

static PROGRAM_BYTES: OnceLock<usize> = OnceLock::new();
static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Counts memory that grows with the data, such as a vocabulary's, for as long as it lives.
#[derive(Debug)]
pub(crate) struct Held(usize);

impl Held {
    pub fn new(bytes: usize) -> Self {
        HELD_BYTES.fetch_add(bytes, Ordering::Relaxed);
        Self(bytes)
    }
}

impl Clone for Held {
    fn clone(&self) -> Self {
        Self::new(self.0)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.0, Ordering::Relaxed);
    }
}

/// Notes the size of the process, before the first scan that the cache may hold.
pub(crate) fn note_start() {
    PROGRAM_BYTES.get_or_init(|| {
        platform().release_freed_memory();
        let resident = platform().resident_bytes().unwrap_or(0);
        let own = resident.saturating_sub(HELD_BYTES.load(Ordering::Relaxed));
        (own + READING_BYTES).next_multiple_of(STEP_BYTES).max(FIRST_STEP_BYTES)
    });
}

/// The most that the process should take now, unless its own code holds more. It is the same whether
/// scans were made or found in the cache, and 0 if there was none that the cache could hold.
#[doc(hidden)]
pub fn counted_process_bytes() -> usize {
    PROGRAM_BYTES.get().map_or(0, |program| program + HELD_BYTES.load(Ordering::Relaxed))
}
