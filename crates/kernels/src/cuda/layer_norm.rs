//! The launches of `device/layer_norm.cu`.

use super::Gpu;
use super::launch::{Floats, Pointer, parameters, quads_in};
use super::module::EntryPoint;
use super::reduce::ReduceLayout;
use super::row_threads::{Mask, RowThreads};
use crate::{LayerNorm, LayerNormBackward, LayerNormWeightGradient, Normalized, Residual, Result};

pub(super) fn layer_norm(gpu: &Gpu, args: LayerNorm<'_>) -> Result<()> {
    let (rows, width) = (args.input.len() / args.weight.len(), args.weight.len());
    let (threads, grid) = RowThreads::for_rows(rows, width);
    let (residual, sum, mask) = match args.residual {
        Some(Residual { values, dropout, sum }) => (values.into(), sum.into(), dropout.into()),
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
        weight: Pointer = args.weight,
        bias: Pointer = args.bias,
        statistics: Pointer = args.statistics,
        epsilon: f32 = args.epsilon,
        threads: RowThreads,
    };
    // SAFETY: by the check each matrix is `[rows, width]`, and each row has its key and statistics.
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
    let (threads, grid) = RowThreads::for_rows(normalized.rows, normalized.width);
    let parameters = parameters! {
        normalized: DeviceRows,
        gradient: Floats = args.gradient,
        weight: Pointer = args.weight,
        threads: RowThreads,
        is_centred: bool = args.is_centred,
    };
    // SAFETY: by the check both matrices are `[rows, width]`, and each row has its statistics.
    unsafe { gpu.launch(EntryPoint::layer_norm_backward, grid, &parameters) }
}

pub(super) fn layer_norm_weight_gradient(
    gpu: &Gpu,
    args: LayerNormWeightGradient<'_>,
) -> Result<()> {
    let normalized = DeviceRows::from(args.rows);
    let (layout, grid) = ReduceLayout::new([1, normalized.rows, quads_in(normalized.width)]);
    let parameters = parameters! {
        layout: ReduceLayout,
        normalized: DeviceRows,
        gradient: Floats = args.gradient,
        out: Pointer = args.out,
        accumulate: bool = args.accumulate,
    };
    // SAFETY: the layout covers the shape that was checked, and keeps within the scratch array.
    unsafe { gpu.launch(EntryPoint::layer_norm_weight_gradient, grid, &parameters) }
}
