//! Kernels that walk their arguments with strides.

use std::iter::zip;
use std::ops::Range;

use super::cast_buffer::{BLOCK, CastBuffer};
use super::isa::vectorized;
use super::math::add_to;
use super::parallel::{for_rows, run, spans};
use super::{block, convert};
use crate::args::{Dimension, merge_dimensions};
use crate::{Binary, MAX_RANK, Matrix, Operator, StridedCopy, View, ViewMut};

/// A shape with the strides of two arguments, innermost dimension first.
#[derive(Clone, Copy)]
struct Layout {
    dimensions: [Dimension<2>; MAX_RANK + 1],
    rank: usize,
}

impl Layout {
    /// Merges the dimensions that are contiguous in both arguments, to lengthen the inner loop.
    fn new(shape: &[usize], strides: [&[usize]; 2]) -> Self {
        let mut dimensions = [Dimension { size: 1, strides: [1, 1] }; MAX_RANK + 1];
        let rank = merge_dimensions(shape, strides, &mut dimensions).max(1);
        Self { dimensions, rank }
    }

    fn len(&self) -> usize {
        self.dimensions.iter().map(|dimension| dimension.size).product()
    }

    /// The layout without its innermost dimension.
    fn outer(mut self) -> Self {
        self.dimensions.copy_within(1.., 0);
        Self { rank: (self.rank - 1).max(1), ..self }
    }

    /// Each argument's offset of the element at this row-major index.
    fn offsets(&self, mut place: usize) -> [usize; 2] {
        let mut offsets = [0; 2];
        for Dimension { size, strides } in &self.dimensions[..self.rank] {
            offsets = [0, 1].map(|side| offsets[side] + place % size * strides[side]);
            place /= size;
        }
        offsets
    }

    /// Splits a range of indices into runs along the innermost dimension: their offsets and length.
    fn runs(
        &self,
        mut places: Range<usize>,
        longest: usize,
    ) -> impl Iterator<Item = ([usize; 2], usize)> {
        let size = self.dimensions[0].size;
        std::iter::from_fn(move || {
            let len = longest.min(places.len()).min(size - places.start % size);
            places.start += len;
            (len > 0).then(|| (self.offsets(places.start - len), len))
        })
    }

