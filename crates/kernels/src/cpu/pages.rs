//! Asks for huge pages, which spare a large buffer most page faults and address translations.

use crate::View;

/// Gives the advice for the huge pages that lie wholly inside the view. The system may ignore it.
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
