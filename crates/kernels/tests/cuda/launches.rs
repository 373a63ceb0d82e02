//! What a kernel call costs.

use tealight_kernels::*;

use crate::emulator::{assert_costs, emulated, set_busy};
use crate::support::{MIB, get, put};

/// Asserts that a call is this many launches and cuBLAS calls, and nothing else.
#[track_caller]
fn assert_launches(
    launches: usize,
    products: usize,
    call: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let work = [("launches", launches), ("blas_calls", products)];
    let nothing =
        ["allocations", "driver_allocations", "waits", "bytes_to_device"].map(|name| (name, 0));
    assert_costs(&[&work[..], &nothing].concat(), call)
}

/// A step of plain descent that takes `gradient` off each element of `weights`, as its own tensor.
fn descend<'a>(weights: &'a mut Buffer, gradient: View<'a>) -> Updates<'a> {
    let mut rest = weights.view_mut();
    let mut updates = Vec::new();
    while !rest.view().is_empty() {
        let weights;
        (weights, rest) = rest.split_at(1);
        updates.push(Update {
            rule: Rule::Plain,
            step_size: 1.0,
            decay: 1.0,
            gradient_scale: 1.0,
            weights,
            first: None,
            second: None,
            gradient,
            rows: None,
        });
    }
    Updates(updates)
}

#[test]
#[ignore = "needs the emulator"]
fn strides_and_shared_sums_need_no_upload_and_no_second_launch() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;
        let ones = put(&gpu, &[1.0f32; 1 << 16])?;
        let mut result = gpu.allocate(DType::F32, 1 << 16)?;

        let (shape, out_strides) = (&[16, 64, 64], &[4096, 64, 1]);
        let source = Strided { data: ones.view(), strides: &[1, 16, 1024] };
        let copy =
            StridedCopy { shape, source, out: result.view_mut(), out_strides, accumulate: false };
        assert_launches(1, 0, || gpu.copy(copy))?;

        let (reduction, shape, sum) =
            (Reduction::Sum, [1, 1 << 16, 1], result.view_mut().slice(0..1));
        let reduce = Reduce { reduction, shape, input: ones.view(), out: sum, accumulate: false };
        assert_launches(1, 0, || gpu.reduce(reduce))?;

        let matrix = Matrix::new(ones.view(), 64, 64);
        let product = Product { batches: 16, ..Product::new(matrix, matrix, result.view_mut()) };
        assert_launches(0, 1, || gpu.product(product))
    })
}

#[test]
#[ignore = "needs the emulator"]
fn hundreds_of_tensors_share_a_launch() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;
        let (mut weights, gradient) = (put(&gpu, &[3.0f32; 250])?, put(&gpu, &[1.0f32])?);
        let mut sums = gpu.allocate(DType::F32, 250 * PARTIAL_SUMS)?;

        let tensors = &[gradient.view(); 250];
        assert_launches(1, 0, || gpu.sum_squares(SumSquares { tensors, out: sums.view_mut() }))?;
        assert_launches(1, 0, || gpu.update(descend(&mut weights, gradient.view())))
    })
}

#[test]
#[ignore = "needs the emulator"]
fn sequences_of_many_lengths_share_the_launches_of_attention() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;
        let offsets = &[0, 9, 20, 25, 41, 41, 55, 64];
        let heads = Heads::new(2, 64, [offsets, offsets]);
        let ones = put(&gpu, &[1.0f32; 64 * 128])?;
        let mut result = gpu.allocate(DType::F32, 64 * 128)?;
        let mut scratch = gpu.allocate(DType::F32, *heads.scratch_lens(gpu.location()).end())?;

        let [queries, keys, values] = [ones.view(); 3];
        let inputs = AttentionInputs { heads, queries, keys, values, dropout: None, bias: None };
        let attention = Attention { inputs, scratch: scratch.view_mut(), out: result.view_mut() };
        assert_launches(5, 2, || gpu.attention(attention))
    })
}

