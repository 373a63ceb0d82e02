//! A pool of pinned host memory for overlapping transfers.

use std::ptr;

use cudarc::driver::result;

use super::event::Event;
use super::status::Status;
use crate::{Error, Result};

/// Large enough to nearly saturate the bus, and small enough to spend a whole block on a bias.
pub(super) const BLOCK_BYTES: usize = 1 << 20;

const MAX_BLOCKS: usize = 64;

/// The blocks of one transfer.
pub(super) struct Lease {
    /// The blocks' addresses.
    pub blocks: Vec<usize>,
    /// Recorded after the last copy that touches the blocks.
    pub copied: Event,
}

/// Each method needs the card's context to be bound.
#[derive(Default)]
pub(super) struct PinnedPool {
    /// The number of blocks: idle, leased and returned.
    count: usize,
    idle: Vec<usize>,
    /// Leases whose copies may not have run yet, the oldest first.
    returned: Vec<Lease>,
}

impl PinnedPool {
    pub fn bytes(&self) -> usize {
        self.count * BLOCK_BYTES
    }

    /// Leases blocks that no copy touches, or returns `None` if there are too few. It waits only
    /// if the host is so far ahead of the card that queued copies have the blocks.
    pub fn lease(&mut self, bytes: usize, copied: Event) -> Result<Option<Lease>> {
        let wanted = bytes.div_ceil(BLOCK_BYTES);
        self.collect();
        let returned: usize = self.returned.iter().map(|lease| lease.blocks.len()).sum();
        if wanted > self.available() + returned {
            return Ok(None);
        }
        while wanted > self.available() {
            self.returned[0].copied.wait()?;
            self.idle.extend(self.returned.remove(0).blocks);
        }
        while self.idle.len() < wanted {
            // SAFETY: no byte of the block is read before it is written.
            match unsafe { result::malloc_host(BLOCK_BYTES, 0) }.named("cuMemHostAlloc") {
                Ok(block) => self.idle.push(block.expose_provenance()),
                Err(Error::OutOfMemory { .. }) => return Ok(None),
                Err(error) => return Err(error),
            }
            self.count += 1;
        }
        Ok(Some(Lease { blocks: self.idle.split_off(self.idle.len() - wanted), copied }))
    }

    pub fn reclaim(&mut self, lease: Lease) {
        self.returned.push(lease);
    }

    /// Frees every block that is neither leased nor touched by a copy.
    pub fn release(&mut self) -> Result<()> {
        self.collect();
        while let Some(block) = self.idle.pop() {
            self.count -= 1;
            // SAFETY: the block came from `malloc_host`, and its copies have run.
            unsafe { result::free_host(ptr::with_exposed_provenance_mut(block)) }
                .named("cuMemFreeHost")?;
        }
        Ok(())
    }

    /// The blocks that are idle, or not allocated yet.
    fn available(&self) -> usize {
        self.idle.len() + MAX_BLOCKS - self.count
    }

    fn collect(&mut self) {
        let complete = self.returned.extract_if(.., |lease| lease.copied.is_complete());
        self.idle.extend(complete.flat_map(|lease| lease.blocks));
    }
}
