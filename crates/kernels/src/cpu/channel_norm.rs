//! Batch norm and group norm: the passes over whole tensors.
//!
//! A block of elements gets its coefficients as slices of its own length. So one loop serves planes
//! of any size, down to the single elements of `[examples, channels]`.

use std::iter::{from_fn, zip};
use std::ops::{Add, Range};

use super::cast_buffer::{BLOCK, CastBuffer, ZEROS, blocks};
use super::convert::{slice, slice_mut};
use super::elementwise::{apply, differentiate};
use super::isa::{vectorized, vectorized_slices};
use super::lanes::fold_lanes;
use super::math::add_to;
use super::parallel::{for_rows, run};
use crate::{
    NormGradient, NormMap, NormShape, Normalize, NormalizeBackward, PlaneGradients, PlaneMoments,
    View,
};

/// Elements of one example: some whole planes, or a part of one.
struct Block {
    example: usize,
    /// Counted from the example's first element.
    columns: Range<usize>,
    /// Counted from the tensor's.
    elements: Range<usize>,
}

/// The blocks of some planes. A plane is cut at the same places in any range.
fn blocks_of(shape: NormShape, planes: Range<usize>) -> impl Iterator<Item = Block> {
    let (plane, width) = (shape.plane, shape.channels * shape.plane);
    let (mut start, end) = (planes.start * plane, planes.end * plane);
    from_fn(move || {
        let (example, column) = (start / width, start % width);
        let most = match BLOCK / plane {
            0 => BLOCK.min(plane - column % plane),
            planes => planes * plane,
        };
        let len = most.min(width - column).min(end - start);
        start += len;
        (len > 0).then(|| Block {
            example,
            columns: run(column, len),
            elements: start - len..start,
        })
    })
}

/// Room for one coefficient of each element of a block.
#[repr(align(64))]
struct Repeated([f32; BLOCK + Self::STEP]);

impl Repeated {
    /// Whole vectors are written, and the next run overwrites the excess.
    const STEP: usize = 16;

    const fn new() -> Self {
        Self([0.0; BLOCK + Self::STEP])
    }

    /// `map(table[column / times])` for each of `columns`.
    #[inline(always)]
    fn fill(
        &mut self,
        (table, times): (&[f32], usize),
        columns: &Range<usize>,
        map: impl Fn(f32) -> f32,
    ) -> &[f32] {
        let (out, first, len) = (&mut self.0, columns.start, columns.len());
        let table = &table[first / times..columns.end.div_ceil(times)];
        if times == 1 {
            vectorized!(zip(out, table).for_each(|(out, &value)| *out = map(value)));
        } else {
            vectorized!({
                let (mut start, mut end) = (0, times - first % times);
                for &value in table {
                    let vector = [map(value); Self::STEP];
                    for at in (start..end.min(len)).step_by(Self::STEP) {
                        out[run(at, Self::STEP)].copy_from_slice(&vector);
                        // Keeps the compiler from turning the loop into scattered stores.
                        std::hint::black_box(());
                    }
                    (start, end) = (end, end + times);
                }
            });
        }
        &self.0[..len]
    }

    fn of_channels(&mut self, map: &NormMap<'_>, values: View<'_>, block: &Block) -> &[f32] {
        self.fill((slice(values), map.shape.plane), &block.columns, |value| value)
    }

    fn of_sets(&mut self, map: &NormMap<'_>, values: View<'_>, block: &Block) -> &[f32] {
        self.fill(sets_of(map.shape, values, block), &block.columns, |value| value)
    }

    fn inverse_std(&mut self, map: &NormMap<'_>, block: &Block) -> &[f32] {
        let (variance, epsilon) = (sets_of(map.shape, map.variance, block), map.epsilon);
        self.fill(variance, &block.columns, move |variance| (variance + epsilon).sqrt().recip())
    }
}

/// The values of the sets of a block's example, and the columns that each covers.
fn sets_of<'a>(shape: NormShape, values: View<'a>, block: &Block) -> (&'a [f32], usize) {
    let width = shape.sets()[1];
    let row = run(block.example / shape.set_examples * width, width);
    (&slice(values)[row], shape.set_channels * shape.plane)
}

