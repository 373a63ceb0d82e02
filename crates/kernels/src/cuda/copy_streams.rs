//! Transfers on side streams, overlapping with the main stream's kernels.
//!
//! A copy waits for the work already queued on the main stream. The main stream waits for the copy
//! when its [`PendingCopy`] is finished or dropped. Each direction has its own stream, because the
//! bus is full duplex.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUstream};
use parking_lot::Mutex;

use super::event::Event;
use super::pinned::{BLOCK_BYTES, Lease, PinnedPool};
use super::staging::ByteCopy;
use super::status::Status;
use super::stream::Stream;
use crate::memory::Allocation;
use crate::{Result, View, ViewMut};

pub(super) struct CopyStreams {
    main: Stream,
    uploads: Stream,
    downloads: Stream,
    pinned: Mutex<PinnedPool>,
}

impl CopyStreams {
    pub fn new(main: &Stream) -> Result<Arc<Self>> {
        let (uploads, downloads) = (main.new_side()?, main.new_side()?);
        Ok(Arc::new(Self { main: main.clone(), uploads, downloads, pinned: Mutex::default() }))
    }

    pub fn bytes(&self) -> usize {
        self.pinned.lock().bytes()
    }

    /// Returns `None`, and copies nothing, if there is not enough pinned memory.
    pub fn upload(
        self: &Arc<Self>,
        source: View<'_>,
        out: &ViewMut<'_>,
    ) -> Result<Option<PendingCopy>> {
        let whole = ByteCopy::between(source, out);
        self.begin(&self.uploads, out.view(), |Piece { pinned, offset, bytes }, stream| {
            let copy = whole.skip(offset);
            // SAFETY: the piece is inside both views, and its block is this transfer's alone until
            // the copy has run.
            unsafe {
                ByteCopy { to: pinned, bytes, ..copy }.copy_on_host();
                let pinned = ptr::with_exposed_provenance(pinned);
                sys::cuMemcpyHtoDAsync_v2(copy.to as u64, pinned, bytes, stream).result()
            }
            .named("cuMemcpyHtoDAsync")
        })
    }

    /// Returns `None` if there is not enough pinned memory.
    pub fn download(self: &Arc<Self>, source: View<'_>) -> Result<Option<PendingCopy>> {
        self.begin(&self.downloads, source, |Piece { pinned, offset, bytes }, stream| {
            let (from, to) = (source.address() + offset, ptr::with_exposed_provenance_mut(pinned));
            // SAFETY: the piece is inside the view and inside a block, which the host leaves alone
            // until the copy has run.
            unsafe { sys::cuMemcpyDtoHAsync_v2(to, from as u64, bytes, stream) }
                .result()
                .named("cuMemcpyDtoHAsync")
        })
    }

    /// Waits for every copy, and frees the pinned memory that no [`PendingCopy`] holds.
    pub fn release(&self) -> Result<()> {
        self.uploads.wait()?;
        self.downloads.wait()?;
        self.pinned.lock().release()
    }

    fn begin(
        self: &Arc<Self>,
        side: &Stream,
        on_card: View<'_>,
        queue_copy: impl Fn(Piece, CUstream) -> Result<()>,
    ) -> Result<Option<PendingCopy>> {
        let (stream, bytes) = (side.bind()?, on_card.byte_len());
        let (queued, copied) = (Event::on(&self.main)?, Event::on(side)?);
        let Some(lease) = self.pinned.lock().lease(bytes, copied)? else { return Ok(None) };
        let _allocation = on_card.allocation().cloned();
        let copy =
            PendingCopy { copy_streams: self.clone(), lease: Some(lease), bytes, _allocation };
        queued.record()?;
        queued.make_wait(side)?;
        let outcome = copy.pieces().try_for_each(|piece| queue_copy(piece, stream));
        // Record the event even after a failure, because some pieces may have been queued.
        copy.lease().copied.record()?;
        outcome.map(|()| Some(copy))
    }
}

impl Drop for CopyStreams {
    fn drop(&mut self) {
        // If a wait fails, a copy may still be using the blocks, so they are leaked.
        let _ = self.release();
    }
}

/// The part of a transfer that passes through one block.
struct Piece {
    pinned: usize,
    offset: usize,
    bytes: usize,
}

/// A copy that has been queued.
pub(super) struct PendingCopy {
    copy_streams: Arc<CopyStreams>,
    /// `None` once the copy is finished.
    lease: Option<Lease>,
    bytes: usize,
    /// The buffer on the card. Fields are dropped after `drop` runs, so a free follows the copy.
    _allocation: Option<Allocation>,
}

impl PendingCopy {
    /// Makes the main stream wait for the copy, and returns the blocks to the pool.
    pub fn finish(&mut self) -> Result<()> {
        let Some(lease) = self.lease.take() else { return Ok(()) };
        let outcome = lease.copied.make_wait(&self.copy_streams.main);
        self.copy_streams.pinned.lock().reclaim(lease);
        outcome
    }

    /// Waits for a download, and writes it to a host view of its size.
    pub fn finish_download(self, out: ViewMut<'_>) -> Result<()> {
        self.lease().copied.wait()?;
        for Piece { pinned, offset, bytes } in self.pieces() {
            // SAFETY: the copy into the block is complete, and by the check `out` is on the host
            // and as large as the source.
            unsafe {
                ByteCopy { from: pinned, to: out.view().address() + offset, bytes }.copy_on_host()
            };
        }
        Ok(())
    }

    fn lease(&self) -> &Lease {
        self.lease.as_ref().expect("the copy is pending")
    }

    fn pieces(&self) -> impl Iterator<Item = Piece> {
        self.lease().blocks.iter().zip((0..).step_by(BLOCK_BYTES)).map(|(&pinned, offset)| Piece {
            pinned,
            offset,
            bytes: BLOCK_BYTES.min(self.bytes - offset),
        })
    }
}

impl Drop for PendingCopy {
    fn drop(&mut self) {
        // This fails only in a broken context, whose next call reports the error.
        let _ = self.finish();
    }
}
