//! The host's side of `device/planes.cuh`.

use std::ops::Range;

/// The most items of one launch. Their indices, and the sum of two, fit in 31 bits.
pub(super) const MAX_ITEMS: usize = 1 << 30;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct PlaneDivisor {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl From<usize> for PlaneDivisor {
    /// Granlund and Montgomery's method, for a value up to 2³¹. Zero may be stored, but not divided by.
    fn from(value: usize) -> Self {
        let (value, power) = (value as u64, value.next_power_of_two() as u64);
        let multiplier = ((power - value) << 32) / value.max(1) + 1;
        Self { value: value as u32, multiplier: multiplier as u32, shift: power.ilog2() }
    }
}

/// Splits `count` things of `items` each into ranges that one launch can take.
pub(super) fn launches(count: usize, items: usize) -> impl Iterator<Item = Range<usize>> {
    chunks(count, MAX_ITEMS / items.max(1))
}

/// `0..len` in ranges of `step`, of which the last may be shorter.
pub(super) fn chunks(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    let step = step.max(1);
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_divisor_is_exact_up_to_the_largest_index() {
        for value in [1u32, 2, 3, 7, 49, 641, 12_544, (1 << 30) - 1, 1 << 30] {
            let PlaneDivisor { multiplier, shift, .. } = (value as usize).into();
            let last_multiple = i32::MAX as u32 / value * value;
            for number in [0, value - 1, value, last_multiple - 1, last_multiple, i32::MAX as u32] {
                let high = (u64::from(number) * u64::from(multiplier)) >> 32;
                assert_eq!((high as u32 + number) >> shift, number / value, "{number} / {value}");
            }
        }
    }
}
