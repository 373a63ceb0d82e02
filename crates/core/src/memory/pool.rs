//! Buffers cached between steps. A new buffer costs a page fault for every 4 KiB on the host, and
//! two calls of the driver on a card.

use tealight_kernels::{Buffer, Location};

use crate::DType;

/// Whether a buffer comes from the pool and goes back to it, and how it is chosen there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reuse {
    Never,
    /// Any buffer of about the right size.
    BySize,
    /// The same buffer in every step, because a CUDA graph holds its address.
    ByAddress,
}

/// Idle buffers.
#[derive(Default)]
pub(super) struct Pool {
    /// The smallest first.
    by_size: Vec<Buffer>,
    /// The oldest first.
    by_address: Vec<Buffer>,
    bytes: usize,
}

pub(super) fn bytes_of(buffer: &Buffer) -> usize {
    buffer.view().byte_len()
}

/// Rounds up by at most a sixteenth, so that batches of nearly one size share their buffers.
pub(super) fn size_class(len: usize) -> usize {
    let step = (len.checked_next_power_of_two().unwrap_or(len) / 32).max(16);
    len.checked_next_multiple_of(step).unwrap_or(len)
}

impl Pool {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn put(&mut self, buffer: Buffer, reuse: Reuse) {
        let bytes = bytes_of(&buffer);
        match reuse {
            Reuse::Never => return,
            // On a card it has an element that no count shows, so shrinking would never free it.
            _ if bytes == 0 && buffer.view().location() != Location::Cpu => return,
            // Before buffers of equal size, so that the one still in the cache is reused first.
            Reuse::BySize => self.by_size.insert(self.first_of(bytes), buffer),
            Reuse::ByAddress => self.by_address.push(buffer),
        }
        self.bytes += bytes;
    }

    /// A buffer of at least `len` elements, and of at most `spare` more.
    pub fn take(&mut self, reuse: Reuse, dtype: DType, len: usize, spare: usize) -> Option<Buffer> {
        match reuse {
            Reuse::Never => None,
            Reuse::BySize => self.take_smallest(dtype, len, spare),
            Reuse::ByAddress => self.take_exact(dtype, len),
        }
    }

    /// Taking the lowest address makes every step get the same buffer.
    fn take_exact(&mut self, dtype: DType, len: usize) -> Option<Buffer> {
        let views = self.by_address.iter().map(Buffer::view).enumerate();
        let fitting = views.filter(|(_, view)| view.dtype() == dtype && view.len() == len);
        let (index, _) = fitting.min_by_key(|(_, view)| view.address())?;
        Some(self.remove(Reuse::ByAddress, index))
    }

    /// The smallest buffer that fits, if it is at most twice as large.
    ///
    /// On a miss, a slightly smaller buffer is freed: it most likely did the same job for a shorter
    /// batch. Buffers only ever grow that way, so the pool stops changing.
    fn take_smallest(&mut self, dtype: DType, len: usize, spare: usize) -> Option<Buffer> {
        let within = |low: usize, high: usize| {
            let start = self.first_of(low.saturating_mul(dtype.bytes()));
            let end = self.first_of(high.saturating_mul(dtype.bytes()).saturating_add(1));
            (start..end).filter(|&index| self.by_size[index].view().dtype() == dtype)
        };
        let fitting = within(len, len.saturating_add(len.min(spare))).next();
        let index = fitting.or_else(|| within(len / 2 + 1, len).next_back())?;
        let buffer = self.remove(Reuse::BySize, index);
        fitting.map(|_| buffer)
    }

    /// Frees buffers until at most `bytes` are left. Those of graphs go last.
    pub fn shrink_to(&mut self, bytes: usize) {
        self.shrink_by_size_to(bytes);
        while self.bytes > bytes {
            self.remove(Reuse::ByAddress, 0);
        }
    }

    /// Frees as few bytes as possible, until at most `bytes` or only the buffers of graphs are left.
    pub fn shrink_by_size_to(&mut self, bytes: usize) {
        while self.bytes > bytes && !self.by_size.is_empty() {
            let enough = self.first_of(self.bytes - bytes);
            self.remove(Reuse::BySize, enough.min(self.by_size.len() - 1));
        }
    }

    /// The index of the first buffer by size that has at least so many bytes.
    fn first_of(&self, bytes: usize) -> usize {
        self.by_size.partition_point(|idle| bytes_of(idle) < bytes)
    }

    fn remove(&mut self, reuse: Reuse, index: usize) -> Buffer {
        let buffers = if reuse == Reuse::BySize { &mut self.by_size } else { &mut self.by_address };
        let buffer = buffers.remove(index);
        self.bytes -= bytes_of(&buffer);
        buffer
    }
}
