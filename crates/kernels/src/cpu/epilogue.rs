//! What follows a matrix product. Ops use these passes only on a card, so they are plain loops.

use std::iter::zip;

use super::cast_buffer::{CastBuffer, row_blocks};
use super::convert::{copy, slice, slice_mut};
use super::elementwise::{apply, differentiate};
use super::math::add_to;
use super::parallel::run;
use crate::{Derivative, Epilogue, EpilogueBackward, Sums, ViewMut};

pub(super) fn epilogue(args: Epilogue<'_>) {
    let Epilogue { width, input, biases, function, dropout, residual, mut out } = args;
    let bias = Vec::from_iter(biases.iter().flat_map(|&bias| slice::<f32>(bias)).copied());
    let [first, second] = &mut [const { CastBuffer::new() }; 2];
    for (row, columns) in row_blocks(out.view().len() / width, width) {
        let place = run(row * width + columns.start, columns.len());
        let values = &mut *first.open(out.take_front(place.len()), input.is_none());
        if let Some(input) = input {
            copy(input.slice(place.clone()), (&mut *values).into());
        }
        if let Some(bias) = bias.get(columns.clone()) {
            add_to(values, bias);
        }
        if let Some(function) = function {
            apply(function, values);
        }
        if let Some(mask) = dropout {
            mask.apply(row, columns.start, values);
        }
        if let Some(residual) = residual {
            add_to(values, second.read(residual.slice(place)));
        }
    }
}

pub(super) fn epilogue_backward(args: EpilogueBackward<'_>) {
    let EpilogueBackward { width, incoming, derivative, dropout, mut out, bias_gradients } = args;
    let len = incoming.or(out.as_ref().map(ViewMut::view)).map_or(0, |gradient| gradient.len());
    let mut totals = vec![0.0f64; width];
    let [first, second] = &mut [const { CastBuffer::new() }; 2];
    for (row, columns) in row_blocks(len / width, width) {
        let place = run(row * width + columns.start, columns.len());
        let gradient = first.scratch(place.len());
        let source = incoming.or(out.as_ref().map(ViewMut::view)).expect("it was checked");
        copy(source.slice(place.clone()), (&mut *gradient).into());
        if let Some(mask) = dropout {
            mask.apply(row, columns.start, gradient);
        }
        if let Some(Derivative { function, saved, bias }) = derivative {
            let at = second.scratch(place.len());
            copy(saved.slice(place.clone()), (&mut *at).into());
            if let Some(bias) = bias {
                add_to(at, &slice(bias)[columns.clone()]);
            }
            differentiate(function, at, gradient);
        }
        zip(&mut totals[columns], &*gradient).for_each(|(total, &own)| *total += f64::from(own));
        if let Some(out) = &mut out {
            copy((&*gradient).into(), out.reborrow().slice(place));
        }
    }
    for (totals, sums) in zip(totals.chunks(width / bias_gradients.len().max(1)), bias_gradients) {
        let Some(Sums { out, accumulate }) = sums else { continue };
        for (out, &total) in zip(slice_mut::<f32>(out), totals) {
            *out = total as f32 + if accumulate { *out } else { 0.0 };
        }
    }
}
