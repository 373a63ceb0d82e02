//! The CPU's convolutions, on shapes large enough to be divided in each of the ways that it has.

use tealight_kernels::ConvPass::*;
use tealight_kernels::DType::*;
use tealight_kernels::{
    Backend, Conv, ConvGeometry, Error, Location, Result, set_threads, take_meta_work,
};

use crate::convolution::{Options, compare, lens, run, square};
use crate::support::*;

fn compare_on_cpu(device: &Device, geometries: &[ConvGeometry]) -> Result<()> {
    let options = Options { has_bias: true, accumulate: true, ..Options::plain(F32) };
    let mut geometries = geometries.iter().filter(|_| device.is_cpu());
    geometries.try_for_each(|&geometry| compare(device, geometry, options))
}

#[test]
fn direct_convolutions_of_many_blocks_follow_the_definition() -> Result<()> {
    on_every_device(|device| {
        let signal = ConvGeometry::new([1, 2, 1, 3001], 3, [1, 3]);
        let geometries = [
            square([3, 3, 61, 59], 5, [7, 2, 3]),
            square([2, 70, 7, 7], 75, [3, 2, 1]),
            square([23, 9, 7, 7], 7, [3, 1, 1]),
            square([2, 300, 3, 5], 270, [1, 1, 0]),
            square([1, 2, 5, 1203], 3, [4, 3, 2]),
            ConvGeometry { groups: 2, ..square([2, 66, 5, 5], 140, [3, 1, 1]) },
            ConvGeometry { groups: 21, ..square([2, 21, 45, 47], 21, [3, 2, 1]) },
            ConvGeometry { groups: 270, ..square([3, 270, 7, 7], 270, [3, 1, 1]) },
            ConvGeometry { dilation: [1, 1000], padding: [0, 900], ..signal }.fitted(),
            ConvGeometry { stride: [1, 700], ..signal }.fitted(),
            ConvGeometry { dilation: [1 << 20; 2], ..square([2, 2, 3, 4], 3, [3, 1, 1 << 20]) }
                .fitted(),
        ];
        compare_on_cpu(device, &geometries)
    })
}

#[test]
fn winograd_convolutions_are_as_close_as_a_product_must_be() -> Result<()> {
    on_every_device(|device| {
        let geometries = [
            square([3, 16, 38, 57], 17, [3, 1, 1]),
            square([1, 16, 6, 271], 16, [3, 1, 0]),
            square([19, 17, 7, 7], 16, [3, 1, 1]),
            square([1, 17, 4, 5], 19, [3, 1, 3]),
            square([1, 70, 4, 4], 260, [3, 1, 1]),
            square([1, 135, 5, 4], 40, [3, 1, 1]),
        ];
        compare_on_cpu(device, &geometries)
    })
}

#[test]
fn weights_need_not_have_the_type_of_the_images() -> Result<()> {
    on_every_device(|device| {
        for (images, weight) in [(F32, BF16), (F16, F32)].into_iter().filter(|_| device.is_cpu()) {
            for kernel in [[3, 1, 1], [1, 1, 0]] {
                let options = Options { weight, ..Options::plain(images) };
                compare(device, square([1, 17, 4, 5], 18, kernel), options)?;
            }
        }
        Ok(())
    })
}

#[test]
fn an_example_gives_the_same_bits_in_any_batch() -> Result<()> {
    on_every_device(|device| {
        let geometries = [
            square([19, 70, 7, 7], 18, [3, 1, 1]),
            square([19, 130, 5, 5], 135, [3, 1, 1]),
            square([19, 40, 9, 9], 5, [3, 2, 1]),
        ];
        for whole in geometries.into_iter().filter(|_| device.is_cpu()) {
            let alone = ConvGeometry { batch: 1, ..whole };
            let values = lens(&whole).map(|len| device.numbers(len, 1.0));
            let last = |values: &[f64], len: usize| values[values.len() - len..].to_vec();
            for (pass, result) in [(Forward, 2), (InputGradient, 0)] {
                let [from_whole, from_alone] = [whole, alone].map(|geometry| {
                    let lens = lens(&geometry);
                    let operands =
                        [0, 1, 2].map(|at| device.array(F32, &last(&values[at], lens[at])));
                    let mut out = device.blank(F32, lens[result]);
                    run(device, (geometry, pass), &operands, (&None, false), &mut out)
                        .map(|()| out.read())
                });
                assert_eq!(last(&from_whole?, lens(&alone)[result]), from_alone?, "{pass:?}");
            }
        }
        Ok(())
    })
}

