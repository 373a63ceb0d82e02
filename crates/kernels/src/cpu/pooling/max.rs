//! Max pooling. The lanes of a vector are neighbouring windows, which take each tap together.

use std::array;
use std::iter::zip;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::tiles::{Tile, sum_by_tiles};
use crate::args::Taps;
use crate::cpu::cast_buffer::{BLOCK, CastBuffer};
use crate::cpu::convert::{copy, slice, slice_mut};
use crate::cpu::isa::vectorized;
use crate::cpu::parallel::{elements, for_rows, run, spans};
use crate::{MaxPool, MaxPoolBackward, PlaneAxis, Planes, Sampling, SlidingWindow, View, ViewMut};

const LANES: usize = 16;
/// The most windows of a row that are worked on together.
const WINDOWS: usize = 256;
/// The choice of a window that lies wholly in the padding.
const NO_CHOICE: u32 = u32::MAX;

/// The largest values of some windows so far, and their choices.
struct Best {
    values: [f32; WINDOWS],
    choices: [u32; WINDOWS],
}

#[inline(always)]
fn replaces(value: f32, best: f32) -> bool {
    (value > best) | value.is_nan()
}

#[inline(always)]
fn orient(values: &mut [f32], sign: f32) {
    if sign < 0.0 {
        values.iter_mut().for_each(|value| *value = -*value);
    }
}

/// The choice that stands if nothing replaces minus infinity.
fn first_choice(taps: &Range<usize>, step: usize) -> u32 {
    if taps.is_empty() { NO_CHOICE } else { (taps.start * step) as u32 }
}

pub(in crate::cpu) fn max_pool(args: MaxPool<'_>) {
    let MaxPool { planes, input, signs, mut out, mut choices } = args;
    let signs = signs.map_or(&[1.0][..], slice::<f32>);
    let (input_len, output_len) = (planes.input_len(), planes.output_len());
    let ([height, width], words) = (planes.axes, planes.choice_words());
    let split_off = |range: &Range<usize>| {
        let choices = choices.as_mut().map(|all| all.take_front(range.len() * words));
        (out.take_front(range.len() * output_len), choices)
    };
    for_rows(planes.count, input_len, split_off, |range, (mut out, choices)| {
        let (input, mut choices) =
            (input.slice(elements(&range, input_len)), choices.map(slice_mut));
        let mut best = Best { values: [0.0; WINDOWS], choices: [0; WINDOWS] };
        let (together, mut cast) = (PaddedRow::windows(&width), CastBuffer::new());
        for columns in spans(0..width.output, together.map_or(WINDOWS, |(_, count)| count)) {
            let mut padded = together.map(|(window, _)| PaddedRow::new(&width, window, &columns));
            for plane in 0..range.len() {
                let input = input.slice(run(plane * input_len, input_len));
                let sign = signs[(range.start + plane) % signs.len()];
                let sign = f32::from(sign > 0.0) - f32::from(sign < 0.0);
                for row in 0..height.output {
                    let rows = Rows { input, planes: &planes, taps: height.taps_of(row), sign };
                    match padded.as_mut().filter(|_| sign != 0.0) {
                        Some(padded) => padded.scan(&rows, &mut best),
                        None => scan_each_window(&rows, &columns, &mut cast, &mut best),
                    }
                    let at = run(row * width.output + columns.start, columns.len());
                    let out = out.reborrow().slice(run(plane * output_len + at.start, at.len()));
                    let choices = choices.as_mut().map(|all| &mut all[run(plane * words, words)]);
                    best.write(&planes, at, out, choices);
                }
            }
        }
    });
}

impl Best {
    fn write(
        &self,
        planes: &Planes,
        at: Range<usize>,
        out: ViewMut<'_>,
        words: Option<&mut [u32]>,
    ) {
        let choices = &self.choices[..at.len()];
        copy(self.values[..at.len()].into(), out);
        match words {
            Some(words) if planes.has_byte_choices() => {
                let bytes: &mut [u8] = &mut cast_slice_mut(words)[at];
                vectorized!(zip(bytes, choices).for_each(|(byte, &choice)| *byte = choice as u8));
            }
            Some(words) => words[at].copy_from_slice(choices),
            None => {}
        }
    }
}

