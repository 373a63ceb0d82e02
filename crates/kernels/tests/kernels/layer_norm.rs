use std::iter::zip;

use tealight_kernels::DType::*;
use tealight_kernels::{
    DropoutMask, LayerNorm, LayerNormBackward, LayerNormWeightGradient, Normalized, Residual,
    Result, Sums,
};

use crate::support::*;

const SHAPES: [(usize, usize); 7] =
    [(0, 4), (3, 1), (150, 7), (5, 64), (43, 770), (3, 2051), (1100, 9)];
const EPSILON: f32 = 1e-5;

/// The mean, and the inverse standard deviation.
fn statistics_of(row: &[f64]) -> [f64; 2] {
    let mean = row.iter().sum::<f64>() / row.len() as f64;
    let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64;
    [mean, (variance + f64::from(EPSILON)).powf(-0.5)]
}

fn standardized(values: &[f64], width: usize) -> Vec<f64> {
    let rows = values.chunks(width).flat_map(|row| {
        let [mean, inverse_spread] = statistics_of(row);
        row.iter().map(move |x| (x - mean) * inverse_spread)
    });
    rows.collect()
}

fn normalized(values: &[f64], weight: &[f64], bias: &[f64]) -> Vec<f64> {
    let columns = zip(weight, bias).cycle();
    zip(standardized(values, weight.len()), columns).map(|(x, (w, b))| x * w + b).collect()
}

#[test]
fn rows_get_a_mean_of_zero_and_a_variance_of_one() -> Result<()> {
    on_every_device(|device| {
        for (rows, width) in SHAPES {
            // Under a mean of 100, a float32 sum of squares would keep two digits of the variance.
            for (dtype, mean) in [(F32, 0.0), (F32, 100.0), (F16, 0.0), (BF16, 0.0)] {
                let numbers = device.numbers(rows * width, 1.0);
                let input = device.array(dtype, &Vec::from_iter(numbers.iter().map(|x| x + mean)));
                let [weight, bias] = [(); 2].map(|()| device.random(F32, width));
                let mut statistics = device.blank(F32, 2 * rows);
                let mut out = device.blank(dtype, rows * width);
                device.backend.layer_norm(LayerNorm {
                    input: input.view(),
                    residual: None,
                    weight: weight.view(),
                    bias: Some(bias.view()),
                    epsilon: EPSILON,
                    statistics: statistics.view_mut(),
                    out: out.view_mut(),
                })?;

                let (values, case) = (input.read(), (rows, width, dtype, mean));
                let expected = Vec::from_iter(values.chunks(width).flat_map(statistics_of));
                statistics.assert_close(&expected, 1.0, &case);
                let expected = normalized(&values, &weight.read(), &bias.read());
                out.assert_close(&expected, 1.0 + mean, &case);
            }
        }
        Ok(())
    })
}

#[test]
fn a_residual_is_added_after_dropout_and_before_the_norm() -> Result<()> {
    on_every_device(|device| {
        let (threshold, scale) = (u32::MAX / 5, 1.25);
        for (rows, width) in SHAPES {
            for (dtype, sum_type, drops) in
                [(F32, F32, true), (F32, F32, false), (F16, F32, true), (BF16, BF16, true)]
            {
                let (len, case) = (rows * width, (rows, width, dtype, drops));
                let [input, residual] = [dtype, sum_type].map(|dtype| device.random(dtype, len));
                let [weight, bias] = [(); 2].map(|()| device.random(F32, width));
                let [mut sum, mut out] = [(); 2].map(|()| device.blank(sum_type, len));
                let input_bias = (dtype != F32).then(|| device.random(F32, width));
                let places = device.below(2 * rows, u32::MAX);
                let (mask, mut statistics) = (device.indices(&places), device.blank(F32, 2 * rows));
                let dropout = drops.then(|| DropoutMask {
                    places: mask.view(),
                    stream: STREAM,
                    threshold,
                    scale,
                });
                let values = residual.view();
                device.backend.layer_norm(LayerNorm {
                    input: input.view(),
                    residual: Some(Residual {
                        values,
                        bias: view_of(&input_bias),
                        dropout,
                        sum: sum.view_mut(),
                    }),
                    weight: weight.view(),
                    bias: Some(bias.view()),
                    epsilon: EPSILON,
                    statistics: statistics.view_mut(),
                    out: out.view_mut(),
                })?;

                let terms = zip(input.read(), residual.read()).enumerate();
                let input_bias = read_or(&input_bias, 0.0, width);
                let expected = terms.map(|(at, (x, residual))| {
                    let x = x + input_bias[at % width];
                    let bits = mask_bits(&places, at / width, at % width);
                    let kept = if bits >= threshold { scale.into() } else { 0.0 };
                    if drops { x * kept + residual } else { x + residual }
                });
                sum.assert_close(&Vec::from_iter(expected), 1.0, &case);
                let expected = normalized(&sum.read(), &weight.read(), &bias.read());
                out.assert_close(&expected, 1.0, &case);
            }
        }
        Ok(())
    })
}

