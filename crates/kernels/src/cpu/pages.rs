//! Advice to Linux about a buffer's pages. It may ignore it, and other systems get none.

#![cfg_attr(not(target_os = "linux"), expect(unused_variables))]

use crate::{View, ViewMut};

#[cfg(target_os = "linux")]
const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages, which spare a large buffer most page faults and address translations.
pub(super) fn prefer_huge(view: View<'_>) {
    // SAFETY: this advice changes no byte.
    #[cfg(target_os = "linux")]
    unsafe {
        advise(view, HUGE_PAGE, libc::MADV_HUGEPAGE);
    }
}

/// Gives a dying buffer's pages back now. The allocator would often keep them resident, where they
/// count against a memory budget.
pub(crate) fn discard(view: ViewMut<'_>) {
    #[cfg(target_os = "linux")]
    {
        /// Below this, the call would cost more than the memory is worth.
        const FEWEST_BYTES: usize = 64 << 10;
        if view.view().host_bytes().is_some_and(|bytes| bytes.len() >= FEWEST_BYTES) {
            // SAFETY: the first call reads a constant. The pages are borrowed exclusively, and at
            // most become zeros.
            unsafe {
                let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
                // Or a small allocation in their place would bring a whole huge page back.
                advise(view.view(), HUGE_PAGE, libc::MADV_NOHUGEPAGE);
                advise(view.view(), page, libc::MADV_DONTNEED);
            }
        }
    }
}

/// Gives advice for the pages of this size that lie wholly inside a view on the host.
///
/// # Safety
/// Whatever the advice does to their bytes must be allowed.
#[cfg(target_os = "linux")]
unsafe fn advise(view: View<'_>, page: usize, advice: libc::c_int) {
    let start = view.address().next_multiple_of(page);
    let end = (view.address() + view.byte_len()) / page * page;
    if start < end {
        // SAFETY: the pages are the view's own, and the caller vouches for the advice.
        unsafe { libc::madvise(std::ptr::with_exposed_provenance_mut(start), end - start, advice) };
    }
}
