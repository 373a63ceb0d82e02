use std::iter::zip;

use tealight_kernels::DType::{self, *};
use tealight_kernels::{
    BlendRows, Function, NormGradient, NormMap, NormShape, Normalize, NormalizeBackward,
    PlaneGradients, PlaneMoments, Result, SetGradients, SetMoments,
};

use crate::support::*;

const EPSILON: f32 = 1e-5;

/// Batch norms, whole and in groups, and group norms. The larger ones are split between threads.
fn shapes() -> impl Iterator<Item = NormShape> {
    let sizes = [
        [0, 3, 5, 1, 1],
        [6, 5, 1, 6, 1],
        [4, 1100, 1, 2, 1],
        [6, 3, 7, 3, 1],
        [5, 141, 49, 5, 1],
        [3, 5, 2311, 3, 1],
        [3, 6, 1, 1, 3],
        [2, 12, 1501, 1, 4],
    ];
    sizes.into_iter().map(|[examples, channels, plane, set_examples, set_channels]| NormShape {
        examples,
        channels,
        plane,
        set_examples,
        set_channels,
    })
}

fn channel_of(shape: NormShape, at: usize) -> usize {
    at / shape.plane % shape.channels
}

fn set_of(shape: NormShape, at: usize) -> usize {
    let example = at / shape.plane / shape.channels;
    example / shape.set_examples * shape.sets()[1] + channel_of(shape, at) / shape.set_channels
}

fn set_means(shape: NormShape, values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut means = vec![0.0; shape.sets().iter().product()];
    for (at, value) in values.enumerate() {
        means[set_of(shape, at)] += value / shape.set_len() as f64;
    }
    means
}

fn statistics_of(shape: NormShape, values: &[f64]) -> [Vec<f64>; 2] {
    let mean = set_means(shape, values.iter().copied());
    let squares = values.iter().enumerate().map(|(at, x)| (x - mean[set_of(shape, at)]).powi(2));
    let variance = set_means(shape, squares);
    [mean, variance]
}

/// An input, with statistics and weights that have nothing to do with it.
struct Norm<'a> {
    shape: NormShape,
    input: Array<'a>,
    /// The mean, the variance, the weight and the bias.
    coefficients: [Array<'a>; 4],
    inverse_std: Vec<f64>,
    x_hat: Vec<f64>,
    z: Vec<f64>,
}

impl<'a> Norm<'a> {
    fn new(device: &'a Device, shape: NormShape, dtype: DType) -> Self {
        let input = device.random(dtype, shape.examples * shape.channels * shape.plane);
        let sets = shape.sets().iter().product();
        let variance = Vec::from_iter(device.numbers(sets, 0.5).iter().map(|own| own + 1.0));
        let [weight, bias] = [(); 2].map(|()| device.random(F32, shape.channels));
        let coefficients = [device.random(F32, sets), device.array(F32, &variance), weight, bias];
        let [mean, variance, weight, bias] = coefficients.each_ref().map(Array::read);
        let (mut inverse_std, mut x_hat, mut z) = (Vec::new(), Vec::new(), Vec::new());
        for (at, x) in input.read().into_iter().enumerate() {
            let (set, channel) = (set_of(shape, at), channel_of(shape, at));
            inverse_std.push((variance[set] + f64::from(EPSILON)).powf(-0.5));
            x_hat.push((x - mean[set]) * inverse_std[at]);
            z.push(x_hat[at] * weight[channel] + bias[channel]);
        }
        Self { shape, input, coefficients, inverse_std, x_hat, z }
    }

    fn map(&self) -> NormMap<'_> {
        let [mean, variance, weight, bias] = self.coefficients.each_ref().map(Array::view);
        NormMap { shape: self.shape, mean, variance, epsilon: EPSILON, weight, bias }
    }
}

fn activated(function: Option<Function>, x: f64) -> f64 {
    match function {
        Some(Function::Relu) => x.max(0.0),
        Some(Function::Silu) => x * sigmoid(x),
        Some(Function::Tanh) => x.tanh(),
        _ => x,
    }
}

