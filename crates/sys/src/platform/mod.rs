//! All that tealight asks of the operating system beyond the standard library.
//!
//! No other module of any crate names a system. Each method's default is the portable fallback.

mod signals;
#[cfg(unix)]
mod unix;

use std::env;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
pub use signals::SignalListener;

/// The size of the pages that [`Platform::prefer_huge_pages`] asks for.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// What differs between operating systems. Advice may be ignored, and a fact may be unknown.
pub trait Platform: Sync {
    /// Fills `buffer` from `offset`. Several threads may read one file at once.
    fn read_at(&self, mut file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        static CURSOR: Mutex<()> = Mutex::new(());
        let _held = CURSOR.lock();
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(buffer)
    }

    /// Advises that `bytes` bytes from `offset` will soon be read.
    fn read_ahead(&self, _file: &File, _offset: u64, _bytes: u64) {}

    /// Flushes a file's content to disk, so that it survives a power cut.
    fn sync_file(&self, file: &File) -> io::Result<()> {
        file.sync_all()
    }

    /// Flushes a folder's entries to disk, on systems that can.
    fn sync_folder(&self, _folder: &Path) -> io::Result<()> {
        Ok(())
    }

    /// Makes `path` a symbolic link to `target`. On Windows that would take special rights.
    fn link(&self, _target: &Path, _path: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Creates a file on a folder's disk that has no name, and so ends with its process.
    fn create_unnamed(&self, _folder: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Gives a file from [`create_unnamed`](Self::create_unnamed) a name that is still free.
    fn name_file(&self, _file: &File, _path: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The free space on a folder's disk.
    fn free_disk_bytes(&self, _folder: &Path) -> Option<u64> {
        None
    }

    /// Whether a file is known to be on a RAM-backed file system, such as tmpfs.
    fn is_in_ram(&self, _file: &File) -> bool {
        false
    }

    /// Advises huge pages, which spare a large buffer most page faults and address translations.
    fn prefer_huge_pages(&self, _buffer: &[u8]) {}

    /// Advises small pages, of which only those that are touched become resident.
    fn avoid_huge_pages(&self, _buffer: &[u8]) {}

    /// Returns the pages of a buffer that is about to be freed, and may zero it. The allocator
    /// would often keep them resident, where they count against a memory budget.
    fn discard_pages(&self, _buffer: &mut [u8]) {}

    /// Asks the allocator to return freed memory to the system.
    fn release_freed_memory(&self) {}

    /// Makes new threads share the allocator's heaps. A heap of their own would keep freed memory
    /// that no other thread can reuse, and that no plan counts.
    fn share_heaps(&self) {}

    /// The resident memory that the process has now.
    fn resident_bytes(&self) -> Option<usize> {
        None
    }

    /// The part of the resident memory that no file holds: the heap and the stacks.
    fn anonymous_bytes(&self) -> Option<usize> {
        None
    }

    /// The size of the executable's code and constants, whether or not they are resident yet.
    fn executable_bytes(&self) -> Option<usize> {
        None
    }

    /// The most resident memory that the process has had.
    fn peak_resident_bytes(&self) -> Option<usize> {
        None
    }

    /// The process's CPU affinity, as a text to compare with another process's.
    fn allowed_cores(&self) -> Option<String> {
        None
    }

    /// This thread's CPU time, which leaves out the time that other programs had the core.
    fn thread_time(&self) -> Option<Duration> {
        None
    }
}

struct Portable;

impl Platform for Portable {}

#[cfg(unix)]
use unix::Unix as Native;

#[cfg(not(unix))]
use self::Portable as Native;

/// This system, or the fallback if `TEALIGHT_PLATFORM` is `portable`, so that it is tested anywhere.
pub fn platform() -> &'static dyn Platform {
    static IS_PORTABLE: LazyLock<bool> =
        LazyLock::new(|| env::var_os("TEALIGHT_PLATFORM").is_some_and(|name| name == "portable"));
    if *IS_PORTABLE { &Portable } else { &Native }
}
