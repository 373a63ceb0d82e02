//! Buffers cached between steps. On the host, a new buffer costs a page fault for every 4 KiB. On a
//! card, the pool caches only the buffers whose addresses a CUDA graph holds.

use tealight_kernels::{Buffer, Location};

use crate::DType;

/// Idle buffers: on the host the smallest first, and on a card the oldest.
#[derive(Default)]
pub(super) struct Pool {
    buffers: Vec<Buffer>,
    bytes: usize,
}

pub(super) fn bytes_of(buffer: &Buffer) -> usize {
    buffer.view().byte_len()
}

fn is_on_card(buffer: &Buffer) -> bool {
    buffer.view().location() != Location::Cpu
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
        if is_on_card(&buffer) {
            return self.buffers.push(buffer);
        }
        // Before buffers of equal size, so that the one still in the CPU cache is reused first.
        self.buffers.insert(self.buffers.partition_point(|other| bytes_of(other) < bytes), buffer);
    }

    /// A card's buffer of exactly this size. Taking the lowest address makes every step get the same.
    pub fn take_exact(&mut self, dtype: DType, len: usize) -> Option<Buffer> {
        let views = self.buffers.iter().map(Buffer::view).enumerate();
        let fitting = views.filter(|(_, view)| view.dtype() == dtype && view.len() == len);
        let (index, _) = fitting.min_by_key(|(_, view)| view.address())?;
        Some(self.remove(index))
    }

    /// The smallest buffer that fits, if it is at most twice as large, and at most `spare` elements larger.
    ///
    /// On a miss, a slightly smaller buffer is freed: it most likely did the same job for a shorter
    /// batch. Buffers only ever grow that way, so the pool stops changing.
    pub fn take(&mut self, dtype: DType, len: usize, spare: usize) -> Option<Buffer> {
        let within = |buffer: &Buffer, low: usize, high: usize| {
            buffer.view().dtype() == dtype && (low..=high).contains(&buffer.view().len())
        };
        let most = len.saturating_add(len.min(spare));
        if let Some(index) = self.buffers.iter().position(|idle| within(idle, len, most)) {
            return Some(self.remove(index));
        }
        if let Some(index) = self.buffers.iter().rposition(|idle| within(idle, len / 2 + 1, len)) {
            self.remove(index);
        }
        None
    }

    /// Frees buffers until at most `bytes` are left: as few bytes as possible on the host, and the
    /// oldest buffers on a card.
    pub fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes {
            let is_too_small =
                |idle: &Buffer| !is_on_card(idle) && bytes_of(idle) < self.bytes - bytes;
            let enough = self.buffers.partition_point(is_too_small);
            self.remove(enough.min(self.buffers.len() - 1));
        }
    }

    fn remove(&mut self, index: usize) -> Buffer {
        let buffer = self.buffers.remove(index);
        self.bytes -= bytes_of(&buffer);
        buffer
    }
}
