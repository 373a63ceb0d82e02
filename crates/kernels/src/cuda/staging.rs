//! Transfers between the host and a card, through pinned memory that is reused.
//!
//! A copy from pageable memory makes the host wait for the card. Here an upload takes the next free
//! part of a pinned arena and returns. The whole arena is free again after the next wait. The arena
//! grows to the most bytes copied between two waits; at its limit, a transfer waits.

use std::ptr;

use cudarc::driver::{result, sys};

use super::status::Status;
use super::stream::Stream;
use crate::{Result, View, ViewMut};

/// Large enough for the bus to reach its full speed, and small enough that the card fetches one
/// block while the host fills the next.
const BLOCK_BYTES: usize = 2 << 20;

/// The system cannot page pinned memory out, so the arena's size is limited.
const MAX_BYTES: usize = 64 << 20;

/// Each piece starts on a cache line.
const ALIGNMENT: usize = 64;

pub(super) struct Staging {
    stream: Stream,
    /// The addresses of pinned blocks.
    blocks: Vec<usize>,
    /// How much of the arena queued copies may still touch.
    busy_bytes: usize,
}

/// A range of bytes to copy. Each address may be on the host or on the card.
#[derive(Clone, Copy)]
pub(super) struct ByteCopy {
    pub from: usize,
    pub to: usize,
    pub bytes: usize,
}

impl ByteCopy {
    pub fn between(source: View<'_>, out: &ViewMut<'_>) -> Self {
        Self { from: source.address(), to: out.view().address(), bytes: source.byte_len() }
    }

    pub fn skip(self, bytes: usize) -> Self {
        Self { from: self.from + bytes, to: self.to + bytes, bytes: self.bytes - bytes }
    }

    /// # Safety
    /// Both ranges must be on the host and must not overlap, and no queued copy may touch them.
    pub unsafe fn copy_on_host(self) {
        let from = ptr::with_exposed_provenance::<u8>(self.from);
        // SAFETY: as the caller promises.
        unsafe {
            from.copy_to_nonoverlapping(ptr::with_exposed_provenance_mut(self.to), self.bytes)
        }
    }
}

impl Staging {
    pub fn new(stream: Stream) -> Self {
        Self { stream, blocks: Vec::new(), busy_bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.blocks.len() * BLOCK_BYTES
    }

    pub fn upload(&mut self, source: View<'_>, out: ViewMut<'_>) -> Result<()> {
        let stream = self.stream.bind()?;
        let mut rest = ByteCopy::between(source, &out);
        while rest.bytes > 0 {
            if self.busy_bytes == MAX_BYTES {
                self.wait()?;
            }
            let (pinned, bytes) = self.claim(self.busy_bytes, rest.bytes)?;
            // SAFETY: the piece is inside both views, and no queued copy touches its stretch of the
            // arena. Nothing else will until a wait.
            unsafe {
                ByteCopy { to: pinned, bytes, ..rest }.copy_on_host();
                let pinned = ptr::with_exposed_provenance(pinned);
                sys::cuMemcpyHtoDAsync_v2(rest.to as u64, pinned, bytes, stream).result()
            }
            .named("cuMemcpyHtoDAsync")?;
            rest = rest.skip(bytes);
        }
        Ok(())
    }

    pub fn download(&mut self, copies: &mut [(View<'_>, ViewMut<'_>)]) -> Result<()> {
        let stream = self.stream.bind()?;
        // The stream runs earlier uploads first, so their part of the arena can be written over.
        let mut position = 0;
        let mut pending = Vec::with_capacity(copies.len());
        for (source, out) in copies.iter() {
            let mut rest = ByteCopy::between(*source, out);
            while rest.bytes > 0 {
                if position == MAX_BYTES {
                    self.finish_downloads(&mut pending)?;
                    position = 0;
                }
                let (pinned, bytes) = self.claim(position, rest.bytes)?;
                let target = ptr::with_exposed_provenance_mut(pinned);
                // SAFETY: the piece is inside the view and inside a block, which the host leaves
                // alone until a wait.
                unsafe { sys::cuMemcpyDtoHAsync_v2(target, rest.from as u64, bytes, stream) }
                    .result()
                    .named("cuMemcpyDtoHAsync")?;
                pending.push(ByteCopy { from: pinned, bytes, ..rest });
                position += bytes.next_multiple_of(ALIGNMENT);
                rest = rest.skip(bytes);
            }
        }
        self.finish_downloads(&mut pending)
    }

    /// Waits, and frees the pinned memory.
    pub fn release(&mut self) -> Result<()> {
        self.wait()?;
        while let Some(block) = self.blocks.pop() {
            // SAFETY: the block came from `malloc_host`, and every copy has run.
            unsafe { result::free_host(ptr::with_exposed_provenance_mut(block)) }
                .named("cuMemFreeHost")?;
        }
        Ok(())
    }

    /// Marks up to `wanted` bytes at `position` as busy, and gives their address and their number.
    fn claim(&mut self, position: usize, wanted: usize) -> Result<(usize, usize)> {
        let (block, offset) = (position / BLOCK_BYTES, position % BLOCK_BYTES);
        if block == self.blocks.len() {
            // SAFETY: no byte of the block is read before it is written.
            let pinned = unsafe { result::malloc_host(BLOCK_BYTES, 0) };
            self.blocks.push(pinned.allocating(BLOCK_BYTES, "cuMemHostAlloc")?.expose_provenance());
        }
        let bytes = wanted.min(BLOCK_BYTES - offset);
        self.busy_bytes = self.busy_bytes.max(position + bytes.next_multiple_of(ALIGNMENT));
        Ok((self.blocks[block] + offset, bytes))
    }

    fn finish_downloads(&mut self, pending: &mut Vec<ByteCopy>) -> Result<()> {
        self.wait()?;
        for copy in pending.drain(..) {
            // SAFETY: the copy goes from the arena, which no queued copy touches after the wait,
            // into a view that `download` still borrows.
            unsafe { copy.copy_on_host() };
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.stream.wait()?;
        self.busy_bytes = 0;
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // If the wait fails, a copy may still be using the blocks, so they are leaked.
        let _ = self.release();
    }
}
