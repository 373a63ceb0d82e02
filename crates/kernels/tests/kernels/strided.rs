use std::iter::zip;

use tealight_kernels::DType::*;
use tealight_kernels::{Binary, Operator, Result, Strided, StridedCopy};

use crate::support::*;

/// A shape, and the strides of two arguments.
type Layout = (&'static [usize], &'static [usize], &'static [usize]);

/// Where each element lies, in row-major order.
fn offsets(shape: &[usize], strides: &[usize]) -> Vec<usize> {
    zip(shape, strides).fold(vec![0], |starts, (&size, &stride)| {
        starts.iter().flat_map(|start| (0..size).map(move |at| start + at * stride)).collect()
    })
}

fn extent(offsets: &[usize]) -> usize {
    offsets.iter().max().map_or(0, |last| last + 1)
}

#[test]
fn copies_cast_slice_transpose_and_broadcast() -> Result<()> {
    const LAYOUTS: [Layout; 14] = [
        (&[], &[], &[]),
        (&[0, 5], &[5, 1], &[5, 1]),
        (&[33_001], &[1], &[1]),
        (&[1, 1, 1], &[9, 0, 4], &[0, 0, 0]),
        (&[7, 1100], &[1200, 1], &[1111, 1]),
        (&[300, 7], &[0, 1], &[7, 1]),
        (&[9, 70], &[1, 0], &[70, 1]),
        (&[50], &[3], &[2]),
        (&[3, 5], &[1, 3], &[5, 1]),
        (&[131, 259], &[1, 131], &[259, 1]),
        (&[3, 37, 70], &[2800, 1, 40], &[3000, 75, 1]),
        (&[4, 5, 6], &[1, 4, 20], &[30, 6, 1]),
        (&[2, 3, 4, 16], &[192, 16, 48, 1], &[192, 64, 16, 1]),
        (&[2; 8], &[1, 2, 4, 8, 16, 32, 64, 128], &[128, 64, 32, 16, 8, 4, 2, 1]),
    ];
    on_every_device(|device| {
        for (shape, strides, out_strides) in LAYOUTS {
            let (from, to) = (offsets(shape, strides), offsets(shape, out_strides));
            for (source_type, out_type, accumulate) in [
                (F32, F32, false),
                (F32, F32, true),
                (F32, F16, false),
                (F32, BF16, false),
                (F16, F32, true),
                (F16, BF16, false),
                (BF16, BF16, true),
            ] {
                let source = device.random(source_type, extent(&from));
                let mut out = device.random(out_type, extent(&to));
                let (values, mut expected) = (source.read(), out.read());
                for (&from, &to) in zip(&from, &to) {
                    expected[to] = values[from] + if accumulate { expected[to] } else { 0.0 };
                }
                let source = Strided { data: source.view(), strides };
                let args =
                    StridedCopy { shape, source, out: out.view_mut(), out_strides, accumulate };
                device.backend.copy(args)?;
                out.assert_equal(&expected, &(shape, source_type, accumulate));
            }
        }
        Ok(())
    })
}

#[test]
fn casts_round_to_the_nearest_even_and_overflow_to_infinity() -> Result<()> {
    on_every_device(|device| {
        let ties = [8, 11].map(|bits| [1.0, 3.0].map(|odd| 1.0 + odd * 2f64.powi(-bits))).concat();
        let edges =
            [65_519.0, 65_520.0, -1e9, f32::MAX.into(), 3e-8, 1e-6, f64::INFINITY, f64::NAN];
        let input = device.array(F32, &[&ties[..], &edges].concat().repeat(3));
        for dtype in [F16, BF16] {
            let (mut out, shape) = (device.blank(dtype, 36), &[36]);
            let source = Strided { data: input.view(), strides: &[1] };
            let (out_strides, accumulate) = (&[1], false);
            device.backend.copy(StridedCopy {
                shape,
                source,
                out: out.view_mut(),
                out_strides,
                accumulate,
            })?;
            out.assert_equal(&input.read(), &dtype);
        }
        Ok(())
    })
}

#[test]
fn operators_broadcast_over_any_mix_of_types() -> Result<()> {
    const LAYOUTS: [Layout; 7] = [
        (&[], &[], &[]),
        (&[3, 0], &[0, 1], &[0, 1]),
        (&[33_001], &[1], &[1]),
        (&[1500], &[1], &[0]),
        (&[90, 13], &[13, 1], &[0, 1]),
        (&[5, 1, 1030], &[1, 0, 0], &[0, 0, 1]),
        (&[3, 4, 5], &[1, 3, 12], &[5, 0, 1]),
    ];
    type Formula = fn(f64, f64) -> f64;
    const OPERATORS: [(Operator, Formula); 13] = [
        (Operator::Add, |left, right| left + right),
        (Operator::Subtract, |left, right| left - right),
        (Operator::Multiply, |left, right| left * right),
        (Operator::Divide, |left, right| left / right),
        (Operator::Equal, |left, right| f64::from(left == right)),
        (Operator::NotEqual, |left, right| f64::from(left != right)),
        (Operator::Less, |left, right| f64::from(left < right)),
        (Operator::LessOrEqual, |left, right| f64::from(left <= right)),
        (Operator::Maximum, f64::max),
        (Operator::Minimum, f64::min),
        (Operator::Power, f64::powf),
        (Operator::Where, |left, right| if right != 0.0 { left } else { 0.0 }),
        (Operator::Unless, |left, right| if right == 0.0 { left } else { 0.0 }),
    ];
    on_every_device(|device| {
        for (shape, left_strides, right_strides) in LAYOUTS {
            let places = [left_strides, right_strides].map(|strides| offsets(shape, strides));
            for types in [[F32; 3], [F16, F32, F16], [BF16, F16, F32]] {
                // Few distinct values, so that some pairs are equal and some divisors are zero.
                let [left, right] = [0, 1].map(|side| {
                    let values = device.below(extent(&places[side]), 9).into_iter();
                    device.array(
                        types[side],
                        &Vec::from_iter(values.map(|x| f64::from(x) * 0.375 - 1.5)),
                    )
                });
                let (left_values, right_values) = (left.read(), right.read());
                for (operator, reference) in OPERATORS {
                    let mut out = device.blank(types[2], places[0].len());
                    device.backend.binary(Binary {
                        operator,
                        shape,
                        left: Strided { data: left.view(), strides: left_strides },
                        right: Strided { data: right.view(), strides: right_strides },
                        out: out.view_mut(),
                    })?;
                    let expected = zip(&places[0], &places[1])
                        .map(|(&left, &right)| reference(left_values[left], right_values[right]));
                    out.assert_close(&Vec::from_iter(expected), 0.0, &(operator, shape, types));
                }
            }
        }
        Ok(())
    })
}
