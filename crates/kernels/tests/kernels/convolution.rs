//! A convolution's three kernels, on shapes small enough for every device.

use tealight_kernels::ConvPass::{self, *};
use tealight_kernels::DType::{self, *};
use tealight_kernels::{Conv, ConvGeometry, ConvInputGradient, ConvWeightGradient, Result};

use crate::support::*;

/// A square kernel, with the same stride and padding along both axes.
pub fn square(
    input: [usize; 4],
    outputs: usize,
    [kernel, stride, padding]: [usize; 3],
) -> ConvGeometry {
    let plain = ConvGeometry::new(input, outputs, [kernel; 2]);
    ConvGeometry { stride: [stride; 2], padding: [padding; 2], ..plain }.fitted()
}

/// The lengths of the input, the weight and the output.
pub fn lens(geometry: &ConvGeometry) -> [usize; 3] {
    let shapes = [geometry.input_shape(), geometry.weight_shape(), geometry.output_shape()];
    shapes.map(|shape| shape.iter().product())
}

/// Calls `term` with the offsets in the input, the weight and the output of every product.
pub fn for_each_term(geometry: &ConvGeometry, mut term: impl FnMut(usize, usize, usize)) {
    let ConvGeometry { input_size, output_size, kernel, stride, padding, dilation, .. } = *geometry;
    let [rows, columns] = [0, 1].map(|axis| {
        let pairs =
            (0..output_size[axis]).flat_map(|at| (0..kernel[axis]).map(move |tap| (at, tap)));
        Vec::from_iter(pairs.filter_map(|(at, tap)| {
            let read = (at * stride[axis] + tap * dilation[axis]).checked_sub(padding[axis])?;
            (read < input_size[axis]).then_some([read, tap, at])
        }))
    });
    let [outputs, inputs, ..] = geometry.weight_shape();
    for output in 0..geometry.batch * outputs {
        let (image, channel) = (output / outputs, output % outputs);
        let first =
            image * geometry.input_channels + channel / (outputs / geometry.groups) * inputs;
        for (input, weight) in (0..inputs).map(|at| (first + at, channel * inputs + at)) {
            for row in &rows {
                for column in &columns {
                    term(
                        (input * input_size[0] + row[0]) * input_size[1] + column[0],
                        (weight * kernel[0] + row[1]) * kernel[1] + column[1],
                        (output * output_size[0] + row[2]) * output_size[1] + column[2],
                    );
                }
            }
        }
    }
}

/// How a case calls the kernels.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub images: DType,
    pub weight: DType,
    pub out: DType,
    pub has_bias: bool,
    pub accumulate: bool,
}

impl Options {
    pub fn plain(dtype: DType) -> Self {
        Self { images: dtype, weight: dtype, out: dtype, has_bias: false, accumulate: false }
    }
}

