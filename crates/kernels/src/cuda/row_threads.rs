//! The Rust mirrors of the types in `device/row_threads.cuh` and `device/random.cuh`.

use super::launch::{BLOCK_THREADS, Grid, Pointer, quads_in};
use crate::DropoutMask;

const WARP_THREADS: usize = 32;

/// The number of threads for one row. It depends on the width alone, and so does a sum's order.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct RowThreads(u32);

impl RowThreads {
    pub fn for_rows(rows: usize, width: usize) -> (Self, Grid) {
        let size = quads_in(width).min(WARP_THREADS).next_power_of_two();
        (Self(size as u32), Grid(rows.div_ceil(BLOCK_THREADS / size), 1))
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Mask {
    keys: Pointer,
    threshold: u32,
    scale: f32,
}

impl From<Option<DropoutMask<'_>>> for Mask {
    fn from(mask: Option<DropoutMask<'_>>) -> Self {
        let convert =
            |DropoutMask { keys, threshold, scale }| Self { keys: keys.into(), threshold, scale };
        mask.map(convert).unwrap_or_default()
    }
}