/// The rows of a plane that one row of windows covers.
struct Rows<'a> {
    input: View<'a>,
    planes: &'a Planes,
    taps: Taps,
    /// Elements are compared after a multiplication by this: 1, −1 or 0.
    sign: f32,
}

impl Rows<'_> {
    /// Each row, with the choice of its tap 0.
    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = (View<'_>, u32)> {
        let [height, width] = &self.planes.axes;
        let (dilation, row_taps) = (height.dilation(), width.most_taps());
        self.taps.taps.clone().map(move |tap| {
            let row = (tap * dilation).wrapping_add_signed(self.taps.origin);
            (self.input.slice(run(row * width.input, width.input)), (tap * row_taps) as u32)
        })
    }

    fn first_choice(&self) -> u32 {
        first_choice(&self.taps.taps, self.planes.axes[1].most_taps())
    }
}

/// For windows that are few, wide or uneven.
fn scan_each_window(rows: &Rows, columns: &Range<usize>, cast: &mut CastBuffer, best: &mut Best) {
    let width = &rows.planes.axes[1];
    for (index, column) in columns.clone().enumerate() {
        let Taps { origin, taps, .. } = width.taps_of(column);
        let mut choice = rows.first_choice().saturating_add(first_choice(&taps, 1));
        let mut largest = f32::NEG_INFINITY;
        let mut chosen = largest * rows.sign;
        for (row, row_choice) in rows.iter() {
            for taps in spans(taps.clone(), BLOCK) {
                let start = (taps.start * width.dilation()).wrapping_add_signed(origin);
                let values = cast.read_strided(row, start, width.dilation(), taps.len());
                for (tap, &value) in zip(taps, values) {
                    let key = if rows.sign == 0.0 { 0.0 } else { value * rows.sign };
                    if replaces(key, largest) {
                        (largest, chosen, choice) = (key, value, row_choice + tap as u32);
                    }
                }
            }
        }
        (best.values[index], best.choices[index]) = (chosen, choice);
    }
}

/// The part of a row that some sliding windows cover, with minus infinity around the input.
struct PaddedRow {
    window: SlidingWindow,
    values: [f32; BLOCK],
    /// The input's columns, and where they go in `values`.
    columns: Range<usize>,
    start: usize,
    first_choices: [u32; WINDOWS],
    vectors: usize,
}

impl PaddedRow {
    /// The window, and how many of them fit, if that is worth a vector.
    fn windows(width: &PlaneAxis) -> Option<(SlidingWindow, usize)> {
        let Sampling::Sliding(window) = width.sampling else { return None };
        let vectors = BLOCK.saturating_sub(window.extent()) / window.stride / LANES;
        (vectors > 0 && width.output > 2).then_some((window, WINDOWS.min(vectors * LANES)))
    }

    fn new(width: &PlaneAxis, window: SlidingWindow, outputs: &Range<usize>) -> Self {
        let reach = width.reach_of(outputs.start).start..width.reach_of(outputs.end - 1).end;
        let inside = |position: isize| position.clamp(0, width.input as isize) as usize;
        let mut first_choices = [NO_CHOICE; WINDOWS];
        for (choice, output) in zip(&mut first_choices, outputs.clone()) {
            *choice = first_choice(&width.taps_of(output).taps, 1);
        }
        Self {
            window,
            values: [f32::NEG_INFINITY; BLOCK],
            columns: inside(reach.start)..inside(reach.end),
            start: (-reach.start).clamp(0, reach.len() as isize) as usize,
            first_choices,
            vectors: outputs.len().div_ceil(LANES),
        }
    }