/// Runs a pass. `operands` are the input, the weight and the output's gradient.
pub fn run(
    device: &Device,
    (geometry, pass): (ConvGeometry, ConvPass),
    operands: &[Array<'_>; 3],
    (bias, accumulate): (&Option<Array<'_>>, bool),
    out: &mut Array<'_>,
) -> Result<()> {
    let (backend, [input, weight, gradient]) =
        (device.backend, operands.each_ref().map(Array::view));
    let mut space = device.blank(F32, backend.conv_scratch_len(&geometry, pass));
    let (scratch, bias, out) = (space.view_mut(), view_of(bias), out.view_mut());
    match pass {
        Forward => backend.conv(Conv { geometry, input, weight, bias, scratch, out, accumulate }),
        InputGradient => {
            let args =
                ConvInputGradient { geometry, gradient, weight, bias, scratch, out, accumulate };
            backend.conv_input_gradient(args)
        }
        WeightGradient => {
            let args = ConvWeightGradient { geometry, input, gradient, scratch, out, accumulate };
            backend.conv_weight_gradient(args)
        }
    }?;
    space.assert_margins();
    Ok(())
}

/// Compares all three kernels with the definition, to the tolerance of a product of the same depth.
#[track_caller]
pub fn compare(device: &Device, geometry: ConvGeometry, options: Options) -> Result<()> {
    let (lens, dtypes) = (lens(&geometry), [options.images, options.weight, options.images]);
    let operands = [0, 1, 2].map(|at| device.random(dtypes[at], lens[at]));
    let [input, weight, gradient] = operands.each_ref().map(Array::read);
    let [mut for_input, mut for_weight, mut output] = lens.map(|len| vec![0.0; len]);
    for_each_term(&geometry, |in_input, in_weight, in_output| {
        output[in_output] += input[in_input] * weight[in_weight];
        for_input[in_input] += gradient[in_output] * weight[in_weight];
        for_weight[in_weight] += gradient[in_output] * input[in_input];
    });

    for (pass, sums, shape, depth) in [
        (Forward, output, geometry.output_shape(), lens[1] / geometry.output_channels),
        (InputGradient, for_input, geometry.input_shape(), lens[1] / geometry.input_channels),
        (WeightGradient, for_weight, geometry.weight_shape(), lens[2] / geometry.output_channels),
    ] {
        let is_image = pass != WeightGradient;
        let bias = (options.has_bias && is_image).then(|| device.random(options.weight, shape[1]));
        let dtype = if is_image { options.out } else { F32 };
        let (mut out, before) = device.output(dtype, sums.len(), options.accumulate);
        run(device, (geometry, pass), &operands, (&bias, options.accumulate), &mut out)?;

        let bias = read_or(&bias, 0.0, shape[1]);
        let total = |at: usize| sums[at] + before[at] + bias[at / (shape[2] * shape[3]) % shape[1]];
        let expected = Vec::from_iter((0..sums.len()).map(total));
        out.assert_close(&expected, 1.0 + depth as f64 / 8.0, &(pass, geometry, options));
    }
    Ok(())
}

fn compare_all(device: &Device, geometries: impl IntoIterator<Item = ConvGeometry>) -> Result<()> {
    geometries.into_iter().try_for_each(|geometry| compare(device, geometry, Options::plain(F32)))
}

#[test]
fn the_layers_of_resnet_and_vit_follow_the_definition() -> Result<()> {
    on_every_device(|device| {
        let geometries = [
            square([2, 3, 17, 19], 9, [7, 2, 3]),
            square([2, 17, 7, 6], 18, [3, 1, 1]),
            square([3, 5, 9, 8], 19, [3, 2, 1]),
            square([3, 19, 5, 7], 21, [1, 1, 0]),
            square([2, 7, 7, 6], 5, [1, 2, 0]),
            square([2, 3, 33, 32], 5, [16, 16, 0]),
        ];
        compare_all(device, geometries)
    })
}

#[test]
fn any_stride_padding_dilation_and_groups_follow_the_definition() -> Result<()> {
    on_every_device(|device| {
        for _ in 0..40 {
            let one = |limit| device.below(1, limit)[0] as usize + 1;
            let two = |limit| [one(limit), one(limit)];
            let groups = one(3);
            let geometry = ConvGeometry {
                batch: one(3),
                input_channels: groups * one(3),
                output_channels: groups * one(3),
                groups,
                input_size: two(11),
                output_size: [0; 2],
                kernel: two(4),
                stride: two(4),
                padding: two(5).map(|len| len - 1),
                dilation: two(3),
            };
            // As with output padding, the far end may have more padding than the near one.
            let output_size = geometry.fitted().output_size.map(|len| len + one(2) - 1);
            compare_all(device, [ConvGeometry { output_size, ..geometry }])?;
        }
        Ok(())
    })
}

#[test]
fn depthwise_and_one_dimensional_convolutions_follow_the_definition() -> Result<()> {
    on_every_device(|device| {
        let signal = ConvGeometry::new([2, 6, 1, 77], 6, [1, 3]);
        let geometries = [
            ConvGeometry { groups: 19, ..square([2, 19, 9, 18], 19, [3, 1, 1]) },
            ConvGeometry { groups: 5, ..square([3, 5, 10, 7], 5, [5, 2, 2]) },
            ConvGeometry { groups: 3, ..square([2, 3, 6, 5], 6, [3, 1, 1]) },
            ConvGeometry { stride: [1, 2], padding: [0, 1], ..signal },
            ConvGeometry { dilation: [1, 37], ..signal },
            ConvGeometry { dilation: [1, 37], groups: 6, ..signal },
        ];
        compare_all(device, geometries.map(ConvGeometry::fitted))
    })
}

#[test]
fn every_type_takes_a_bias_and_adds_to_its_output() -> Result<()> {
    on_every_device(|device| {
        let depthwise = ConvGeometry { groups: 9, ..square([1, 9, 3, 18], 9, [3, 1, 1]) };
        for geometry in
            [square([1, 16, 4, 5], 17, [3, 1, 1]), square([2, 3, 4, 35], 9, [2, 2, 0]), depthwise]
        {
            for dtype in FLOATS {
                let plain = Options::plain(dtype);
                compare(device, geometry, Options { has_bias: true, accumulate: true, ..plain })?;
                compare(
                    device,
                    geometry,
                    Options { out: if dtype == F16 { F32 } else { dtype }, ..plain },
                )?;
            }
        }
        Ok(())
    })
}

#[test]
fn empty_batches_and_images_are_accepted() -> Result<()> {
    on_every_device(|device| {
        let shapes = [([0, 2, 5, 5], 1), ([2, 2, 2, 5], 0), ([2, 2, 0, 3], 2)];
        for (input, padding) in shapes {
            for accumulate in [false, true] {
                let options = Options { has_bias: true, accumulate, ..Options::plain(F32) };
                compare(device, square(input, 3, [3, 1, padding]), options)?;
            }
        }
        Ok(())
    })
}

#[test]
fn a_nan_or_an_infinity_reaches_every_result_that_reads_it() -> Result<()> {
    on_every_device(|device| {
        let geometry = square([1, 16, 5, 7], 16, [3, 1, 1]);
        let lens = lens(&geometry);
        for (operand, value) in
            [(0, f64::NAN), (0, f64::INFINITY), (1, f64::NAN), (2, f64::NEG_INFINITY)]
        {
            let mut values = lens.map(|len| device.numbers(len, 1.0));
            let place = lens[operand] - 1;
            values[operand][place] = value;
            let operands = values.each_ref().map(|values| device.array(F32, values));
            for (result, pass) in [InputGradient, WeightGradient, Forward].into_iter().enumerate() {
                let mut out = device.random(F32, lens[result]);
                run(device, (geometry, pass), &operands, (&None, false), &mut out)?;
                let found = out.read();
                for_each_term(&geometry, |input, weight, output| {
                    let term = [input, weight, output];
                    let is_reached = result != operand && term[operand] == place;
                    assert!(
                        !is_reached || !found[term[result]].is_finite(),
                        "{pass:?} lost {value}"
                    );
                });
            }
        }
        Ok(())
    })
}
