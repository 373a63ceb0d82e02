//! One head of one sequence: its tiles, and its columns of the packed matrices.

use std::iter::zip;
use std::ops::Range;

use super::probabilities::{LANES, Query, QueryDropout};
use crate::cpu::block;
use crate::cpu::convert::{copy, slice, slice_mut};
use crate::cpu::isa::vectorized;
use crate::cpu::parallel::{run, spans};
use crate::cpu::prefetch::Prefetcher;
use crate::cpu::product::Panels;
use crate::{AttentionInputs, DType, Matrix, View, ViewMut};

/// The most queries in a tile: a multiple of the rows that a product takes at once.
const TILE: usize = 96;

pub(super) struct Head<'a> {
    inputs: AttentionInputs<'a>,
    number: usize,
    queries: Range<usize>,
    keys: Range<usize>,
}

impl<'a> Head<'a> {
    pub fn new(inputs: AttentionInputs<'a>, sequence: usize, number: usize) -> Self {
        let [queries, keys] = inputs.heads.rows(sequence);
        Self { inputs, number, queries, keys }
    }

    /// The scratch lengths of a key matrix, a tile of queries and a tile of scores. Each is enough
    /// for rows or for panels, transposed or not.
    pub fn matrix_lens(&self) -> [usize; 3] {
        let (keys, width) = (padded(self.keys.len()), self.inputs.heads.width);
        let tile = self.queries.len().min(TILE).next_multiple_of(LANES);
        let like_keys = Panels::len(keys, width).max(Panels::len(width, keys));
        [like_keys, Panels::len(tile, width), tile * keys]
    }

    /// Prefetchers for this head's part of some query-shaped and some key-shaped matrices.
    pub fn prefetchers<const QUERIES: usize, const KEYS: usize>(
        &self,
        like_queries: [View<'a>; QUERIES],
        like_keys: [View<'a>; KEYS],
    ) -> impl Iterator<Item = Prefetcher> {
        let keys = like_keys.into_iter().map(|source| (source, &self.keys));
        let parts = keys.chain(like_queries.into_iter().map(|source| (source, &self.queries)));
        parts.map(|(source, rows)| Prefetcher::over(self.part(source, rows)))
    }

    /// The positions of each tile's queries, and how many keys the last of them sees.
    pub fn tiles(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        spans(0..self.queries.len(), TILE)
            .map(|positions| (positions.clone(), self.visible(positions.end - 1)))
    }

    pub fn query(&self, position: usize) -> Query {
        let AttentionInputs { heads, dropout, .. } = self.inputs;
        let dropout = dropout.map(|mask| QueryDropout {
            key: slice(mask.keys).as_chunks().0[self.queries.start + position],
            head: self.number as u32,
            heads: heads.count as u32,
            threshold: mask.threshold,
            scale: mask.scale,
        });
        Query { visible: self.visible(position), score_scale: heads.score_scale(), dropout }
    }

    fn visible(&self, position: usize) -> usize {
        let later = if self.inputs.heads.is_causal { self.queries.len() - 1 - position } else { 0 };
        self.keys.len().saturating_sub(later)
    }

    /// Borrows a row at a time, because other threads may be writing the columns between.
    pub fn read_queries(&self, source: View<'_>, positions: &Range<usize>, out: &mut [f32]) {
        let rows = run(self.queries.start + positions.start, positions.len());
        let rows = zip(rows, out.chunks_mut(self.inputs.heads.width));
        vectorized!(for (row, out) in rows {
            copy_row(source.slice(self.place(row)), out.into());
        });
    }

    /// Packs this head's rows of a key-shaped matrix, or their transpose, padded with zeros.
    pub fn pack_keys<'b>(
        &self,
        source: View<'_>,
        transposed: bool,
        scratch: &'b mut [f32],
    ) -> Panels<'b> {
        let (keys, width) = (self.part(source, &self.keys), self.inputs.heads.width);
        match transposed {
            true => Panels::new(keys.transpose(), padded(self.keys.len()), scratch),
            false => Panels::new(keys, width, scratch),
        }
    }

    /// # Safety
    /// No other thread may touch this head's part of `out`.
    pub unsafe fn write_queries(&self, tile: &[f32], positions: &Range<usize>, out: &ViewMut<'_>) {
        // SAFETY: the caller vouches for the head.
        unsafe { self.write(tile, run(self.queries.start + positions.start, positions.len()), out) }
    }

    /// # Safety
    /// No other thread may touch this head's part of `out`.
    pub unsafe fn write_keys(&self, values: &[f32], out: &ViewMut<'_>) {
        // SAFETY: the caller vouches for the head.
        unsafe { self.write(values, self.keys.clone(), out) }
    }

    unsafe fn write(&self, values: &[f32], rows: Range<usize>, out: &ViewMut<'_>) {
        vectorized!(for (row, values) in zip(rows, values.chunks(self.inputs.heads.width)) {
            let target = out.view().slice(self.place(row));
            // SAFETY: these are the head's columns of one of its rows, for which the caller vouches.
            copy_row(values.into(), unsafe { ViewMut::new(target) });
        });
    }

    /// This head's elements of one row.
    #[inline(always)]
    fn place(&self, row: usize) -> Range<usize> {
        let heads = &self.inputs.heads;
        run(row * heads.features() + self.number * heads.width, heads.width)
    }

    /// This head's columns of some rows.
    fn part<'b>(&self, source: View<'b>, rows: &Range<usize>) -> Matrix<'b> {
        let (width, features) = (self.inputs.heads.width, self.inputs.heads.features());
        if rows.is_empty() {
            return Matrix::new(source.slice(0..0), 0, width);
        }
        let whole = Matrix::new(source, source.len() / features, features);
        block::part(whole, rows, &run(self.number * width, width))
    }
}

#[inline(always)]
fn copy_row(source: View<'_>, out: ViewMut<'_>) {
    match (source.dtype(), out.view().dtype()) {
        (DType::F32, DType::F32) => block::copy_short(slice(source), slice_mut(out)),
        _ => copy(source, out),
    }
}

/// Rounds up to whole vectors, at least one, so that loops over scores have no remainder.
pub(super) fn padded(keys: usize) -> usize {
    keys.max(1).next_multiple_of(LANES)
}