#[test]
fn statistics_keep_their_digits_under_a_large_mean() -> Result<()> {
    on_every_device(|device| {
        for (shape, (dtype, offset)) in
            zip(shapes().chain(shapes()), [(F32, 100.0), (F16, 0.0), (F32, 100.0)].iter().cycle())
        {
            let (planes, sets) = (shape.examples * shape.channels, shape.sets().iter().product());
            let numbers = device.numbers(planes * shape.plane, 1.0);
            let input = device.array(*dtype, &Vec::from_iter(numbers.iter().map(|x| x + offset)));
            let mut moments = device.blank(F32, 2 * planes);
            let (plane, out) = (shape.plane, moments.view_mut());
            device.backend.plane_moments(PlaneMoments { plane, input: input.view(), out })?;
            let [mut mean, mut variance] = [(); 2].map(|()| device.blank(F32, sets));
            device.backend.set_moments(SetMoments {
                shape,
                moments: moments.view(),
                mean: mean.view_mut(),
                variance: variance.view_mut(),
            })?;

            // A float32 sum of squares would be off by 1e-3.
            let [means, variances] = statistics_of(shape, &input.read());
            mean.assert_close(&means, 1.0, &(shape, dtype));
            variance.assert_close(&variances, 1.0 + offset / 10.0, &(shape, dtype));
        }
        Ok(())
    })
}

#[test]
fn the_residual_comes_after_the_norm_and_before_the_function() -> Result<()> {
    on_every_device(|device| {
        let cases = [
            (F32, None, true),
            (F32, Some(Function::Relu), false),
            (BF16, Some(Function::Silu), true),
        ];
        for (shape, (dtype, function, is_in_place)) in
            shapes().flat_map(|shape| cases.map(|case| (shape, case)))
        {
            let norm = Norm::new(device, shape, dtype);
            let residual = function.map(|_| device.random(dtype, norm.z.len()));
            let mut out = match is_in_place {
                true => device.array(dtype, &norm.input.read()),
                false => device.blank(dtype, norm.z.len()),
            };
            device.backend.normalize(Normalize {
                map: norm.map(),
                input: (!is_in_place).then(|| norm.input.view()),
                residual: view_of(&residual),
                function,
                out: out.view_mut(),
            })?;

            let sums = zip(&norm.z, read_or(&residual, 0.0, norm.z.len()));
            let expected = Vec::from_iter(sums.map(|(z, more)| activated(function, z + more)));
            out.assert_close(&expected, 4.0, &(shape, dtype));
        }
        Ok(())
    })
}

#[test]
fn each_plane_sums_the_gradient_from_before_the_function() -> Result<()> {
    on_every_device(|device| {
        let [relu, silu, tanh] = [Function::Relu, Function::Silu, Function::Tanh].map(Some);
        let cases = [(F32, None, false), (F16, relu, true), (F32, silu, false), (F32, tanh, false)];
        for (shape, (dtype, function, has_output)) in
            shapes().flat_map(|shape| cases.map(|case| (shape, case)))
        {
            let norm = Norm::new(device, shape, dtype);
            let mut gradient = device.random(dtype, norm.z.len());
            let output = has_output.then(|| device.random(dtype, norm.z.len()));
            let slopes = match &output {
                Some(output) => Vec::from_iter(output.read().iter().map(|&y| f64::from(y > 0.0))),
                None => norm.z.iter().map(|&z| slope(&|x| activated(function, x), z)).collect(),
            };
            let expected = Vec::from_iter(zip(gradient.read(), slopes).map(|(g, slope)| g * slope));
            let mut sums = [(); 2].map(|()| device.blank(F32, shape.examples * shape.channels));
            device.backend.plane_gradients(PlaneGradients {
                map: norm.map(),
                input: norm.input.view(),
                gradient: match function {
                    None => NormGradient::Plain(gradient.view()),
                    Some(function) => NormGradient::Activated {
                        function,
                        output: view_of(&output),
                        gradient: gradient.view_mut(),
                    },
                },
                sums: sums.each_mut().map(Array::view_mut),
            })?;

            let case = (shape, function);
            gradient.assert_close(&expected, 1.0, &case);
            let projected = Vec::from_iter(zip(&expected, &norm.x_hat).map(|(g, x)| g * x));
            for (sums, terms) in zip(&sums, [expected, projected]) {
                let expected =
                    Vec::from_iter(terms.chunks(shape.plane).map(|own| own.iter().sum()));
                sums.assert_close(&expected, 3.0 * (shape.plane as f64).sqrt(), &case);
            }
        }
        Ok(())
    })
}

