//! Average pooling and upsampling, one axis after the other.

use std::iter::zip;
use std::ops::Range;

use super::tiles::{Tile, sum_by_tiles};
use crate::args::Taps;
use crate::cpu::cast_buffer::{BLOCK, CastBuffer};
use crate::cpu::convert::copy;
use crate::cpu::isa::vectorized;
use crate::cpu::lanes::fold_lanes;
use crate::cpu::parallel::{for_rows, run, spans};
use crate::{PlaneAxis, Resample, ResampleBackward};

/// The most outputs of a row that are worked on together.
const OUTPUTS: usize = 256;
/// Up to this many taps, a vector's lanes are outputs. With more, they are one output's taps.
const FEW_TAPS: usize = 8;

/// The positions that an output reads, and the weights of the first and of the others.
#[inline]
fn span_of(axis: &PlaneAxis, output: usize) -> (Range<usize>, [f32; 2]) {
    let Taps { origin, taps, weights } = axis.taps_of(output);
    let start = origin + taps.start as isize;
    (run(start.clamp(0, axis.input as isize) as usize, taps.len()), weights)
}

fn overlap(one: Range<usize>, other: &Range<usize>) -> Range<usize> {
    let inside = |position: usize| position.clamp(other.start, other.end);
    inside(one.start)..inside(one.end)
}

/// [`span_of`] for some columns, since all rows share it.
struct Spans {
    outputs: Range<usize>,
    starts: [u32; OUTPUTS],
    ends: [u32; OUTPUTS],
    weights: [[f32; OUTPUTS]; 2],
}

impl Spans {
    fn new(axis: &PlaneAxis, outputs: Range<usize>) -> Self {
        let (mut starts, mut ends, mut weights) = ([0; OUTPUTS], [0; OUTPUTS], [[0.0; OUTPUTS]; 2]);
        for (index, output) in outputs.clone().enumerate() {
            let (span, own) = span_of(axis, output);
            (starts[index], ends[index]) = (span.start as u32, span.end as u32);
            [weights[0][index], weights[1][index]] = own;
        }
        Self { outputs, starts, ends, weights }
    }

    #[inline(always)]
    fn of(&self, index: usize) -> Range<usize> {
        self.starts[index] as usize..self.ends[index] as usize
    }

    /// Adds to each output's sum what it reads of these `columns`, whose values start `line`.
    #[inline(always)]
    fn gather(&self, taps: usize, columns: &Range<usize>, line: &[f32; BLOCK], sums: &mut [f32]) {
        if taps > FEW_TAPS {
            for (index, sum) in sums.iter_mut().enumerate() {
                let span = overlap(self.of(index), columns);
                let values = &line[run(span.start - columns.start, span.len())];
                let total: f32 = fold_lanes!([value in values] value, 0.0, |x, y| x + y);
                *sum += self.weights[1][index] * total;
            }
            return;
        }
        let (first, len) = (columns.start as u32, columns.len() as u32);
        for tap in 0..taps as u32 {
            let spans = zip(zip(&self.starts, &self.ends), &self.weights[usize::from(tap > 0)]);
            for (sum, ((&start, &end), weight)) in zip(&mut *sums, spans) {
                let (column, at) =
                    (start.wrapping_add(tap), start.wrapping_add(tap).wrapping_sub(first));
                let term = weight * line[at as usize % BLOCK];
                *sum += if (column < end) & (at < len) { term } else { 0.0 };
            }
        }
    }

    /// The transpose of [`gather`](Self::gather).
    #[inline(always)]
    fn scatter(&self, gradients: &[f32], columns: &Range<usize>, line: &mut [f32]) {
        for (index, gradient) in gradients.iter().enumerate() {
            let span = self.of(index);
            if span.is_empty() {
                continue;
            }
            if let Some(first) = line.get_mut(span.start.wrapping_sub(columns.start)) {
                *first += self.weights[0][index] * gradient;
            }
            let others = overlap(span.start + 1..span.end, columns);
            let share = self.weights[1][index] * gradient;
            for sum in &mut line[run(others.start - columns.start, others.len())] {
                *sum += share;
            }
        }
    }
}

#[inline(always)]
fn add_scaled(sums: &mut [f32], weight: f32, values: &[f32]) {
    zip(sums, values).for_each(|(sum, value)| *sum += weight * value);
}

pub(in crate::cpu) fn resample(Resample { planes, input, mut out }: Resample<'_>) {
    let ([height, width], output_len) = (planes.axes, planes.output_len());
    let split_off = |range: &Range<usize>| out.take_front(range.len() * output_len);
    for_rows(planes.count, planes.input_len().max(output_len), split_off, |range, mut out| {
        let (cast, line, sums) = (&mut CastBuffer::new(), &mut [0.0; BLOCK], &mut [0.0; OUTPUTS]);
        vectorized!(for outputs in spans(0..width.output, OUTPUTS) {
            let (table, sums) = (Spans::new(&width, outputs.clone()), &mut sums[..outputs.len()]);
            let (read, taps) =
                (table.of(0).start..table.of(outputs.len() - 1).end, width.most_taps());
            for plane in range.clone() {
                for output_row in 0..height.output {
                    let (rows, weights) = span_of(&height, output_row);
                    sums.fill(0.0);
                    for columns in spans(read.clone(), BLOCK) {
                        line[..columns.len()].fill(0.0);
                        for row in rows.clone() {
                            let start = (plane * height.input + row) * width.input + columns.start;
                            let values = cast.read(input.slice(run(start, columns.len())));
                            add_scaled(line, weights[usize::from(row > rows.start)], values);
                        }
                        table.gather(taps, &columns, line, sums);
                    }
                    let start = (plane - range.start) * output_len + output_row * width.output;
                    copy(
                        (&*sums).into(),
                        out.reborrow().slice(run(start + outputs.start, sums.len())),
                    );
                }
            }
        });
    });
}

pub(in crate::cpu) fn resample_backward(args: ResampleBackward<'_>) {
    let ResampleBackward { planes, gradient, out, accumulate } = args;
    let [height, width] = &planes.axes;
    sum_by_tiles(&planes, out, accumulate, || {
        let (mut cast, mut line, mut table) =
            (CastBuffer::new(), [0.0; BLOCK], Spans::new(width, 0..0));
        move |plane, tile: &Tile, sums: &mut [f32]| {
            let (cast, line, table) = (&mut cast, &mut line[..tile.columns.len()], &mut table);
            vectorized!(for outputs in spans(tile.readers[1].clone(), OUTPUTS) {
                if table.outputs != outputs {
                    *table = Spans::new(width, outputs.clone());
                }
                for output_row in tile.readers[0].clone() {
                    let start = (plane * height.output + output_row) * width.output + outputs.start;
                    line.fill(0.0);
                    let gradients = cast.read(gradient.slice(run(start, outputs.len())));
                    table.scatter(gradients, &tile.columns, line);
                    let (rows, weights) = span_of(height, output_row);
                    for row in overlap(rows.clone(), &tile.rows) {
                        let sums = &mut sums[(row - tile.rows.start) * line.len()..];
                        add_scaled(sums, weights[usize::from(row > rows.start)], line);
                    }
                }
            });
        }
    });
}
