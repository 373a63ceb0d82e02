//! The launch of `device/casts.cu`. A call is one launch, unless it has too many tensors.

use super::Gpu;
use super::launch::{Grid, Pointer, Type, parameters};
use super::module::EntryPoint;
use crate::{Casts, Result};

/// As in `device/casts.cu`.
const MAX_CASTS: usize = 127;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Cast {
    source: Pointer,
    out: Pointer,
    len: usize,
    end_block: u32,
}

pub(super) fn casts(gpu: &Gpu, Casts(pairs): Casts<'_>) -> Result<()> {
    for pairs in pairs.chunks(MAX_CASTS) {
        let mut table = [Cast { end_block: u32::MAX, ..Cast::default() }; MAX_CASTS];
        let mut blocks = 0;
        for (entry, (source, out)) in table.iter_mut().zip(pairs) {
            let (len, source, out) = (source.len(), (*source).into(), out.view().into());
            blocks += Grid::over_octets(1, len).0;
            *entry = Cast { source, out, len, end_block: blocks as u32 };
        }
        let parameters =
            parameters! { stored: Type = pairs[0].1.view().dtype(), table: [Cast; MAX_CASTS] };
        // SAFETY: each block belongs to an entry that was filled from checked views.
        unsafe { gpu.launch(EntryPoint::casts, Grid(blocks, 1), &parameters) }?;
    }
    Ok(())
}