#[test]
fn the_gradient_loses_its_mean_and_its_part_along_the_input() -> Result<()> {
    on_every_device(|device| {
        // Whether the statistics depend on the input, and which operand is overwritten.
        let cases = [(F32, true, Some(0)), (BF16, true, Some(1)), (F32, false, None)];
        for (shape, (dtype, depends, overwritten)) in
            shapes().flat_map(|shape| cases.map(|case| (shape, case)))
        {
            let norm = Norm::new(device, shape, dtype);
            let (map, len, case) = (norm.map(), norm.z.len(), (shape, dtype, depends));
            let sums = [(); 2].map(|()| device.random(F32, shape.examples * shape.channels));
            let mut means = [(); 2].map(|()| device.blank(F32, shape.sets().iter().product()));
            device.backend.set_gradients(SetGradients {
                shape,
                weight: map.weight,
                sums: sums.each_ref().map(Array::view),
                means: means.each_mut().map(Array::view_mut),
            })?;
            let gradient = device.random(dtype, len);
            let mut out = match overwritten {
                Some(index) => device.array(dtype, &[&norm.input, &gradient][index].read()),
                None => device.blank(dtype, len),
            };
            device.backend.normalize_backward(NormalizeBackward {
                map,
                means: depends.then(|| means.each_ref().map(Array::view)),
                input: (overwritten != Some(0)).then(|| norm.input.view()),
                gradient: (overwritten != Some(1)).then(|| gradient.view()),
                out: out.view_mut(),
            })?;

            let weight = norm.coefficients[2].read();
            let [shifts, slopes] = sums.each_ref().map(|sums| {
                let (sums, plane) = (sums.read(), shape.plane);
                let share = |at| sums[at / plane] * weight[channel_of(shape, at)] / plane as f64;
                set_means(shape, (0..len).map(share))
            });
            means[0].assert_close(&shifts, 1.0, &case);
            means[1].assert_close(&slopes, 1.0, &case);
            let expected = gradient.read().into_iter().enumerate().map(|(at, gradient)| {
                let set = set_of(shape, at);
                let lost = f64::from(depends) * (shifts[set] + norm.x_hat[at] * slopes[set]);
                (gradient * weight[channel_of(shape, at)] - lost) * norm.inverse_std[at]
            });
            out.assert_close(&Vec::from_iter(expected), 4.0, &case);
        }
        Ok(())
    })
}

#[test]
fn rows_are_blended_into_a_running_average() -> Result<()> {
    on_every_device(|device| {
        for (count, width, keep) in [(1, 1, 0.75), (3, 301, 0.0), (0, 5, 1.0)] {
            let rows = device.random(F32, count * width);
            let (mut out, mut expected) = device.output(F32, width, keep != 0.0);
            let arguments = BlendRows { rows: rows.view(), gain: 0.25, keep, out: out.view_mut() };
            device.backend.blend_rows(arguments)?;

            expected.iter_mut().for_each(|value| *value *= f64::from(keep));
            zip((0..width).cycle(), rows.read()).for_each(|(at, x)| expected[at] += 0.25 * x);
            out.assert_close(&expected, 1.0, &(count, width));
        }
        Ok(())
    })
}
