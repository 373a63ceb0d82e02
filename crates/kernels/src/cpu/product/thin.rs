//! A band with too few rows to make packing worthwhile. It reads the right operand in place, row
//! after row, and keeps its sums in the L1 cache. The sums have the same bits as a tile's.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::tile::{Band, ROWS, UNROLL};
use super::vector::Vector;
use crate::cpu::parallel::spans;
use crate::cpu::prefetch::prefetch;

/// The most columns that are summed at one time, a multiple of every vector's length.
const RUN: usize = 512;
/// How many rows ahead the right operand is prefetched.
const STEPS_AHEAD: usize = 16;

/// Computes the band's first columns, which are whole vectors, from its unpacked operand.
///
/// # Safety
/// As for [`tile::multiply`](super::tile::multiply).
#[inline(never)] // Its scratch space would be probed on each call of every band.
pub(super) unsafe fn multiply<V: Vector>(band: &Band, right: (*const f32, usize), columns: usize) {
    let mut scratch = MaybeUninit::<[[f32; RUN]; ROWS]>::uninit();
    let sums = scratch.as_mut_ptr().cast::<f32>();
    // SAFETY: `scratch` holds a run of any band, whose sums are cleared before they are read. The
    // caller vouches for the band and the instruction set.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for run in spans(0..columns, RUN) {
                    (0..band.rows).for_each(|row| sums.add(row * RUN).write_bytes(0, run.len()));
                    for group in 0..band.steps / UNROLL {
                        add_steps::<V, UNROLL>(band, right, group * UNROLL, &run, sums);
                    }
                    for step in band.steps - band.steps % UNROLL..band.steps {
                        add_steps::<V, 1>(band, right, step, &run, sums);
                    }
                    for row in 0..band.rows {
                        let out = band.out.add(row * band.out_stride + run.start);
                        for at in (0..run.len()).step_by(V::LANES) {
                            let (place, sum) = (out.add(at), V::load(sums.add(row * RUN + at)));
                            if band.accumulate { V::load(place).add(sum) } else { sum }
                                .store(place);
                        }
                    }
                }
            },
        );
    }
}

/// Adds the terms of the steps from `first` on to the sums of a run.
#[inline(always)]
unsafe fn add_steps<V: Vector, const STEPS: usize>(
    band: &Band,
    (right, stride): (*const f32, usize),
    first: usize,
    run: &Range<usize>,
    sums: *mut f32,
) {
    // SAFETY: every offset is inside the shapes for which the caller vouches.
    unsafe {
        let right = right.add(first * stride + run.start);
        for row in 0..band.rows {
            let (left, sums) = (band.left.add(row * band.left_stride + first), sums.add(row * RUN));
            let factors = left.cast::<[f32; STEPS]>().read();
            // Each row does a part of the prefetching, which spreads it evenly over time.
            let prefetches: [bool; STEPS] = std::array::from_fn(|step| step % band.rows == row);
            for at in (0..run.len()).step_by(V::LANES) {
                let mut sum = V::load(sums.add(at));
                for (step, &factor) in factors.iter().enumerate() {
                    let place = right.add(step * stride + at);
                    if prefetches[step] {
                        prefetch(place.wrapping_add(STEPS_AHEAD * stride).addr());
                    }
                    sum = V::splat(factor).multiply_add(V::load(place), sum);
                }
                sum.store(sums.add(at));
            }
        }
    }
}
