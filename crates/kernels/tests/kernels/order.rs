//! Sorting and running sums.

use std::cmp::Ordering;

use tealight_kernels::DType::*;
use tealight_kernels::{CumulativeSum, Result, TopK};

use crate::support::*;

fn compare(one: f64, other: f64) -> Ordering {
    one.partial_cmp(&other).unwrap_or(one.is_nan().cmp(&other.is_nan()))
}

#[test]
fn top_k_is_the_start_of_a_stable_sort_with_nan_as_the_largest() -> Result<()> {
    const SPECIAL: [f64; 6] = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0];
    on_every_device(|device| {
        let cases = [(0, 3, 1), (3, 1, 1), (5, 7, 7), (9, 21, 4), (33, 1031, 3), (2, 130, 70)];
        for (case, (rows, width, count)) in cases.into_iter().enumerate() {
            for (dtype, descending) in [(F32, false), (F32, true), (FLOATS[1 + case % 2], true)] {
                let value = |draw: u32| {
                    SPECIAL.get(draw as usize).copied().unwrap_or(f64::from(draw) / 4.0 - 6.0)
                };
                let values = Vec::from_iter(device.below(rows * width, 40).into_iter().map(value));
                let (input, mut out) =
                    (device.array(dtype, &values), device.blank(U32, rows * count));
                let args =
                    TopK { width, count, descending, input: input.view(), out: out.view_mut() };
                device.backend.top_k(args)?;

                let first_columns = |row: &[f64]| {
                    let mut columns = Vec::from_iter(0..width);
                    columns.sort_by(|&one, &other| match descending {
                        true => compare(row[other], row[one]),
                        false => compare(row[one], row[other]),
                    });
                    columns.into_iter().take(count).map(|column| column as f64)
                };
                let expected = Vec::from_iter(values.chunks(width).flat_map(first_columns));
                assert_eq!(out.read(), expected, "{dtype} {rows} × {width}, {descending}");
            }
        }
        Ok(())
    })
}

#[test]
fn running_sums_are_rounded_once_in_either_direction() -> Result<()> {
    on_every_device(|device| {
        let shapes = [[0, 3, 2], [2, 0, 3], [2, 3, 0], [3, 7, 1], [2, 3, 1031], [41, 301, 3]];
        for (case, shape @ [outer, len, inner]) in shapes.into_iter().enumerate() {
            for (dtype, reverse) in [(F32, case % 2 == 0), (FLOATS[case % 3], case % 2 == 1)] {
                let count = outer * len * inner;
                let (input, mut out) = (device.random(dtype, count), device.blank(F32, count));
                let args =
                    CumulativeSum { shape, reverse, input: input.view(), out: out.view_mut() };
                device.backend.cumulative_sum(args)?;

                let mut expected = input.read();
                for step in 0..count {
                    let at = if reverse { count - 1 - step } else { step };
                    match at / inner % len {
                        row if reverse && row + 1 < len => expected[at] += expected[at + inner],
                        1.. if !reverse => expected[at] += expected[at - inner],
                        _ => {}
                    }
                }
                out.assert_equal(&expected, &(dtype, shape, reverse));
            }
        }
        Ok(())
    })
}