/// The output for operands that are all ones.
fn forward(backend: &Backend, geometry: ConvGeometry, lens: [usize; 3]) -> Result<Vec<f32>> {
    let [input, weight, mut result] = lens.map(|len| vec![1.0f32; len]);
    let (input, weight, out) = (input[..].into(), weight[..].into(), result.as_mut_slice().into());
    let scratch = <&mut [f32]>::default().into();
    backend.conv(Conv { geometry, input, weight, bias: None, scratch, out, accumulate: false })?;
    Ok(result)
}

#[test]
fn without_scratch_space_the_cpu_uses_its_own() -> Result<()> {
    let (_alone, geometry) = (THREADS.lock(), square([2, 3, 4, 4], 2, [2, 1, 0]));
    assert_eq!(forward(&Backend::cpu(), geometry, lens(&geometry))?, [12.0; 36]);
    Ok(())
}

#[test]
fn scratch_space_is_a_few_mib_for_any_batch_and_size() {
    let _alone = THREADS.lock();
    set_threads(2);
    let channels = [3, 16, 64, 65, 128, 256, 1024, 4096];
    for (inputs, outputs) in channels.into_iter().flat_map(|one| channels.map(|other| (one, other)))
    {
        for (batch, side) in [(1, 7), (32, 56), (4096, 7), (2, 4000)] {
            for kernel in [[3, 1, 1], [3, 2, 1], [1, 1, 0], [7, 2, 3], [16, 16, 0]] {
                let geometry = square([batch, inputs, side, side], outputs, kernel);
                for pass in [Forward, InputGradient, WeightGradient] {
                    let bytes = 4 * Backend::cpu().conv_scratch_len(&geometry, pass);
                    assert!(bytes <= 10 << 20, "{bytes} bytes for {pass:?} of {geometry:?}");
                }
            }
        }
    }
}

#[test]
fn a_wrong_geometry_is_refused() {
    let good = square([1, 4, 5, 5], 6, [3, 1, 1]);
    for (geometry, problem) in [
        (ConvGeometry { groups: 4, ..good }, "groups must divide"),
        (ConvGeometry { groups: 0, ..good }, "groups must divide"),
        (ConvGeometry { stride: [1, 0], ..good }, "above zero"),
        (ConvGeometry { dilation: [usize::MAX, 1], ..good }, "too long"),
        (ConvGeometry { padding: [0, usize::MAX], ..good }, "too long"),
        (ConvGeometry { batch: usize::MAX, ..good }, "too large"),
        (ConvGeometry { output_size: [5, 6], ..good }, "`out`"),
    ] {
        Backend::cpu().conv_scratch_len(&geometry, Forward);
        let error = forward(&Backend::cpu(), geometry, lens(&good)).unwrap_err();
        assert!(
            matches!(error, Error::Contract { .. }) && error.to_string().contains(problem),
            "{error}"
        );
    }
}

#[test]
fn a_dry_run_counts_the_arithmetic_of_direct_convolution() -> Result<()> {
    let geometry = ConvGeometry { groups: 2, ..square([5, 4, 8, 8], 6, [3, 2, 1]) };
    take_meta_work();
    forward(&Backend::meta(Location::Cpu), geometry, lens(&geometry))?;
    assert_eq!(take_meta_work()[&Location::Cpu].flop, f64::from(2 * (5 * 6 * 4 * 4) * (2 * 3 * 3)));
    Ok(())
}
