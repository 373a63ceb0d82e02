//! The launches of `device/layer_norm.cu`.

use super::Gpu;
use super::launch::{DeviceSums, Floats, Pointer, octets_in, parameters};
use super::module::EntryPoint;
use super::reduce::ReduceLayout;
use super::row_threads::{Mask, RowThreads};
use crate::{
    LayerNorm, LayerNormBackward, LayerNormWeightGradient, Normalized, Residual, Result, Sums,
};

pub(super) fn layer_norm(gpu: &Gpu, args: LayerNorm<'_>) -> Result<()> {
    let (rows, width) = (args.input.len() / args.weight.len(), args.weight.len());
    let (threads, grid) = RowThreads::for_octets(rows, width);
    let input_bias = Pointer::from(args.residual.as_ref().and_then(|residual| residual.bias));
    let (residual, sum, mask) = match args.residual {
        Some(Residual { values, dropout, sum, .. }) => (values.into(), sum.into(), dropout.into()),
        None => (Floats::ABSENT, Floats::ABSENT, Mask::default()),
    };
    let parameters = parameters! {
        rows: usize,
        width: usize,
        input: Floats = args.input,
        residual: Floats,
        sum: Floats,
        out: Floats = args.out,
        mask: Mask,
        input_bias: Pointer,
        weight: Pointer = args.weight,
        bias: Pointer = args.bias,
        statistics: Pointer = args.statistics,
        epsilon: f32 = args.epsilon,
        threads: RowThreads,
    };
    // SAFETY: by the check each matrix is `[rows, width]`, and each row has its place and statistics.
    unsafe { gpu.launch(EntryPoint::layer_norm, grid, &parameters) }
}

#[repr(C)]
struct DeviceRows {
    rows: usize,
    width: usize,
    input: Floats,
    statistics: Pointer,
}

impl From<Normalized<'_>> for DeviceRows {
    fn from(Normalized { width, input, statistics }: Normalized<'_>) -> Self {
        Self {
            rows: input.len() / width,
            width,
            input: input.into(),
            statistics: statistics.into(),
        }
    }
}

pub(super) fn layer_norm_backward(gpu: &Gpu, args: LayerNormBackward<'_>) -> Result<()> {
    let normalized = DeviceRows::from(args.rows);
    let (threads, grid) = RowThreads::for_octets(normalized.rows, normalized.width);
    let parameters = parameters! {
        normalized: DeviceRows,
        gradient: Floats = args.gradient,
        addend: Floats = args.addend,
        weight: Pointer = args.weight,
        threads: RowThreads,
        is_centred: bool = args.is_centred,
    };
    // SAFETY: by the check all matrices are `[rows, width]`, and each row has its statistics.
    unsafe { gpu.launch(EntryPoint::layer_norm_backward, grid, &parameters) }
}

pub(super) fn layer_norm_weight_gradient(
    gpu: &Gpu,
    args: LayerNormWeightGradient<'_>,
) -> Result<()> {
    let normalized = DeviceRows::from(args.rows);
    let (layout, grid) =
        ReduceLayout::of_items([1, normalized.rows, octets_in(normalized.width)], 4);
    let parameters = parameters! {
        layout: ReduceLayout,
        normalized: DeviceRows,
        gradient: Floats = args.gradient,
        weight: DeviceSums = Some(Sums { out: args.out, accumulate: args.accumulate }),
        bias: DeviceSums = args.bias,
    };
    // SAFETY: the layout covers the shape that was checked, and keeps within the scratch array.
    unsafe { gpu.launch(EntryPoint::layer_norm_weight_gradient, grid, &parameters) }
}
