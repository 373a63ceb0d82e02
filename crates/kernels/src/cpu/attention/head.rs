//! One head of one sequence: its tiles, and its columns of the packed matrices and of the bias.

use std::iter::zip;
use std::ops::Range;

use super::probabilities::{LANES, Query, QueryDropout};
use crate::cpu::block;
use crate::cpu::convert::{copy, copy_short, slice, slice_mut};
use crate::cpu::isa::vectorized;
use crate::cpu::parallel::{run, spans};
use crate::cpu::prefetch::Prefetcher;
use crate::cpu::product::Panels;
use crate::{AttentionInputs, DType, Heads, Matrix, ScoreBias, View, ViewMut};

/// The most queries in a tile: a multiple of the rows that a product takes at once.
pub(super) const TILE: usize = 96;
/// The keys that are widened together when a cache is read in place. They stay in the L1 cache.
pub(super) const KEYS_AT_ONCE: usize = 16;

/// The positions of some queries, and of the keys for which they have scores.
pub(super) type Tile = (Range<usize>, Range<usize>);

#[derive(Clone)]
pub(super) struct Head<'a> {
    inputs: AttentionInputs<'a>,
    sequence: usize,
    number: usize,
    queries: Range<usize>,
    keys: Range<usize>,
}

impl<'a> Head<'a> {
    pub fn new(inputs: AttentionInputs<'a>, sequence: usize, number: usize) -> Self {
        let [queries, keys] = inputs.heads.rows(sequence);
        Self { inputs, sequence, number, queries, keys }
    }

    /// This head and the next ones, `count` in all.
    pub fn with_next(&self, count: usize) -> impl Iterator<Item = Self> {
        run(self.number, count).map(|number| Self { number, ..self.clone() })
    }

    pub fn reads_in_place(&self) -> bool {
        self.inputs.heads.reads_in_place(self.queries.len())
    }

    pub fn matrix_lens(&self) -> [usize; 3] {
        matrix_lens(&self.inputs.heads, self.sequence)
    }

    /// Prefetchers for this head's part of some query-shaped and some key-shaped matrices.
    pub fn prefetchers<const QUERIES: usize, const KEYS: usize>(
        &self,
        like_queries: [View<'a>; QUERIES],
        like_keys: [View<'a>; KEYS],
    ) -> impl Iterator<Item = Prefetcher> {
        let keys = like_keys.into_iter().map(|source| self.key_part(source, &(0..self.keys.len())));
        let queries =
            like_queries.into_iter().map(|source| self.query_columns().of(source, &self.queries));
        keys.chain(queries).map(Prefetcher::over)
    }

    pub fn tiles(&self) -> impl Iterator<Item = Tile> {
        spans(0..self.queries.len(), TILE).map(|positions| {
            let first = self.visible(positions.start).start;
            let seen = first - first % Panels::COLUMN_STEP..self.visible(positions.end - 1).end;
            (positions, seen)
        })
    }

    /// The query at `position`, for a row of scores that starts at the key `first_key`.
    #[inline]
    pub fn query(&self, position: usize, first_key: usize) -> Query<'a> {
        let AttentionInputs { heads, dropout, bias, .. } = self.inputs;
        let dropout = dropout.map(|mask| QueryDropout {
            key: mask.key_of_row(self.queries.start + position),
            first_counter: (first_key * heads.count + self.number) as u32,
            heads: heads.count as u32,
            threshold: mask.threshold,
            scale: mask.scale,
        });
        let bias = bias.map(|bias| &slice(bias.values)[self.bias_place(&bias, position)]);
        let Range { start, end } = self.visible(position);
        let visible = start - first_key..end - first_key;
        Query { visible, score_scale: heads.scale, bias, dropout }
    }

    /// The positions of the keys that a query sees.
    #[inline]
    pub fn visible(&self, position: usize) -> Range<usize> {
        let (heads, keys) = (&self.inputs.heads, self.keys.len() as i64);
        let (own, window) =
            (keys - (self.queries.len() - position) as i64, i64::from(heads.window));
        let end = own + if heads.is_causal { 1 } else { window };
        (own + 1 - window).max(0) as usize..end.clamp(0, keys) as usize
    }

    /// The bias's elements for the keys that a query sees.
    fn bias_place(&self, bias: &ScoreBias<'_>, position: usize) -> Range<usize> {
        let earlier = if bias.is_by_position { self.keys.len() - self.queries.len() } else { 0 };
        let [sequence, head, row] = bias.strides();
        let start = self.sequence * sequence + self.number * head + (earlier + position) * row;
        let visible = self.visible(position);
        run(start + visible.start, visible.len())
    }

    /// The part of the bias's gradient for the keys that a query sees.
    ///
    /// # Safety
    /// While the result lives, nothing else may touch this head's part of `all`.
    pub unsafe fn bias_gradient<'b>(
        &self,
        position: usize,
        all: Option<&'b ViewMut<'_>>,
    ) -> Option<ViewMut<'b>> {
        let part = all?.view().slice(self.bias_place(&self.inputs.bias?, position));
        // SAFETY: the caller vouches for the head.
        Some(unsafe { ViewMut::new(part) })
    }

    /// Borrows a row at a time, because other threads may be writing the columns between.
    pub fn read_queries(&self, source: View<'_>, positions: &Range<usize>, out: &mut [f32]) {
        let rows = run(self.queries.start + positions.start, positions.len());
        let rows = zip(rows, out.chunks_mut(self.inputs.heads.width));
        let columns = self.query_columns();
        vectorized!(for (row, out) in rows {
            copy_row(source.slice(columns.place(row)), out.into());
        });
    }

    /// Packs this head's rows of a key-shaped matrix, or their transpose, padded with zeros.
    pub fn pack_keys<'b>(
        &self,
        source: View<'_>,
        transposed: bool,
        scratch: &'b mut [f32],
    ) -> Panels<'b> {
        let (keys, width) = (self.key_part(source, &(0..self.keys.len())), self.inputs.heads.width);
        match transposed {
            true => Panels::new(keys.transpose(), padded(self.keys.len()), scratch),
            false => Panels::new(keys, width, scratch),
        }
    }

    /// # Safety
    /// No other thread may touch this head's part of `out`.
    pub unsafe fn write_queries(&self, tile: &[f32], positions: &Range<usize>, out: &ViewMut<'_>) {
        let rows = run(self.queries.start + positions.start, positions.len());
        // SAFETY: the caller vouches for the head.
        unsafe { self.query_columns().write(tile, rows, out) }
    }

    /// # Safety
    /// No other thread may touch this head's part of `out`, which other heads may share.
    pub unsafe fn write_keys(&self, values: &[f32], out: &ViewMut<'_>) {
        // SAFETY: the caller vouches for the head.
        unsafe { self.key_columns().write(values, self.keys.clone(), out) }
    }

    /// This head's part of a key-shaped matrix, at some positions.
    pub fn key_part<'b>(&self, source: View<'b>, positions: &Range<usize>) -> Matrix<'b> {
        self.key_columns().of(source, &run(self.keys.start + positions.start, positions.len()))
    }

    fn query_columns(&self) -> Columns {
        let heads = &self.inputs.heads;
        Columns { first: self.number * heads.width, width: heads.width, stride: heads.features() }
    }

    fn key_columns(&self) -> Columns {
        let heads @ Heads { width, key_count, .. } = self.inputs.heads;
        Columns {
            first: self.number / heads.per_key_head() * width,
            width,
            stride: key_count * width,
        }
    }
}

