//! Advice to the system about a buffer's pages.

use crate::{View, ViewMut};

/// Gives a dying buffer's pages back now. The allocator would often keep them resident, where they
/// count against a memory budget.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(crate) fn discard(view: ViewMut<'_>) {
    /// Below this, the call would cost more than the memory is worth.
    #[cfg(target_os = "linux")]
    const FEWEST_BYTES: usize = 64 << 10;
    #[cfg(target_os = "linux")]
    if let Some(bytes) = view.host_bytes().filter(|bytes| bytes.len() >= FEWEST_BYTES) {
        // SAFETY: the call only reads a constant of the system.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let pages = bytes.get_mut(bytes.as_ptr().align_offset(page)..).unwrap_or_default();
        // SAFETY: these whole pages lie inside an exclusive borrow, and merely become zeros.
        unsafe {
            libc::madvise(pages.as_mut_ptr().cast(), pages.len() / page * page, libc::MADV_DONTNEED)
        };
    }
}

/// Asks for huge pages wholly inside the view, which spare it most page faults and translations.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(super) fn prefer_huge(view: View<'_>) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let start = view.address().next_multiple_of(HUGE_PAGE);
        let end = (view.address() + view.len() * view.dtype().bytes()) / HUGE_PAGE * HUGE_PAGE;
        if start < end {
            let pages = std::ptr::with_exposed_provenance_mut(start);
            // SAFETY: the pages are the view's own, and this advice changes none of their bytes.
            unsafe { libc::madvise(pages, end - start, libc::MADV_HUGEPAGE) };
        }
    }
}
