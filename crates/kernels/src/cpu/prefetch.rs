//! Software prefetching of the next operands, during the arithmetic on the current ones.

use crate::{Matrix, View};

pub(super) const CACHE_LINE: usize = 64;
/// How many rows ahead a kernel prefetches when it walks down columns.
pub(super) const ROWS_AHEAD: usize = 4;

/// Hints that an address will be read soon. Any address will do.
#[inline(always)]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(unused_variables))]
pub(super) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and every x86-64 machine has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault, and changes nothing that the program can see.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, preserves_flags));
    }
}

/// Prefetches a short view, such as a piece of a row that the hardware would not predict.
#[inline]
pub(super) fn prefetch_all(view: View<'_>) {
    (view.address()..view.address() + view.byte_len()).step_by(CACHE_LINE).for_each(prefetch);
}

/// Prefetches a matrix, a little with each call of `advance`.
#[derive(Clone, Copy, Default)]
pub(super) struct Prefetcher {
    next: usize,
    row_end: usize,
    end: usize,
    row_bytes: usize,
    stride_bytes: usize,
    /// The bytes that one advance covers.
    pace: usize,
    /// The further advances in a call of [`advance_far`](Self::advance_far).
    repeats: usize,
}

impl Prefetcher {
    const MAX_PACE: usize = 2 * CACHE_LINE;
    const MAX_REPEATS: usize = 3;
    const MIN_PACE: usize = CACHE_LINE / 4;

    pub fn over(matrix: Matrix<'_>) -> Self {
        let Matrix { data, columns, stride, .. } =
            if matrix.transposed { matrix.transpose() } else { matrix };
        let (start, size) = (data.address(), data.dtype().bytes());
        let row_bytes = if columns == stride { data.len() * size } else { columns * size };
        let end = start + data.len() * size;
        Self {
            next: start,
            row_end: start + row_bytes,
            end,
            row_bytes,
            stride_bytes: stride * size,
            pace: Self::MAX_PACE,
            repeats: 0,
        }
    }

    /// Prefetches a contiguous range of bytes, which need not be valid memory.
    pub fn at(start: usize, bytes: usize) -> Self {
        let end = start + bytes;
        Self {
            next: start,
            row_end: end,
            end,
            row_bytes: bytes,
            stride_bytes: bytes,
            pace: Self::MAX_PACE,
            repeats: 0,
        }
    }

    /// Sets the pace so that these prefetchers, run in turn, last for most of `advances` calls.
    /// Prefetching faster than memory can answer delays the arithmetic's own loads.
    pub fn spread(all: &mut [Self], advances: usize) {
        let bytes: usize = all.iter().map(Self::bytes_left).sum();
        let wanted = (bytes + bytes / 4).div_ceil(advances.max(1));
        for ahead in all {
            ahead.pace = wanted.next_power_of_two().clamp(Self::MIN_PACE, Self::MAX_PACE);
            ahead.repeats = (wanted.saturating_sub(1) / Self::MAX_PACE).min(Self::MAX_REPEATS);
        }
    }

    fn bytes_left(&self) -> usize {
        if self.is_done() {
            return 0;
        }
        let later_rows = self.end.saturating_sub(self.row_end) / self.stride_bytes.max(1);
        self.row_end - self.next + later_rows * self.row_bytes
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.next >= self.end
    }

    /// For a caller that does several times as much arithmetic between two calls.
    #[inline(always)]
    pub fn advance_far(&mut self) {
        for _ in 0..self.repeats + 1 {
            self.advance();
        }
    }

    /// Prefetches up to two more cache lines.
    #[inline(always)]
    pub fn advance(&mut self) {
        if self.is_done() {
            return;
        }
        prefetch(self.next);
        prefetch(self.next + self.pace / 2);
        self.next += self.pace;
        if self.next >= self.row_end {
            self.row_end = self.row_end.saturating_add(self.stride_bytes);
            self.next =
                if self.row_end > self.end { self.end } else { self.row_end - self.row_bytes };
        }
    }
}