/// One head's columns of a packed matrix, whose rows are `stride` long.
#[derive(Clone, Copy)]
struct Columns {
    first: usize,
    width: usize,
    stride: usize,
}

impl Columns {
    #[inline(always)]
    fn place(self, row: usize) -> Range<usize> {
        run(row * self.stride + self.first, self.width)
    }

    fn of<'a>(self, source: View<'a>, rows: &Range<usize>) -> Matrix<'a> {
        if rows.is_empty() {
            return Matrix::new(source.slice(0..0), 0, self.width);
        }
        let whole = Matrix::new(source, source.len() / self.stride, self.stride);
        block::part(whole, rows, &run(self.first, self.width))
    }

    /// # Safety
    /// No other thread may touch these columns of these rows of `out`.
    unsafe fn write(self, values: &[f32], rows: Range<usize>, out: &ViewMut<'_>) {
        vectorized!(for (row, values) in zip(rows, values.chunks(self.width)) {
            let target = out.view().slice(self.place(row));
            // SAFETY: the caller vouches for this part of the row.
            copy_row(values.into(), unsafe { ViewMut::new(target) });
        });
    }
}

#[inline(always)]
fn copy_row(source: View<'_>, out: ViewMut<'_>) {
    match (source.dtype(), out.view().dtype()) {
        (DType::F32, DType::F32) => copy_short(slice(source), slice_mut(out)),
        _ => copy(source, out),
    }
}

/// Rounds up to whole vectors, at least one, so that loops over scores have no remainder.
pub(super) fn padded(keys: usize) -> usize {
    keys.max(1).next_multiple_of(LANES)
}

/// The scratch lengths of a sequence's key matrix, tile of queries and tile of scores. Each is enough
/// for rows or for panels, transposed or not.
pub(super) fn matrix_lens(heads: &Heads<'_>, sequence: usize) -> [usize; 3] {
    let [queries, keys] = heads.rows(sequence).map(|rows| rows.len());
    let (keys, width) = (padded(keys), heads.width);
    if heads.reads_in_place(queries) {
        let count = heads.per_key_head();
        return [KEYS_AT_ONCE * width, count * width, count * keys];
    }
    let tile = queries.min(TILE).next_multiple_of(LANES);
    let like_keys = Panels::len(keys, width).max(Panels::len(width, keys));
    [like_keys, Panels::len(tile, width), tile * keys]
}
