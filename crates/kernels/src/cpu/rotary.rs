//! Rotary positions. A row's sines and cosines serve all of its heads.

use std::iter::zip;
use std::ops::Range;

use super::convert::{copy, slice};
use super::isa::vectorized;
use super::math::sin_cos;
use super::parallel::{for_rows, run};
use crate::Rotate;

pub(super) fn rotate(args: Rotate<'_>) {
    let Rotate { heads, head_width, positions, frequencies, is_interleaved, input, mut out } = args;
    let (positions, frequencies) = (slice::<u32>(positions), slice::<f32>(frequencies));
    let (width, pairs) = (heads * head_width, frequencies.len());
    let split_off = |rows: &Range<usize>| out.take_front(rows.len() * width);
    for_rows(positions.len(), width, split_off, |rows, mut out| {
        let [mut values, mut sines, mut cosines] = [width, pairs, pairs].map(|len| vec![0f32; len]);
        for row in rows {
            let (position, angles) = (positions[row] as f32, zip(&mut sines, &mut cosines));
            vectorized!(for (frequency, (sine, cosine)) in zip(frequencies, angles) {
                (*sine, *cosine) = sin_cos(position * frequency);
            });
            let out = out.take_front(width);
            let source = input.map_or(out.view(), |input| input.slice(run(row * width, width)));
            copy(source, values.as_mut_slice().into());
            let (heads, angles) = (values.chunks_mut(head_width), zip(&sines, &cosines));
            vectorized!(for head in heads {
                let angles = angles.clone();
                if is_interleaved {
                    zip(head.as_chunks_mut().0, angles)
                        .for_each(|([x, y], angle)| turn(x, y, angle));
                } else {
                    let (first, second) = head.split_at_mut(pairs);
                    zip(zip(first, second), angles).for_each(|((x, y), angle)| turn(x, y, angle));
                }
            });
            copy(values.as_slice().into(), out);
        }
    });
}

#[inline(always)]
fn turn(x: &mut f32, y: &mut f32, (sine, cosine): (&f32, &f32)) {
    (*x, *y) = (*x * cosine - *y * sine, *y * cosine + *x * sine);
}
