//! Layer normalisation. A row stays in the cache between the passes over it.

use std::iter::zip;
use std::ops::{Add, Range};

use super::cast_buffer::{BLOCK, CastBuffer, blocks, or_zeros};
use super::convert::{copy, slice, slice_mut};
use super::isa::vectorized;
use super::lanes::fold_lanes;
use super::math::add_to;
use super::parallel::{for_rows, run, spans};
use super::prefetch::{ROWS_AHEAD, prefetch_all};
use super::reduce::reduce;
use crate::{
    DropoutMask, LayerNorm, LayerNormBackward, LayerNormWeightGradient, Normalized, Reduce,
    Reduction, Residual, Sums, View, ViewMut, random_bits,
};

impl<'a> Normalized<'a> {
    /// A row, its mean and its inverse standard deviation.
    fn row(&self, row: usize) -> (View<'a>, f32, f32) {
        let [mean, inverse_std] = slice(self.statistics).as_chunks().0[row];
        (self.input.slice(run(row * self.width, self.width)), mean, inverse_std)
    }
}

pub(super) fn layer_norm(args: LayerNorm<'_>) {
    let LayerNorm { input, residual, weight, bias, epsilon, mut statistics, mut out } = args;
    let (weight, width) = (slice::<f32>(weight), weight.len());
    let (addend, mut sums) = residual
        .map(|Residual { values, bias, dropout, sum }| ((values, bias, dropout), sum))
        .unzip();
    let split_off = |rows: &Range<usize>| {
        let sums = sums.as_mut().map(|sums| sums.take_front(rows.len() * width));
        (sums, statistics.take_front(2 * rows.len()), out.take_front(rows.len() * width))
    };
    for_rows(input.len() / width, width, split_off, |rows, (mut sums, statistics, mut out)| {
        let mut casts = [const { CastBuffer::new() }; 4];
        for (row, statistics) in zip(rows, slice_mut(statistics).as_chunks_mut().0) {
            let mut values = input.slice(run(row * width, width));
            if let (Some((residual, input_bias, dropout)), Some(sums)) = (addend, &mut sums) {
                let mut sum = sums.take_front(width);
                let terms = [values, residual.slice(run(row * width, width))];
                add(terms, input_bias, dropout.map(|mask| (mask, row)), &mut sum, &mut casts);
                values = sum.into_view();
            }
            let [reader, writer, ..] = &mut casts;
            let (mean, variance) = moments(values, bias.is_some(), reader);
            let inverse_std = (variance + epsilon).sqrt().recip();
            *statistics = [mean, inverse_std];
            for columns in blocks(width) {
                let values = reader.read(values.slice(columns.clone()));
                let out = &mut *writer.open(out.take_front(columns.len()), false);
                let parameters = zip(&weight[columns.clone()], or_zeros(bias, columns));
                vectorized!(for ((out, x), (weight, bias)) in zip(zip(out, values), parameters) {
                    *out = (x - mean) * inverse_std * weight + bias;
                });
            }
        }
    });
}