    fn scan(&mut self, rows: &Rows, best: &mut Best) {
        vectorized!({
            let (len, first) = (self.vectors * LANES, rows.first_choice());
            best.values[..len].fill(f32::NEG_INFINITY);
            for (choice, own) in zip(&mut best.choices[..len], &self.first_choices) {
                *choice = first.saturating_add(*own);
            }
            for (row, choice) in rows.iter() {
                let inside = &mut self.values[run(self.start, self.columns.len())];
                copy(row.slice(self.columns.clone()), (&mut *inside).into());
                orient(inside, rows.sign);
                // A constant stride turns the loads into whole vectors and shuffles.
                match self.window.stride {
                    1 => self.scan_row(1, choice, best),
                    2 => self.scan_row(2, choice, best),
                    stride => self.scan_row(stride, choice, best),
                }
            }
            orient(&mut best.values[..len], rows.sign);
        });
    }

    #[inline(always)]
    fn scan_row(&self, stride: usize, row_choice: u32, best: &mut Best) {
        let vectors = zip(best.values.as_chunks_mut().0, best.choices.as_chunks_mut().0);
        for (index, (values, choices)) in vectors.take(self.vectors).enumerate() {
            let (mut largest, mut chosen): ([f32; LANES], [u32; LANES]) = (*values, *choices);
            for tap in 0..self.window.size {
                let start = index * LANES * stride + tap * self.window.dilation;
                let (row, choice) =
                    (&self.values[start..][..LANES * stride], row_choice + tap as u32);
                for lane in 0..LANES {
                    let value = row[lane * stride];
                    let is_better = replaces(value, largest[lane]);
                    largest[lane] = if is_better { value } else { largest[lane] };
                    chosen[lane] = if is_better { choice } else { chosen[lane] };
                }
            }
            (*values, *choices) = (largest, chosen);
        }
    }
}

pub(in crate::cpu) fn max_pool_backward(args: MaxPoolBackward<'_>) {
    let MaxPoolBackward { planes, gradient, choices, out, accumulate } = args;
    let ([height, width], output_len) = (planes.axes, planes.output_len());
    // From a window's origin to its chosen element. `NO_CHOICE` leads outside every tile.
    let offset_of = |choice: usize| match choice < planes.most_taps() {
        true => {
            let (row, column) = (choice / width.most_taps(), choice % width.most_taps());
            (row * height.dilation() * width.input + column * width.dilation()) as isize
        }
        false => isize::MIN / 2,
    };
    let offsets: &[isize; 256] = &array::from_fn(offset_of);
    sum_by_tiles(&planes, out, accumulate, || {
        let (mut cast, mut origins, mut known) = (CastBuffer::new(), [0; BLOCK], 0..0);
        move |plane, tile: &Tile, sums: &mut [f32]| {
            let words = &slice::<u32>(choices)[elements(&run(plane, 1), planes.choice_words())];
            for columns in spans(tile.readers[1].clone(), BLOCK) {
                if known != columns {
                    known = columns.clone();
                    let pairs = zip(&mut origins, columns.clone());
                    pairs.for_each(|(origin, column)| *origin = width.taps_of(column).origin);
                }
                for row in tile.readers[0].clone() {
                    let at = run(row * width.output + columns.start, columns.len());
                    let values =
                        cast.read(gradient.slice(run(plane * output_len + at.start, at.len())));
                    let start = height.taps_of(row).origin * width.input as isize
                        - tile.elements.start as isize;
                    let add = |(offset, (origin, value)): (isize, (&isize, &f32))| {
                        if let Some(sum) = sums.get_mut((start + origin + offset) as usize) {
                            *sum += value;
                        }
                    };
                    if planes.has_byte_choices() {
                        let bytes = cast_slice::<_, u8>(words)[at].iter();
                        let offsets = bytes.map(|&choice| offsets[usize::from(choice)]);
                        zip(offsets, zip(&origins, values)).for_each(add);
                    } else {
                        let offsets = words[at].iter().map(|&choice| offset_of(choice as usize));
                        zip(offsets, zip(&origins, values)).for_each(add);
                    }
                }
            }
        }
    });
}