/// A block of `view`, or without one a copy of what `out` holds.
fn read_or_copy<'a>(
    cast: &'a mut CastBuffer,
    view: Option<View<'a>>,
    block: &Block,
    out: &[f32],
) -> &'a [f32] {
    let Some(view) = view else {
        let copy = cast.scratch(out.len());
        copy.copy_from_slice(out);
        return copy;
    };
    cast.read(view.slice(block.elements.clone()))
}

pub(super) fn plane_moments(PlaneMoments { plane, input, mut out }: PlaneMoments<'_>) {
    let split_off = |planes: &Range<usize>| out.take_front(2 * planes.len());
    for_rows(input.len() / plane, plane, split_off, |planes, out| {
        let (mut cast, out) = (CastBuffer::new(), slice_mut::<f32>(out).as_chunks_mut().0);
        let input = input.slice(planes.start * plane..planes.end * plane);
        if plane == 1 {
            for block in blocks(input.len()) {
                let values = cast.read(input.slice(block.clone()));
                zip(&mut out[block], values).for_each(|(out, &value)| *out = [value, 0.0]);
            }
            return;
        }
        for (index, out) in out.iter_mut().enumerate() {
            *out = moments(input.slice(run(index * plane, plane)), &mut cast);
        }
    });
}

/// Each block takes two passes while it is in the cache: a sum of squares would cancel under a
/// large mean. The blocks are merged by Chan's formula.
fn moments(plane: View<'_>, cast: &mut CastBuffer) -> [f32; 2] {
    let (mut mean, mut squares) = (0.0, 0.0);
    for block in blocks(plane.len()) {
        let values = cast.read(plane.slice(block.clone()));
        let (own_mean, own_squares) = vectorized!({
            let mean = fold_lanes!([x in values] x, 0.0, f32::add) / values.len() as f32;
            (mean, fold_lanes!([x in values] (x - mean) * (x - mean), 0.0, f32::add))
        });
        let (distance, share) = (f64::from(own_mean) - mean, block.len() as f64 / block.end as f64);
        mean += distance * share;
        squares += f64::from(own_squares) + distance * distance * share * block.start as f64;
    }
    [mean as f32, squares as f32]
}

/// Has the same bits in the forward pass, and where the backward pass needs `z` again.
fn write_z(out: &mut [f32], x: &[f32], [mean, inverse_std, weight, bias]: [&[f32]; 4]) {
    vectorized_slices!(|_, at| mut out; x, mean, inverse_std, weight, bias => {
        out[at] = (x[at] - mean[at]) * inverse_std[at] * weight[at] + bias[at];
    });
}

pub(super) fn normalize(Normalize { map, input, residual, function, mut out }: Normalize<'_>) {
    let shape = map.shape;
    let split_off = |planes: &Range<usize>| out.take_front(planes.len() * shape.plane);
    for_rows(shape.examples * shape.channels, shape.plane, split_off, |planes, mut out| {
        let [reader, writer] = &mut [const { CastBuffer::new() }; 2];
        let [mean, inverse_std, weight, bias] = &mut [const { Repeated::new() }; 4];
        for block in blocks_of(shape, planes) {
            let out = &mut *writer.open(out.take_front(block.columns.len()), input.is_none());
            let coefficients = [
                mean.of_sets(&map, map.mean, &block),
                inverse_std.inverse_std(&map, &block),
                weight.of_channels(&map, map.weight, &block),
                bias.of_channels(&map, map.bias, &block),
            ];
            let x = read_or_copy(reader, input, &block, out);
            write_z(out, x, coefficients);
            if let Some(residual) = residual {
                add_to(out, reader.read(residual.slice(block.elements)));
            }
            if let Some(function) = function {
                apply(function, out);
            }
        }
    });
}