/// `sum = dropout(input + bias) + residual` for one row.
fn add(
    [input, residual]: [View<'_>; 2],
    bias: Option<View<'_>>,
    dropout: Option<(DropoutMask<'_>, usize)>,
    sum: &mut ViewMut<'_>,
    [first, second, third, fourth]: &mut [CastBuffer; 4],
) {
    for columns in blocks(input.len()) {
        let mut input = first.read(input.slice(columns.clone()));
        if let Some(bias) = bias {
            let biased = fourth.scratch(columns.len());
            copy(bias.slice(columns.clone()), (&mut *biased).into());
            add_to(biased, input);
            input = biased;
        }
        let terms = zip(input, second.read(residual.slice(columns.clone())));
        let sum = &mut *third.write(sum, columns.clone());
        let Some((mask @ DropoutMask { threshold, scale, .. }, row)) = dropout else {
            vectorized!(zip(sum, terms).for_each(|(sum, (x, residual))| *sum = x + residual));
            continue;
        };
        let key = mask.key_of_row(row);
        vectorized!(for (at, (sum, (x, residual))) in zip(sum, terms).enumerate() {
            let is_kept = random_bits(key, (columns.start + at) as u32) >= threshold;
            *sum = if is_kept { x * scale } else { 0.0 } + residual;
        });
    }
}

/// The mean and the variance, in two passes: a sum of squares would cancel under a large mean.
fn moments(row: View<'_>, is_centred: bool, cast: &mut CastBuffer) -> (f32, f32) {
    let (mut sum, mut squares) = (0.0, 0.0);
    for columns in blocks(row.len()).filter(|_| is_centred) {
        let values = cast.read(row.slice(columns));
        sum += vectorized!(fold_lanes!([x in values] x, 0.0, f32::add));
    }
    let mean = sum / row.len() as f32;
    for columns in blocks(row.len()) {
        let values = cast.read(row.slice(columns));
        squares += vectorized!(fold_lanes!([x in values] (x - mean) * (x - mean), 0.0, f32::add));
    }
    (mean, squares / row.len() as f32)
}

pub(super) fn layer_norm_backward(args: LayerNormBackward<'_>) {
    let LayerNormBackward { rows: normalized, weight, is_centred, mut gradient, addend } = args;
    let (weight, width) = (slice::<f32>(weight), normalized.width);
    let split_off = |rows: &Range<usize>| gradient.take_front(rows.len() * width);
    for_rows(normalized.input.len() / width, width, split_off, |rows, mut gradients| {
        let (mut first, mut second) = (CastBuffer::new(), CastBuffer::new());
        for row in rows {
            let (values, mean, inverse_std) = normalized.row(row);
            let mut gradient = gradients.take_front(width);
            let (mut mean_gradient, mut projection) = (0.0, 0.0);
            for columns in blocks(width) {
                let values = first.read(values.slice(columns.clone()));
                let upstream = second.read(gradient.view().slice(columns.clone()));
                let weight = &weight[columns];
                if is_centred {
                    mean_gradient +=
                        vectorized!(fold_lanes!([g in upstream, w in weight] g * w, 0.0, f32::add));
                }
                projection += vectorized!(
                    fold_lanes!([g in upstream, w in weight, x in values] g * w * (x - mean), 0.0, f32::add)
                );
            }
            let (mean_gradient, projection) =
                (mean_gradient / width as f32, projection * inverse_std / width as f32);
            for columns in blocks(width) {
                let values = first.read(values.slice(columns.clone()));
                let gradient = &mut *second.open(gradient.take_front(columns.len()), true);
                let factors = zip(values, &weight[columns.clone()]);
                let results = &mut *gradient;
                vectorized!(for (gradient, (x, weight)) in zip(results, factors) {
                    let x_hat = (x - mean) * inverse_std;
                    *gradient =
                        (*gradient * weight - mean_gradient - x_hat * projection) * inverse_std;
                });
                if let Some(addend) = addend {
                    let place = run(row * width + columns.start, columns.len());
                    add_to(gradient, first.read(addend.slice(place)));
                }
            }
        }
    });
}

pub(super) fn layer_norm_weight_gradient(args: LayerNormWeightGradient<'_>) {
    /// The fewest columns of a task. Fewer would make each row's read too short to be efficient.
    const COLUMNS: usize = 384;
    let LayerNormWeightGradient { rows: normalized, gradient, mut out, accumulate, bias } = args;
    let (rows, width) = (gradient.len() / normalized.width, normalized.width);
    let columns = |groups: &Range<usize>| groups.start * COLUMNS..width.min(groups.end * COLUMNS);
    let split_off = |groups: &Range<usize>| out.take_front(columns(groups).len());
    for_rows(width.div_ceil(COLUMNS), rows * COLUMNS, split_off, |groups, out| {
        let (mut first, mut second) = (CastBuffer::new(), CastBuffer::new());
        for (columns, out) in zip(spans(columns(&groups), BLOCK), slice_mut(out).chunks_mut(BLOCK))
        {
            let mut totals = [0.0; BLOCK];
            for row in 0..rows {
                if row + ROWS_AHEAD < rows {
                    let place = run((row + ROWS_AHEAD) * width + columns.start, out.len());
                    prefetch_all(normalized.input.slice(place.clone()));
                    prefetch_all(gradient.slice(place));
                }
                let (values, mean, inverse_std) = normalized.row(row);
                let values = first.read(values.slice(columns.clone()));
                let upstream =
                    second.read(gradient.slice(run(row * width + columns.start, out.len())));
                let totals = &mut totals[..];
                vectorized!(for (total, (x, upstream)) in zip(totals, zip(values, upstream)) {
                    *total += f64::from((x - mean) * inverse_std * upstream);
                });
            }
            for (out, total) in zip(out, totals) {
                *out = total as f32 + if accumulate { *out } else { 0.0 };
            }
        }
    });
    if let Some(Sums { out, accumulate }) = bias {
        let (reduction, shape) = (Reduction::Sum, [1, rows, width]);
        reduce(Reduce { reduction, shape, input: gradient, out, accumulate });
    }
}
