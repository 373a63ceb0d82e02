//! Presents floats of any type as float32, a block at a time, so that each kernel is written once.

use std::ops::{Deref, DerefMut, Range};

use half::{bf16, f16};

use super::convert::{copy, slice, slice_mut};
use super::parallel::{run, spans};
use crate::{DType, Element, View, ViewMut};

/// The most elements that a [`CastBuffer`] holds. Several blocks fit in the L1 cache together.
pub(super) const BLOCK: usize = 1024;

/// Replaces a block of an absent argument.
pub(super) static ZEROS: [f32; BLOCK] = [0.0; BLOCK];

/// Splits `0..len` into blocks.
pub(super) fn blocks(len: usize) -> impl Iterator<Item = Range<usize>> {
    spans(0..len, BLOCK)
}

/// Splits rows into blocks, each given as its row and its columns.
pub(super) fn row_blocks(rows: usize, width: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    (0..rows).flat_map(move |row| blocks(width).map(move |columns| (row, columns)))
}

/// A block of a float32 view, or zeros if the view is absent.
pub(super) fn or_zeros(view: Option<View<'_>>, range: Range<usize>) -> &[f32] {
    view.map_or(&ZEROS[..range.len()], |view| &slice(view)[range])
}

/// Space for one block converted to float32. A float32 view is used in place, without a copy.
pub(super) struct CastBuffer(Option<[f32; BLOCK]>);

impl CastBuffer {
    #[inline(always)]
    pub const fn new() -> Self {
        Self(None)
    }

    /// `len` floats of scratch space.
    #[inline]
    #[expect(clippy::unnecessary_lazy_evaluations, reason = "it spares each call a copy")]
    pub fn scratch(&mut self, len: usize) -> &mut [f32] {
        &mut self.0.get_or_insert_with(|| ZEROS)[..len]
    }

    #[inline]
    pub fn read<'a>(&'a mut self, view: View<'a>) -> &'a [f32] {
        view.on_host().unwrap_or_else(|| {
            let scratch = self.scratch(view.len());
            copy(view, (&mut *scratch).into());
            scratch
        })
    }

    /// A block of a view, or zeros if the view is absent.
    #[inline]
    pub fn read_or_zeros<'a>(
        &'a mut self,
        view: Option<View<'a>>,
        range: Range<usize>,
    ) -> &'a [f32] {
        view.map_or(&ZEROS[..range.len()], |view| self.read(view.slice(range)))
    }

    /// `len` elements from `start` on, `stride` apart.
    #[inline]
    pub fn read_strided<'a>(
        &'a mut self,
        view: View<'a>,
        start: usize,
        stride: usize,
        len: usize,
    ) -> &'a [f32] {
        fn gather<T: Element + Into<f32>>(source: View<'_>, stride: usize, out: &mut [f32]) {
            let source = slice::<T>(source);
            if stride == 0 {
                return out.fill(source[0].into());
            }
            out.iter_mut().enumerate().for_each(|(at, out)| *out = source[at * stride].into());
        }

        if stride == 1 {
            return self.read(view.slice(run(start, len)));
        }
        let (source, scratch) = (view.slice(start..view.len()), self.scratch(len));
        match view.dtype() {
            DType::F16 => gather::<f16>(source, stride, scratch),
            DType::BF16 => gather::<bf16>(source, stride, scratch),
            _ => gather::<f32>(source, stride, scratch),
        }
        scratch
    }

    /// A block to be overwritten. Its initial values are unspecified.
    #[inline]
    pub fn write<'a>(
        &'a mut self,
        view: &'a mut ViewMut<'_>,
        range: Range<usize>,
    ) -> CastBlock<'a> {
        self.open(view.reborrow().slice(range), false)
    }

    /// A whole view to be changed. Its initial values are unspecified unless `is_read`.
    #[inline(always)]
    pub fn open<'a>(&'a mut self, view: ViewMut<'a>, is_read: bool) -> CastBlock<'a> {
        if view.view().dtype() == DType::F32 {
            return CastBlock { values: slice_mut(view), target: None };
        }
        let values = self.scratch(view.view().len());
        if is_read {
            copy(view.view(), (&mut *values).into());
        }
        CastBlock { values, target: Some(view) }
    }
}

/// A block as float32. Dropping it rounds the values back into their own type.
pub(super) struct CastBlock<'a> {
    values: &'a mut [f32],
    target: Option<ViewMut<'a>>,
}

impl CastBlock<'_> {
    pub const fn empty() -> Self {
        Self { values: &mut [], target: None }
    }
}

impl Deref for CastBlock<'_> {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        self.values
    }
}

impl DerefMut for CastBlock<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        self.values
    }
}

impl Drop for CastBlock<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(target) = self.target.take() {
            copy((&*self.values).into(), target);
        }
    }
}
