//! The platform for Linux, macOS and other Unix systems.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;
use std::time::Duration;

#[cfg(target_os = "linux")]
use super::HUGE_PAGE_BYTES;
use super::Platform;

pub(super) struct Unix;

impl Platform for Unix {
    fn read_at(&self, file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        file.read_exact_at(buffer, offset)
    }

    #[cfg(target_os = "linux")]
    fn read_ahead(&self, file: &File, offset: u64, bytes: u64) {
        let advice = rustix::fs::Advice::WillNeed;
        let _ = rustix::fs::fadvise(file, offset, bytes.try_into().ok(), advice);
    }

    /// The standard library asks macOS for a full sync, which network drives do not offer.
    #[cfg(target_os = "macos")]
    fn sync_file(&self, file: &File) -> io::Result<()> {
        match file.sync_all() {
            Err(error) if is_unsupported(&error) => Ok(rustix::fs::fsync(file)?),
            result => result,
        }
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        match File::open(folder).and_then(|folder| folder.sync_all()) {
            Err(error) if is_unsupported(&error) => Ok(()),
            // A folder that may be written need not be readable.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            result => result,
        }
    }

    fn link(&self, target: &Path, path: &Path) -> io::Result<()> {
        symlink(target, path)
    }

    #[cfg(target_os = "linux")]
    fn create_unnamed(&self, folder: &Path) -> io::Result<File> {
        use rustix::fs::{Mode, OFlags};
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666))?);
        // Without /proc it could never be named.
        std::fs::metadata(descriptor_path(&file)).map(|_| file)
    }

    #[cfg(target_os = "linux")]
    fn name_file(&self, file: &File, path: &Path) -> io::Result<()> {
        use rustix::fs::{AtFlags, CWD};
        Ok(rustix::fs::linkat(CWD, descriptor_path(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn free_disk_bytes(&self, folder: &Path) -> Option<u64> {
        let disk = rustix::fs::statvfs(folder).ok()?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    #[cfg(target_os = "linux")]
    fn is_in_ram(&self, file: &File) -> bool {
        const TMPFS: u32 = 0x0102_1994;
        const RAMFS: u32 = 0x8584_58f6;
        rustix::fs::fstatfs(file).is_ok_and(|disk| [TMPFS, RAMFS].contains(&(disk.f_type as u32)))
    }

    #[cfg(target_os = "linux")]
    fn prefer_huge_pages(&self, buffer: &[u8]) {
        let buffer = std::ptr::from_ref(buffer).cast_mut();
        // SAFETY: this advice changes no byte.
        unsafe { advise(buffer, HUGE_PAGE_BYTES, libc::MADV_HUGEPAGE) };
    }

    #[cfg(target_os = "linux")]
    fn avoid_huge_pages(&self, buffer: &[u8]) {
        let buffer = std::ptr::from_ref(buffer).cast_mut();
        // SAFETY: this advice changes no byte.
        unsafe { advise(buffer, HUGE_PAGE_BYTES, libc::MADV_NOHUGEPAGE) };
    }

    #[cfg(target_os = "linux")]
    fn discard_pages(&self, buffer: &mut [u8]) {
        /// Below this, the call would cost more than the memory is worth.
        const FEWEST_BYTES: usize = 64 << 10;
        if buffer.len() >= FEWEST_BYTES {
            // Otherwise a later small allocation here would load a whole huge page.
            self.avoid_huge_pages(buffer);
            // SAFETY: the first call reads a constant. The pages are borrowed exclusively, and at
            // most become zeros.
            unsafe {
                let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
                advise(buffer, page_bytes, libc::MADV_DONTNEED);
            }
        }
    }

    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    fn release_freed_memory(&self) {
        // SAFETY: the call takes the allocator's locks, and touches only memory that is free.
        unsafe { libc::malloc_trim(0) };
    }

    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    fn share_heaps(&self) {
        // SAFETY: the call sets one of the allocator's options, under its lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }

    #[cfg(target_os = "linux")]
    fn resident_bytes(&self) -> Option<usize> {
        status_bytes("VmRSS:")
    }

    #[cfg(target_os = "linux")]
    fn anonymous_bytes(&self) -> Option<usize> {
        status_bytes("RssAnon:")
    }

    #[cfg(target_os = "linux")]
    fn executable_bytes(&self) -> Option<usize> {
        let executable = std::env::current_exe().ok()?;
        let size = |mapping: &str| {
            let (start, end) = mapping.split_once(' ')?.0.split_once('-')?;
            Some(usize::from_str_radix(end, 16).ok()? - usize::from_str_radix(start, 16).ok()?)
        };
        let (name, maps) = (executable.to_str()?, std::fs::read_to_string("/proc/self/maps").ok()?);
        maps.lines().filter(|mapping| mapping.ends_with(name)).map(size).sum()
    }

    #[cfg(target_os = "linux")]
    fn peak_resident_bytes(&self) -> Option<usize> {
        status_bytes("VmHWM:")
    }

    #[cfg(target_os = "linux")]
    fn allowed_cores(&self) -> Option<String> {
        status("Cpus_allowed_list:")
    }

    fn thread_time(&self) -> Option<Duration> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes one `timespec`, and nothing else.
        let code = unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
        (code == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

fn is_unsupported(error: &io::Error) -> bool {
    let codes = [libc::EINVAL, libc::ENOSYS, libc::ENOTSUP, libc::ENOTTY, libc::EOPNOTSUPP];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

#[cfg(target_os = "linux")]
fn descriptor_path(file: &File) -> String {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file))
}

/// Gives advice for the pages of this size that lie wholly inside a buffer.
///
/// # Safety
/// The buffer is alive, and whatever the advice does to its bytes is allowed.
#[cfg(target_os = "linux")]
unsafe fn advise(buffer: *mut [u8], page_bytes: usize, advice: libc::c_int) {
    let start = buffer.addr().next_multiple_of(page_bytes);
    let end = (buffer.addr() + buffer.len()) / page_bytes * page_bytes;
    if start < end {
        // SAFETY: the pages are the buffer's own, and the caller vouches for the advice.
        unsafe { libc::madvise(buffer.with_addr(start).cast(), end - start, advice) };
    }
}

#[cfg(target_os = "linux")]
fn status_bytes(field: &str) -> Option<usize> {
    Some(status(field)?.strip_suffix(" kB")?.parse::<usize>().ok()? << 10)
}

/// One field of `/proc/self/status`.
#[cfg(target_os = "linux")]
fn status(field: &str) -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.trim().into()))
}
