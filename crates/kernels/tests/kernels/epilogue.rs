use std::iter::zip;

use tealight_kernels::DType::*;
use tealight_kernels::{
    Casts, Derivative, DropoutMask, Epilogue, EpilogueBackward, Function, Result, Sums,
};

use crate::support::*;

/// Rows, width and biases. The longest columns are summed by several blocks.
const SHAPES: [(usize, usize, usize); 6] =
    [(0, 4, 1), (3, 1, 1), (40, 7, 0), (5, 48, 3), (2, 1030, 1), (1100, 16, 2)];
const THRESHOLD: u32 = u32::MAX / 5;

fn silu(x: f64) -> f64 {
    x * sigmoid(x)
}

/// A mask, and each element's factor.
fn mask(device: &Device, rows: usize, width: usize) -> (Array<'_>, Vec<f64>) {
    let places = device.below(2 * rows, u32::MAX);
    let is_kept = |at: usize| mask_bits(&places, at / width, at % width) >= THRESHOLD;
    let factors = (0..rows * width).map(|at| if is_kept(at) { 1.25 } else { 0.0 }).collect();
    (device.indices(&places), factors)
}

fn dropout<'a>(places: &'a Array<'_>) -> DropoutMask<'a> {
    DropoutMask { places: places.view(), stream: STREAM, threshold: THRESHOLD, scale: 1.25 }
}

#[test]
fn an_epilogue_adds_biases_activates_drops_and_adds_a_residual() -> Result<()> {
    on_every_device(|device| {
        for (rows, width, count) in SHAPES {
            for (dtype, out_type, is_full) in
                [(F32, F32, true), (F16, F32, true), (BF16, BF16, false)]
            {
                let (len, case) = (rows * width, (rows, width, dtype));
                let (input, residual) = (device.random(dtype, len), device.random(out_type, len));
                let biases = Vec::from_iter((0..count).map(|_| device.random(F32, width / count)));
                let (values, (places, factors)) = (input.read(), mask(device, rows, width));
                let mut out = device.array(out_type, &values);
                device.backend.epilogue(Epilogue {
                    width,
                    input: (dtype != out_type).then(|| input.view()),
                    biases: &Vec::from_iter(biases.iter().map(Array::view)),
                    function: is_full.then_some(Function::Silu),
                    dropout: is_full.then(|| dropout(&places)),
                    residual: is_full.then(|| residual.view()),
                    out: out.view_mut(),
                })?;

                let (bias, residual) =
                    (Vec::from_iter(biases.iter().flat_map(Array::read)), residual.read());
                let expected = (0..len).map(|at| {
                    let sum = values[at] + bias.get(at % width).unwrap_or(&0.0);
                    if is_full { silu(sum) * factors[at] + residual[at] } else { sum }
                });
                out.assert_close(&Vec::from_iter(expected), 2.0, &case);
            }
        }
        Ok(())
    })
}

#[test]
fn an_epilogues_gradient_comes_with_its_column_sums() -> Result<()> {
    on_every_device(|device| {
        for (rows, width, count) in SHAPES {
            for (dtype, out_type, is_full) in
                [(F32, F16, true), (BF16, BF16, true), (F16, F16, false)]
            {
                let (len, case) = (rows * width, (rows, width, dtype));
                let (incoming, saved) = (device.random(dtype, len), device.random(out_type, len));
                let (outer, bias) = (incoming.read(), device.random(F32, width));
                let (mut out, (places, factors)) =
                    (device.array(out_type, &outer), mask(device, rows, width));
                let output = |group: usize| device.output(F32, width / count, group == 1);
                let (mut sums, earlier): (Vec<_>, Vec<_>) = (0..count).map(output).unzip();
                let targets = sums.iter_mut().enumerate();
                let targets = targets
                    .map(|(group, own)| Some(Sums { out: own.view_mut(), accumulate: group == 1 }));
                let derivative = Derivative {
                    function: Function::Silu,
                    saved: saved.view(),
                    bias: Some(bias.view()),
                };
                device.backend.epilogue_backward(EpilogueBackward {
                    width,
                    incoming: (dtype != BF16).then(|| incoming.view()),
                    derivative: is_full.then_some(derivative),
                    dropout: is_full.then(|| dropout(&places)),
                    out: is_full.then(|| out.view_mut()),
                    bias_gradients: targets.collect(),
                })?;

                let (saved, bias) = (saved.read(), bias.read());
                let factor = |at: usize| factors[at] * slope(&silu, saved[at] + bias[at % width]);
                let expected = Vec::from_iter(
                    (0..len).map(|at| outer[at] * if is_full { factor(at) } else { 1.0 }),
                );
                out.assert_close(&expected, 1.0, &case);
                let mut totals = earlier.concat();
                for row in expected.chunks(width) {
                    zip(&mut totals, row).for_each(|(total, own)| *total += own);
                }
                for (sums, totals) in zip(sums, totals.chunks(width / count.max(1))) {
                    sums.assert_close(totals, (rows as f64).sqrt(), &case);
                }
            }
        }
        Ok(())
    })
}

#[test]
fn casts_round_more_tensors_than_one_launch_takes() -> Result<()> {
    on_every_device(|device| {
        for dtype in [F16, BF16] {
            let lens = || (0..130).map(|index| [0, 1, 8, 21][index % 4]).chain([5000]);
            let sources = Vec::from_iter(lens().map(|len| device.random(F32, len)));
            let mut outs = Vec::from_iter(lens().map(|len| device.blank(dtype, len)));
            let pairs =
                zip(&sources, &mut outs).map(|(source, out)| (source.view(), out.view_mut()));
            device.backend.casts(Casts(pairs.collect()))?;
            zip(sources, outs).for_each(|(source, out)| out.assert_equal(&source.read(), &dtype));
        }
        Ok(())
    })
}
