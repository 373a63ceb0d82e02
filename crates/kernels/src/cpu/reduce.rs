//! Sums and maxima. Sums are kept in float64, so that long sums stay accurate.

use std::iter::zip;
use std::ops::{Add, Range};

use super::cast_buffer::{BLOCK, CastBuffer, blocks};
use super::isa::vectorized;
use super::lanes::fold_lanes;
use super::parallel::{elements, for_rows, run, spans};
use crate::{Reduce, Reduction, View};

#[inline(always)]
fn larger<T: PartialOrd>(left: T, right: T) -> T {
    let is_nan = right.partial_cmp(&right).is_none();
    if right > left || is_nan { right } else { left }
}

impl Reduction {
    fn start(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Max => f64::NEG_INFINITY,
        }
    }

    fn fold_run(self, total: f64, values: &[f32]) -> f64 {
        match self {
            Self::Sum => {
                total + vectorized!(fold_lanes!([x in values] f64::from(x), 0.0, f64::add))
            }
            Self::Max => {
                let largest = vectorized!(fold_lanes!([x in values] x, f32::NEG_INFINITY, larger));
                larger(total, largest.into())
            }
        }
    }

    fn fold_row(self, totals: &mut [f64], values: &[f32]) {
        match self {
            Self::Sum => vectorized!(for (total, &value) in zip(totals, values) {
                *total += f64::from(value);
            }),
            Self::Max => vectorized!(for (total, &value) in zip(totals, values) {
                *total = larger(*total, value.into());
            }),
        }
    }
}

pub(super) fn reduce(Reduce { reduction, shape, input, mut out, accumulate }: Reduce<'_>) {
    /// The fewest columns of a task. Fewer would make each row's read too short to be efficient.
    const COLUMNS: usize = 256;
    let [outer, len, inner] = shape;
    let results = outer * inner;
    let group = if inner == 1 { 1 } else { COLUMNS };
    let places = |groups: &Range<usize>| groups.start * group..results.min(groups.end * group);
    let split_off = |groups: &Range<usize>| out.take_front(places(groups).len());
    for_rows(results.div_ceil(group), len.saturating_mul(group), split_off, |groups, mut out| {
        let (mut cast, mut totals) = (CastBuffer::new(), [0.0; BLOCK]);
        for places in spans(places(&groups), BLOCK) {
            let totals = &mut totals[..places.len()];
            totals.fill(reduction.start());
            if inner == 1 {
                fold_runs(reduction, input.slice(elements(&places, len)), totals);
            } else {
                fold_columns(reduction, input, [len, inner], places.start, totals);
            }
            let mut out = cast.open(out.take_front(places.len()), accumulate);
            for (out, &mut total) in zip(&mut *out, totals) {
                *out = total as f32 + if accumulate { *out } else { 0.0 };
            }
        }
    });
}

/// Reduces each of `totals.len()` equal, contiguous parts of the input.
fn fold_runs(reduction: Reduction, input: View<'_>, totals: &mut [f64]) {
    let (mut cast, len) = (CastBuffer::new(), input.len() / totals.len());
    for (row, total) in totals.iter_mut().enumerate() {
        for block in blocks(len) {
            let values = cast.read(input.slice(run(row * len + block.start, block.len())));
            *total = reduction.fold_run(*total, values);
        }
    }
}

/// Reduces the columns of matrices `[rows, width]`, from column `first` counted over all matrices.
fn fold_columns(
    reduction: Reduction,
    input: View<'_>,
    [rows, width]: [usize; 2],
    mut first: usize,
    mut totals: &mut [f64],
) {
    let mut cast = CastBuffer::new();
    while !totals.is_empty() {
        let (matrix, column) = (first / width, first % width);
        let (current, rest) = totals.split_at_mut(totals.len().min(width - column));
        for row in run(matrix * rows, rows) {
            let values = cast.read(input.slice(run(row * width + column, current.len())));
            reduction.fold_row(current, values);
        }
        (first, totals) = (first + current.len(), rest);
    }
}
