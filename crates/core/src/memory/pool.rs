//! Host buffers kept between steps: fresh ones would cost a page fault for every 4 KiB.

use tealight_kernels::Buffer;

use crate::DType;

/// Idle buffers, smallest first.
#[derive(Default)]
pub(super) struct Pool {
    buffers: Vec<Buffer>,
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

    pub fn put(&mut self, buffer: Buffer) {
        let bytes = bytes_of(&buffer);
        self.bytes += bytes;
        // In front of its equals, so that the one still in the cache is taken first.
        self.buffers.insert(self.buffers.partition_point(|other| bytes_of(other) < bytes), buffer);
    }

    /// The smallest buffer that fits, if it is at most twice as large, and at most `spare` elements larger.
    ///
    /// On a miss, a slightly smaller buffer is freed: it most likely did the same job for a shorter
    /// batch. Buffers only ever grow that way, so the pool settles.
    pub fn take(&mut self, dtype: DType, len: usize, spare: usize) -> Option<Buffer> {
        let within = |buffer: &Buffer, low: usize, high: usize| {
            buffer.view().dtype() == dtype && (low..=high).contains(&buffer.view().len())
        };
        let fitting = self
            .buffers
            .iter()
            .position(|idle| within(idle, len, len.saturating_add(len.min(spare))));
        if let Some(index) = fitting {
            return Some(self.remove(index));
        }
        if let Some(index) = self.buffers.iter().rposition(|idle| within(idle, len / 2 + 1, len)) {
            self.remove(index);
        }
        None
    }

    /// Frees buffers, as few bytes as will do, until at most `bytes` are left.
    pub fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes {
            let enough = self.buffers.partition_point(|idle| bytes_of(idle) < self.bytes - bytes);
            self.remove(enough.min(self.buffers.len() - 1));
        }
    }

    fn remove(&mut self, index: usize) -> Buffer {
        let buffer = self.buffers.remove(index);
        self.bytes -= bytes_of(&buffer);
        buffer
    }
}