#[test]
fn the_gradients_of_rows_and_weight_follow_the_formula() -> Result<()> {
    on_every_device(|device| {
        for (rows, width) in SHAPES {
            for (dtype, accumulate) in [(F32, false), (F32, true), (F16, true), (BF16, false)] {
                let case = (rows, width, dtype, accumulate);
                let [input, mut gradient] = [(); 2].map(|()| device.random(dtype, rows * width));
                let (values, outer) = (input.read(), gradient.read());
                let statistics = Vec::from_iter(values.chunks(width).flat_map(statistics_of));
                let (statistics, weight) =
                    (device.array(F32, &statistics), device.random(F32, width));
                let (mut for_weight, mut expected) = device.output(F32, width, accumulate);
                let (mut for_bias, mut of_bias) = device.output(F32, width, !accumulate);
                let addend = accumulate.then(|| device.random(dtype, rows * width));
                let kept = Normalized { width, input: input.view(), statistics: statistics.view() };
                device.backend.layer_norm_weight_gradient(LayerNormWeightGradient {
                    rows: kept,
                    gradient: gradient.view(),
                    out: for_weight.view_mut(),
                    accumulate,
                    bias: Some(Sums { out: for_bias.view_mut(), accumulate: !accumulate }),
                })?;
                device.backend.layer_norm_backward(LayerNormBackward {
                    rows: kept,
                    weight: weight.view(),
                    is_centred: true,
                    gradient: gradient.view_mut(),
                    addend: view_of(&addend),
                })?;

                for (at, (x, outer)) in zip(standardized(&values, width), &outer).enumerate() {
                    expected[at % width] += x * outer;
                    of_bias[at % width] += outer;
                }
                for_bias.assert_close(&of_bias, (rows as f64).sqrt(), &case);
                for_weight.assert_close(&expected, (rows as f64).sqrt(), &case);
                let weight = weight.read();
                let rows = zip(values.chunks(width), outer.chunks(width));
                let expected = rows.flat_map(|(row, outer)| row_gradient(row, &weight, outer));
                let expected =
                    zip(expected, read_or(&addend, 0.0, values.len())).map(|(x, y)| x + y);
                let steepest = statistics.read().into_iter().fold(0.0, f64::max);
                gradient.assert_close(&Vec::from_iter(expected), steepest, &case);
            }
        }
        Ok(())
    })
}

#[test]
fn an_rms_norm_and_its_gradient_leave_the_mean_in() -> Result<()> {
    on_every_device(|device| {
        for ((rows, width), dtype) in
            SHAPES.into_iter().flat_map(|shape| FLOATS.map(|dtype| (shape, dtype)))
        {
            let numbers = device.numbers(rows * width, 1.0);
            let input = device.array(dtype, &Vec::from_iter(numbers.iter().map(|x| x + 2.0)));
            let (weight, mut gradient) =
                (device.random(F32, width), device.random(dtype, rows * width));
            let (values, weights, outer) = (input.read(), weight.read(), gradient.read());
            let (mut statistics, mut out) =
                (device.blank(F32, 2 * rows), device.blank(dtype, rows * width));
            device.backend.layer_norm(LayerNorm {
                input: input.view(),
                residual: None,
                weight: weight.view(),
                bias: None,
                epsilon: EPSILON,
                statistics: statistics.view_mut(),
                out: out.view_mut(),
            })?;
            device.backend.layer_norm_backward(LayerNormBackward {
                rows: Normalized { width, input: input.view(), statistics: statistics.view() },
                weight: weight.view(),
                is_centred: false,
                gradient: gradient.view_mut(),
                addend: None,
            })?;

            let (mut outputs, mut slopes) = (Vec::new(), Vec::new());
            for (row, outer) in zip(values.chunks(width), outer.chunks(width)) {
                let square =
                    row.iter().map(|x| x * x).sum::<f64>() / width as f64 + f64::from(EPSILON);
                let tilt = (0..width).map(|at| row[at] * weights[at] * outer[at]).sum::<f64>()
                    / width as f64;
                outputs.extend(zip(row, &weights).map(|(x, weight)| x * weight / square.sqrt()));
                slopes.extend(
                    (0..width).map(|at| {
                        (weights[at] * outer[at] - row[at] * tilt / square) / square.sqrt()
                    }),
                );
            }
            out.assert_close(&outputs, 1.0, &(rows, width));
            gradient.assert_close(&slopes, 1.0, &(rows, width));
        }
        Ok(())
    })
}

fn row_gradient(row: &[f64], weight: &[f64], outer: &[f64]) -> Vec<f64> {
    let (width, [_, inverse_spread]) = (row.len() as f64, statistics_of(row));
    let weighted = zip(weight, outer).map(|(weight, outer)| weight * outer);
    let pairs = Vec::from_iter(zip(weighted, standardized(row, row.len())));
    let level = pairs.iter().map(|(slope, _)| slope).sum::<f64>() / width;
    let tilt = pairs.iter().map(|(slope, x)| slope * x).sum::<f64>() / width;
    pairs.iter().map(|(slope, x)| (slope - level - x * tilt) * inverse_spread).collect()
}
