//! Rotary positions, gates, and writing to a cache.

use std::iter::zip;

use tealight_kernels::DType::*;
use tealight_kernels::{Function, Gated, GatedBackward, Result, Rotate, WriteRows};

use crate::support::*;

#[test]
fn pairs_turn_by_their_position_times_their_frequency() -> Result<()> {
    on_every_device(|device| {
        for (rows, heads, head_width, pairs) in
            [(0, 1, 2, 1), (3, 1, 2, 0), (5, 3, 7, 2), (300, 2, 64, 32)]
        {
            for (dtype, is_interleaved, is_in_place) in
                [(F32, false, false), (F32, true, true), (F16, true, false), (BF16, false, true)]
            {
                let (positions, frequencies) =
                    (device.below(rows, 130_000), device.random(F32, pairs));
                let input = device.random(dtype, rows * heads * head_width);
                let (mut expected, speeds) = (input.read(), frequencies.read());
                let mut out = if is_in_place {
                    device.array(dtype, &expected)
                } else {
                    device.blank(dtype, expected.len())
                };
                device.backend.rotate(Rotate {
                    heads,
                    head_width,
                    positions: device.indices(&positions).view(),
                    frequencies: frequencies.view(),
                    is_interleaved,
                    input: (!is_in_place).then(|| input.view()),
                    out: out.view_mut(),
                })?;

                for (number, head) in expected.chunks_mut(head_width).enumerate() {
                    for (pair, &speed) in speeds.iter().enumerate() {
                        let angle = positions[number / heads] as f32 * speed as f32;
                        let (sine, cosine) = f64::from(angle).sin_cos();
                        let (x, y) = if is_interleaved {
                            (2 * pair, 2 * pair + 1)
                        } else {
                            (pair, pair + pairs)
                        };
                        (head[x], head[y]) =
                            (head[x] * cosine - head[y] * sine, head[y] * cosine + head[x] * sine);
                    }
                }
                out.assert_close(&expected, 1.0, &(rows, head_width, is_interleaved));
            }
        }
        Ok(())
    })
}

#[test]
fn a_gate_and_its_gradients_follow_the_formula() -> Result<()> {
    on_every_device(|device| {
        type Formula = fn(f64) -> f64;
        let formulas: [(_, Formula); 2] =
            [(Function::Silu, |x| x * sigmoid(x)), (Function::Sigmoid, sigmoid)];
        for (function, formula) in formulas {
            for (dtype, len) in [(F32, 0), (F32, 40_001), (F16, 1031), (BF16, 7)] {
                let [gate, value, mut gradient] = [(); 3].map(|()| device.random(dtype, len));
                let [gates, values, outer] = [&gate, &value, &gradient].map(Array::read);
                let [mut out, mut for_value] = [(); 2].map(|()| device.blank(dtype, len));
                let (gate, value) = (gate.view(), value.view());
                device.backend.gated(Gated { function, gate, value, out: out.view_mut() })?;
                device.backend.gated_backward(GatedBackward {
                    function,
                    gate,
                    value,
                    gradient: gradient.view_mut(),
                    value_gradient: for_value.view_mut(),
                })?;

                let times = |factors: &[f64]| {
                    Vec::from_iter(zip(&gates, factors).map(|(&x, y)| formula(x) * y))
                };
                out.assert_close(&times(&values), 1.0, &function);
                for_value.assert_close(&times(&outer), 1.0, &function);
                let slopes = (0..len).map(|at| slope(&formula, gates[at]) * values[at] * outer[at]);
                gradient.assert_close(&Vec::from_iter(slopes), 1.0, &function);
            }
        }
        Ok(())
    })
}

#[test]
fn only_the_named_rows_of_a_table_are_written() -> Result<()> {
    on_every_device(|device| {
        for dtype in FLOATS {
            let (source, mut table) = (device.random(dtype, 3 * 7), device.random(dtype, 4 * 7));
            let (rows, mut expected, indices) =
                (source.read(), table.read(), device.indices(&[3, 4, 0]));
            let (source, indices) = (source.view(), indices.view());
            device.backend.write_rows(WriteRows {
                width: 7,
                source,
                indices,
                table: table.view_mut(),
            })?;

            expected[21..].copy_from_slice(&rows[..7]);
            expected[..7].copy_from_slice(&rows[14..]);
            table.assert_equal(&expected, &dtype);
        }
        Ok(())
    })
}
