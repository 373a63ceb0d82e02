//! The Rust mirrors of the types in `device/row_threads.cuh` and `device/random.cuh`.

use super::launch::{BLOCK_THREADS, Grid, Pointer, octets_in, quads_in};
use crate::DropoutMask;

const WARP_THREADS: usize = 32;

/// The number of threads for one row. It depends on the width alone, and so does a sum's order.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct RowThreads(u32);

impl RowThreads {
    pub fn for_rows(rows: usize, width: usize) -> (Self, Grid) {
        Self::for_pieces(rows, quads_in(width))
    }

    /// For threads that take an octet at a time.
    pub fn for_octets(rows: usize, width: usize) -> (Self, Grid) {
        Self::for_pieces(rows, octets_in(width))
    }

    fn for_pieces(rows: usize, pieces: usize) -> (Self, Grid) {
        let size = pieces.min(WARP_THREADS).next_power_of_two();
        (Self(size as u32), Grid(rows.div_ceil(BLOCK_THREADS / size), 1))
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Mask {
    places: Pointer,
    stream: u64,
    threshold: u32,
    scale: f32,
}

impl From<Option<DropoutMask<'_>>> for Mask {
    fn from(mask: Option<DropoutMask<'_>>) -> Self {
        let convert = |DropoutMask { places, stream, threshold, scale }| Self {
            places: places.into(),
            stream,
            threshold,
            scale,
        };
        mask.map(convert).unwrap_or_default()
    }
}
