//! The shapes at which a card convolves in another way, and its bounded scratch space.

use tealight_kernels::ConvPass::*;
use tealight_kernels::DType::*;
use tealight_kernels::{
    Backend, Conv, ConvGeometry, ConvInputGradient, ConvWeightGradient, Location, Result,
    take_meta_work,
};

use crate::convolution::{Options, compare, lens, run, square};
use crate::support::*;

/// Multiplied in place, with gaps between the phases, depthwise with two outputs, and in groups.
fn geometries() -> [ConvGeometry; 4] {
    [
        square([5, 3, 5, 8], 4, [1, 1, 0]),
        ConvGeometry { dilation: [2, 3], ..square([2, 2, 9, 8], 3, [2, 2, 1]) }.fitted(),
        ConvGeometry { groups: 2, ..square([2, 2, 7, 6], 4, [3, 2, 1]) },
        ConvGeometry { groups: 2, ..square([3, 4, 5, 7], 6, [3, 2, 1]) },
    ]
}

#[test]
fn every_way_of_convolving_rounds_once_with_a_bias_or_an_earlier_sum() -> Result<()> {
    on_every_device(|device| {
        for geometry in geometries() {
            for (has_bias, accumulate) in
                [(false, false), (false, true), (true, false), (true, true)]
            {
                compare(device, geometry, Options { has_bias, accumulate, ..Options::plain(F16) })?;
            }
        }
        Ok(())
    })
}

#[test]
fn the_least_scratch_space_gives_the_same_sums_in_more_tiles() -> Result<()> {
    on_every_device(|device| {
        for geometry in geometries() {
            let (backend, [inputs, weights, outputs]) = (device.backend, lens(&geometry));
            let operands = [inputs, weights, outputs].map(|len| device.random(F32, len));
            let [input, weight, gradient] = operands.each_ref().map(Array::view);
            for (pass, len) in
                [(Forward, outputs), (InputGradient, inputs), (WeightGradient, weights)]
            {
                let bias = (pass == Forward).then(|| device.random(F32, geometry.output_channels));
                let (mut whole, mut tiled) = (device.blank(F32, len), device.blank(F32, len));
                run(device, (geometry, pass), &operands, (&bias, false), &mut whole)?;
                let least = *geometry.scratch_lens(backend.location(), pass).start();
                // The larger one holds the sums of a single example of the first geometry.
                for mut space in [least, least.max(200)].map(|len| device.blank(F32, len)) {
                    let (scratch, out) = (space.view_mut(), tiled.view_mut());
                    let (bias, accumulate) = (view_of(&bias), false);
                    match pass {
                        Forward => backend.conv(Conv {
                            geometry,
                            input,
                            weight,
                            bias,
                            scratch,
                            out,
                            accumulate,
                        }),
                        InputGradient => backend.conv_input_gradient(ConvInputGradient {
                            geometry,
                            gradient,
                            weight,
                            bias,
                            scratch,
                            out,
                            accumulate,
                        }),
                        WeightGradient => backend.conv_weight_gradient(ConvWeightGradient {
                            geometry,
                            input,
                            gradient,
                            scratch,
                            out,
                            accumulate,
                        }),
                    }?;
                    space.assert_margins();
                    tiled.assert_close(&whole.read(), 4.0, &(pass, geometry));
                }
            }
        }
        Ok(())
    })
}

#[test]
fn a_depthwise_weight_sums_over_more_positions_than_a_block_takes() -> Result<()> {
    on_every_device(|device| {
        let geometry = ConvGeometry { groups: 2, ..square([3, 2, 37, 41], 2, [2, 1, 1]) };
        compare(device, geometry, Options { accumulate: true, ..Options::plain(F32) })
    })
}

#[test]
fn a_cards_scratch_space_is_bounded_whatever_the_batch_and_the_images() {
    let card = Backend::meta(Location::Cuda(0));
    for input in [[256, 64, 56, 56], [1, 64, 4096, 4096]] {
        for pass in [Forward, InputGradient, WeightGradient] {
            let bytes = 4 * card.conv_scratch_len(&square(input, 64, [3, 1, 1]), pass);
            assert!(bytes < 33 << 20, "{bytes} for {pass:?} of {input:?}");
        }
    }
}

#[test]
fn a_dry_run_on_a_card_counts_the_unfolded_columns() -> Result<()> {
    let card = Backend::meta(Location::Cuda(0));
    // A column is 72 values that are unfolded and 8 results, each written and read.
    for (kernel, calls, column_bytes) in [([1, 1, 0], 1.0, 0), ([3, 1, 1], 3.0, 2 * 4 * (72 + 8))] {
        let geometry = square([2, 8, 8, 8], 8, kernel);
        let [input, weight, out] = lens(&geometry).map(|len| card.allocate(F32, len));
        let (input, weight, mut out) = (input?, weight?, out?);
        let mut space = card.allocate(F32, card.conv_scratch_len(&geometry, Forward))?;
        let (input, weight, scratch) = (input.view(), weight.view(), space.view_mut());
        let (out, bias, accumulate) = (out.view_mut(), None, false);
        take_meta_work();
        card.conv(Conv { geometry, input, weight, bias, scratch, out, accumulate })?;

        let (work, operand_bytes) =
            (take_meta_work()[&Location::Cuda(0)], 4 * lens(&geometry).iter().sum::<usize>());
        assert_eq!((work.calls, work.bytes), (calls, (operand_bytes + 128 * column_bytes) as f64));
    }
    Ok(())
}