pub(super) fn plane_gradients(args: PlaneGradients<'_>) {
    let PlaneGradients { map, input, gradient, mut sums } = args;
    let (plain, activation, mut changed) = match gradient {
        NormGradient::Plain(gradient) => (Some(gradient), None, None),
        NormGradient::Activated { function, output, gradient } => {
            (None, Some((function, output)), Some(gradient))
        }
    };
    let NormShape { examples, channels, plane, .. } = map.shape;
    let split_off = |planes: &Range<usize>| {
        let changed = changed.as_mut().map(|own| own.take_front(planes.len() * plane));
        (changed, sums.each_mut().map(|own| own.take_front(planes.len())))
    };
    for_rows(examples * channels, plane, split_off, |planes, (mut changed, sums)| {
        let [first, second, third] = &mut [const { CastBuffer::new() }; 3];
        let [mean, inverse_std, weight, bias] = &mut [const { Repeated::new() }; 4];
        let mut sums = sums.map(slice_mut::<f32>);
        sums.iter_mut().for_each(|own| own.fill(0.0));
        for block in blocks_of(map.shape, planes.clone()) {
            let x = first.read(input.slice(block.elements.clone()));
            let mean = mean.of_sets(&map, map.mean, &block);
            let inverse_std = inverse_std.inverse_std(&map, &block);
            let own =
                sums.each_mut().map(|own| &mut own[block.elements.start / plane - planes.start..]);
            let (Some((function, output)), Some(changed)) = (activation, &mut changed) else {
                let gradient = second.read_or_zeros(plain, block.elements);
                add_by_plane(own, plane, [gradient, x, mean, inverse_std]);
                continue;
            };
            let saved = match output {
                Some(output) => third.read(output.slice(block.elements)),
                None => {
                    let z = third.scratch(x.len());
                    let weight = weight.of_channels(&map, map.weight, &block);
                    write_z(
                        z,
                        x,
                        [mean, inverse_std, weight, bias.of_channels(&map, map.bias, &block)],
                    );
                    if function.differentiates_from_output() {
                        apply(function, z);
                    }
                    z
                }
            };
            let gradient = &mut *second.open(changed.take_front(x.len()), true);
            differentiate(function, saved, gradient);
            add_by_plane(own, plane, [gradient, x, mean, inverse_std]);
        }
    });
}

/// Adds a block's terms to the sums of its planes, which are the first in each slice.
fn add_by_plane([plain, projected]: [&mut [f32]; 2], plane: usize, terms: [&[f32]; 4]) {
    let [gradient, x, mean, inverse_std] = terms;
    if plane == 1 {
        let (plain, projected) = (&mut plain[..x.len()], &mut projected[..x.len()]);
        return vectorized_slices!(|_, at| mut plain, mut projected; gradient, x, mean, inverse_std => {
            plain[at] = gradient[at];
            projected[at] = gradient[at] * (x[at] - mean[at]) * inverse_std[at];
        });
    }
    vectorized!(for (index, (gradient, x)) in
        zip(gradient.chunks(plane), x.chunks(plane)).enumerate()
    {
        let (mean, inverse_std) = (mean[index * plane], inverse_std[index * plane]);
        plain[index] += fold_lanes!([g in gradient] g, 0.0, f32::add);
        projected[index] +=
            inverse_std * fold_lanes!([g in gradient, v in x] g * (v - mean), 0.0, f32::add);
    });
}

pub(super) fn normalize_backward(args: NormalizeBackward<'_>) {
    let NormalizeBackward { map, means, input, gradient, mut out } = args;
    let (shape, is_read) = (map.shape, input.is_none() || gradient.is_none());
    let split_off = |planes: &Range<usize>| out.take_front(planes.len() * shape.plane);
    for_rows(shape.examples * shape.channels, shape.plane, split_off, |planes, mut out| {
        let [first, second, writer] = &mut [const { CastBuffer::new() }; 3];
        let [mean, inverse_std, weight, shift, slope] = &mut [const { Repeated::new() }; 5];
        for block in blocks_of(shape, planes) {
            let out = &mut *writer.open(out.take_front(block.columns.len()), is_read);
            let gradient = read_or_copy(first, gradient, &block, out);
            let inverse_std = inverse_std.inverse_std(&map, &block);
            let weight = weight.of_channels(&map, map.weight, &block);
            let [x, mean, shift, slope] = match means {
                None => [&ZEROS[..]; 4],
                Some([shifts, slopes]) => [
                    read_or_copy(second, input, &block, out),
                    mean.of_sets(&map, map.mean, &block),
                    shift.of_sets(&map, shifts, &block),
                    slope.of_sets(&map, slopes, &block),
                ],
            };
            vectorized_slices!(|_, at| mut out; gradient, weight, x, mean, inverse_std, shift, slope => {
                let x_hat = (x[at] - mean[at]) * inverse_std[at];
                out[at] = (gradient[at] * weight[at] - shift[at] - x_hat * slope[at]) * inverse_std[at];
            });
        }
    });
}
