//! Leaves classes out of a softmax, a tile of logits at a time.

use std::ops::Range;

use tealight_kernels::{Strided, StridedCopy};

use crate::MemoryKind::Scratch;
use crate::Result;
use crate::context::dry_run;
use crate::memory::array::{Array, chunk_ranges};

/// Finite, so that a tile in which a row has no class left gives no NaN.
const LEFT_OUT_LOGIT: f32 = -1e30;
/// A tile's mask is made for a few rows at a time.
const MASK_ELEMENTS: usize = 1 << 15;

type Classes = dyn Fn(usize, &mut dyn FnMut(usize)) + Send + Sync;

/// The classes that each row's softmax leaves out.
pub struct LeftOut(Box<Classes>);

impl LeftOut {
    /// `classes` is given a row, and a function to call with each class. Never name the row's label.
    pub fn new(classes: impl Fn(usize, &mut dyn FnMut(usize)) + Send + Sync + 'static) -> Self {
        Self(Box::new(classes))
    }

    /// Masks a tile `[rows, classes]`. Doing so twice does no harm.
    pub(super) fn mask(
        &self,
        rows: Range<usize>,
        classes: Range<usize>,
        tile: &mut Array,
    ) -> Result<()> {
        let (width, mut mask) = (classes.len(), Vec::new());
        for band in chunk_ranges(rows.len(), (MASK_ELEMENTS / width).max(1)) {
            let len = band.len() * width;
            mask.clear();
            if dry_run::is_running() {
                // A plan must hold for a batch with any classes left out.
                mask.resize(len, 0.0);
            }
            for (index, row) in band.clone().enumerate() {
                (self.0)(rows.start + row, &mut |class| {
                    if classes.contains(&class) {
                        mask.resize(len, 0.0);
                        mask[index * width + class - classes.start] = LEFT_OUT_LOGIT;
                    }
                });
            }
            if !mask.is_empty() {
                let mask = Array::from_slice(tile.device(), Scratch, &mask)?;
                mask.backend().copy(StridedCopy {
                    shape: &[len],
                    source: Strided { data: mask.view(), strides: &[1] },
                    out: tile.rows_mut(band),
                    out_strides: &[1],
                    accumulate: true,
                })?;
            }
        }
        Ok(())
    }
}