#[test]
#[ignore = "needs the emulator"]
fn the_first_update_runs_on_a_full_card() -> Result<()> {
    emulated(&[("CUDA_EMU_DEVICES", "64")], || {
        let gpu = Backend::cuda(0)?;
        let (mut weights, gradient) = (put(&gpu, &[3.0f32])?, put(&gpu, &[1.0f32])?);
        set_busy(0, 64 * MIB);
        assert!(matches!(gpu.allocate(DType::F32, 1), Err(Error::OutOfMemory { .. })));

        gpu.update(descend(&mut weights, gradient.view()))?;

        assert_eq!(get(&gpu, &weights)?, [2.0]);
        Ok(())
    })
}

#[test]
fn more_tensors_than_a_launch_holds_are_all_served() -> Result<()> {
    let gpu = Backend::cuda(0)?;
    let values: Vec<f32> = (0..260u16).map(f32::from).collect();
    let (mut weights, gradient) = (put(&gpu, &values)?, put(&gpu, &[1.0f32])?);
    let mut sums = gpu.allocate(DType::F32, values.len() * PARTIAL_SUMS)?;

    gpu.update(descend(&mut weights, gradient.view()))?;
    let tensors: Vec<_> = (0..values.len()).map(|at| weights.view().slice(at..at + 1)).collect();
    gpu.sum_squares(SumSquares { tensors: &tensors, out: sums.view_mut() })?;

    for (parts, value) in get(&gpu, &sums)?.chunks(PARTIAL_SUMS).zip(values) {
        assert_eq!(parts.iter().sum::<f32>(), (value - 1.0).powi(2));
    }
    Ok(())
}

#[test]
#[ignore = "needs the emulator"]
fn a_convolution_takes_a_few_calls_whatever_the_examples_and_groups() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;
        // The launches and the products of the forward pass, and of the input's and weight's gradients.
        for (kernel, stride, groups, calls) in [
            (3, 2, 2, [(2, 1), (3, 1), (2, 1)]),
            (1, 1, 1, [(0, 1), (0, 1), (1, 1)]),
            (3, 1, 16, [(1, 0); 3]),
        ] {
            let plain = ConvGeometry::new([5, 16, 8, 8], 16, [kernel; 2]);
            let geometry = ConvGeometry { stride: [stride; 2], groups, ..plain }.fitted();
            let ones = |shape: [usize; 4]| put(&gpu, &vec![1.0f32; shape.iter().product()]);
            let [mut images, mut weights, mut results] = [
                ones(geometry.input_shape())?,
                ones(geometry.weight_shape())?,
                ones(geometry.output_shape())?,
            ];
            let passes = [ConvPass::Forward, ConvPass::InputGradient, ConvPass::WeightGradient];
            for (pass, (launches, products)) in passes.into_iter().zip(calls) {
                let mut space = gpu.allocate(DType::F32, gpu.conv_scratch_len(&geometry, pass))?;
                let (scratch, bias, accumulate) = (space.view_mut(), None, false);
                assert_launches(launches, products, || match pass {
                    ConvPass::Forward => {
                        let (input, weight, out) =
                            (images.view(), weights.view(), results.view_mut());
                        gpu.conv(Conv { geometry, input, weight, bias, scratch, out, accumulate })
                    }
                    ConvPass::InputGradient => {
                        let (gradient, weight, out) =
                            (results.view(), weights.view(), images.view_mut());
                        gpu.conv_input_gradient(ConvInputGradient {
                            geometry,
                            gradient,
                            weight,
                            bias,
                            scratch,
                            out,
                            accumulate,
                        })
                    }
                    ConvPass::WeightGradient => {
                        let (input, gradient, out) =
                            (images.view(), results.view(), weights.view_mut());
                        gpu.conv_weight_gradient(ConvWeightGradient {
                            geometry,
                            input,
                            gradient,
                            scratch,
                            out,
                            accumulate,
                        })
                    }
                })?;
            }
        }
        Ok(())
    })
}
