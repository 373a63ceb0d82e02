//! One head of one sequence: its tiles, and its columns of the packed matrices.

use std::{iter::zip, ops::Range};

use super::probabilities::{LANES, Query, Thinning};
use crate::{
    Attended, Matrix, View, ViewMut,
    cpu::{
        block,
        convert::{copy, slice},
        parallel::{run, spans},
    },
};

/// The most queries in a tile: a multiple of the rows that a product takes at once.
const TILE: usize = 96;

pub(super) struct Head<'a> {
    inputs: Attended<'a>,
    number: usize,
    queries: Range<usize>,
    keys: Range<usize>,
}

impl<'a> Head<'a> {
    pub fn new(inputs: Attended<'a>, sequence: usize, number: usize) -> Self {
        let [queries, keys] = inputs.heads.rows(sequence);
        Self { inputs, number, queries, keys }
    }

    /// The room for a matrix like the keys, for a tile of queries, and for their scores.
    pub fn matrix_lens(&self) -> [usize; 3] {
        let (keys, width) = (padded(self.keys.len()), self.inputs.heads.width);
        let tile = self.queries.len().min(TILE).next_multiple_of(LANES);
        [keys * width, tile * width, tile * keys]
    }

    /// The positions of each tile's queries, and how many keys, with padding, it has scores for.
    pub fn tiles(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        spans(0..self.queries.len(), TILE)
            .map(|positions| (positions.clone(), padded(self.visible(positions.end - 1))))
    }

    pub fn query(&self, position: usize) -> Query {
        let Attended { heads, dropout, .. } = self.inputs;
        let dropout = dropout.map(|mask| Thinning {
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
        for (position, out) in zip(positions.clone(), out.chunks_mut(self.inputs.heads.width)) {
            copy(source.slice(self.place(self.queries.start + position)), out.into());
        }
    }

    /// Pads with rows of zeros.
    pub fn read_keys(&self, source: View<'_>, out: &mut [f32]) {
        let width = self.inputs.heads.width;
        out[self.keys.len() * width..].fill(0.0);
        if !self.keys.is_empty() {
            block::read(self.key_part(source), out, width);
        }
    }

    /// Pads with columns of zeros.
    pub fn read_keys_transposed<'b>(&self, source: View<'_>, out: &'b mut [f32]) -> Matrix<'b> {
        let (len, stride) = (self.keys.len(), padded(self.keys.len()));
        if len < stride {
            out.chunks_mut(stride).for_each(|row| row[len..].fill(0.0));
        }
        if len > 0 {
            block::read(self.key_part(source).transpose(), out, stride);
        }
        Matrix::new((&*out).into(), self.inputs.heads.width, stride)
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
        for (row, values) in zip(rows, values.chunks(self.inputs.heads.width)) {
            let home = out.view().slice(self.place(row));
            // SAFETY: these are the head's columns of one of its rows, for which the caller vouches.
            copy(values.into(), unsafe { ViewMut::new(home) });
        }
    }

    /// This head's elements of one row.
    fn place(&self, row: usize) -> Range<usize> {
        let heads = &self.inputs.heads;
        run(row * heads.features() + self.number * heads.width, heads.width)
    }

    /// This head's columns of the keys' rows, which must not be empty.
    fn key_part<'b>(&self, source: View<'b>) -> Matrix<'b> {
        let (width, features) = (self.inputs.heads.width, self.inputs.heads.features());
        let whole = Matrix::new(source, source.len() / features, features);
        block::part(whole, &self.keys, &run(self.number * width, width))
    }
}

/// Whole vectors, and at least one, so that no loop has a ragged end and no product is empty.
fn padded(keys: usize) -> usize {
    keys.max(1).next_multiple_of(LANES)
}