    /// Calls `work` on each run with the source's offset, the length, and `out` from the run's
    /// start on. An index costs as much as `width` elements.
    fn for_runs(
        &self,
        mut out: ViewMut<'_>,
        width: usize,
        longest: usize,
        work: impl Fn(usize, usize, ViewMut<'_>, &mut [CastBuffer; 2]) + Sync,
    ) {
        let (places, out_len) = (self.len(), out.view().len());
        // The output's strides decrease, so a range of indices maps to a range of its elements.
        let bound = |place| if place < places { self.offsets(place)[1] } else { out_len };
        let split_off =
            |range: &Range<usize>| out.take_front(bound(range.end) - bound(range.start));
        for_rows(places, width, split_off, |range, mut out| {
            let (first, len) = (bound(range.start), out.view().len());
            let mut casts = [CastBuffer::new(), CastBuffer::new()];
            for ([source, target], count) in self.runs(range, longest) {
                work(source, count, out.reborrow().slice(target - first..len), &mut casts);
            }
        });
    }
}

pub(super) fn copy(StridedCopy { shape, source, out, out_strides, accumulate }: StridedCopy<'_>) {
    if shape.contains(&0) {
        return;
    }
    let layout = Layout::new(shape, [source.strides, out_strides]);
    let [Dimension { strides: [stride, out_stride], .. }, rows, ..] = layout.dimensions;
    if out_stride == 1 && stride > 1 && rows.size > 1 && rows.strides[0] == 1 {
        return copy_transposed(&layout, source.data, out, accumulate);
    }
    layout.for_runs(out, 1, BLOCK, |start, len, mut out, [cast, out_cast]| {
        let values = cast.read_strided(source.data, start, stride, len);
        if out_stride == 1 {
            return store(values, out.slice(0..len), accumulate, out_cast);
        }
        for (at, value) in values.chunks(1).enumerate() {
            store(value, out.reborrow().slice(run(at * out_stride, 1)), accumulate, out_cast);
        }
    });
}

/// Goes tile by tile, so that both sides use the whole of each cache line that they touch.
fn copy_transposed(layout: &Layout, source: View<'_>, out: ViewMut<'_>, accumulate: bool) {
    const TILE_ROWS: usize = 16;
    let Dimension { size: columns, strides: [stride, _] } = layout.dimensions[0];
    let out_stride = layout.dimensions[1].strides[1];
    layout.outer().for_runs(out, columns, TILE_ROWS, |start, rows, mut out, [cast, out_cast]| {
        let data = source.slice(start..source.len());
        let matrix = Matrix { data, rows, columns, stride, transposed: true };
        for columns in spans(0..columns, BLOCK / TILE_ROWS) {
            let tile = cast.scratch(rows * columns.len());
            block::read(block::part(matrix, &(0..rows), &columns), tile, columns.len());
            for (row, values) in tile.chunks(columns.len()).enumerate() {
                let place = run(row * out_stride + columns.start, columns.len());
                store(values, out.reborrow().slice(place), accumulate, out_cast);
            }
        }
    });
}

fn store(values: &[f32], out: ViewMut<'_>, accumulate: bool, cast: &mut CastBuffer) {
    if accumulate {
        add_to(&mut cast.open(out, true), values);
    } else {
        convert::copy(values.into(), out);
    }
}

pub(super) fn binary(Binary { operator, shape, left, right, mut out }: Binary<'_>) {
    if shape.contains(&0) {
        return;
    }
    let layout = Layout::new(shape, [left.strides, right.strides]);
    let strides = layout.dimensions[0].strides;
    let split_off = |places: &Range<usize>| out.take_front(places.len());
    for_rows(layout.len(), 1, split_off, |places, mut out| {
        let [left_cast, right_cast, cast] =
            &mut [CastBuffer::new(), CastBuffer::new(), CastBuffer::new()];
        for (starts, len) in layout.runs(places, BLOCK) {
            let left = left_cast.read_strided(left.data, starts[0], strides[0], len);
            let right = right_cast.read_strided(right.data, starts[1], strides[1], len);
            combine(operator, left, right, &mut cast.open(out.take_front(len), false));
        }
    });
}

fn combine(operator: Operator, left: &[f32], right: &[f32], out: &mut [f32]) {
    macro_rules! each {
        (|$left:ident, $right:ident| $value:expr) => {
            vectorized!(for (out, ($left, $right)) in zip(out, zip(left, right)) {
                *out = $value;
            })
        };
    }
    match operator {
        Operator::Add => each!(|left, right| left + right),
        Operator::Subtract => each!(|left, right| left - right),
        Operator::Multiply => each!(|left, right| left * right),
        Operator::Divide => each!(|left, right| left / right),
        Operator::Equal => each!(|left, right| f32::from(left == right)),
        Operator::NotEqual => each!(|left, right| f32::from(left != right)),
        Operator::Less => each!(|left, right| f32::from(left < right)),
        Operator::LessOrEqual => each!(|left, right| f32::from(left <= right)),
        Operator::Maximum => {
            each!(|left, right| if left > right || left.is_nan() { *left } else { *right });
        }
        Operator::Minimum => {
            each!(|left, right| if left < right || left.is_nan() { *left } else { *right });
        }
        Operator::Power => each!(|left, right| left.powf(*right)),
        Operator::Where => each!(|left, right| if *right != 0.0 { *left } else { 0.0 }),
        Operator::Unless => each!(|left, right| if *right == 0.0 { *left } else { 0.0 }),
    }
}
