//! The launches of `device/layer_norm.cu`.

use super::{
    Gpu,
    launch::{Floats, Pointer, quads_in},
    module::Kernel,
    reduce::FoldPlan,
    row_threads::{Crew, Mask},
};
use crate::{LayerNorm, LayerNormBackward, LayerNormWeightGradient, Normalized, Residual, Result};

pub(super) fn layer_norm(gpu: &Gpu, args: LayerNorm<'_>) -> Result<()> {
    #[repr(C)]
    struct Parameters {
        rows: usize,
        width: usize,
        input: Floats,
        residual: Floats,
        sum: Floats,
        out: Floats,
        mask: Mask,
        weight: Pointer,
        bias: Pointer,
        statistics: Pointer,
        epsilon: f32,
        crew: Crew,
    }
    let (rows, width) = (args.input.len() / args.weight.len(), args.weight.len());
    let (crew, grid) = Crew::for_rows(rows, width);
    let (residual, sum, mask) = match args.residual {
        Some(Residual { values, dropout, sum }) => (values.into(), sum.into(), dropout.into()),
        None => (Floats::ABSENT, Floats::ABSENT, Mask::default()),
    };
    let parameters = Parameters {
        rows,
        width,
        input: args.input.into(),
        residual,
        sum,
        out: args.out.into(),
        mask,
        weight: args.weight.into(),
        bias: args.bias.into(),
        statistics: args.statistics.into(),
        epsilon: args.epsilon,
        crew,
    };
    // SAFETY: by the check each matrix is `[rows, width]`, and each row has its key and statistics.
    unsafe { gpu.launch(Kernel::LayerNorm, grid, &parameters) }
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
    #[repr(C)]
    struct Parameters {
        normalized: DeviceRows,
        gradient: Floats,
        weight: Pointer,
        crew: Crew,
    }
    let normalized = DeviceRows::from(args.rows);
    let (crew, grid) = Crew::for_rows(normalized.rows, normalized.width);
    let parameters =
        Parameters { normalized, gradient: args.gradient.into(), weight: args.weight.into(), crew };
    // SAFETY: by the check both matrices are `[rows, width]`, and each row has its statistics.
    unsafe { gpu.launch(Kernel::LayerNormBackward, grid, &parameters) }
}

pub(super) fn layer_norm_weight_gradient(
    gpu: &Gpu,
    args: LayerNormWeightGradient<'_>,
) -> Result<()> {
    #[repr(C)]
    struct Parameters {
        plan: FoldPlan,
        normalized: DeviceRows,
        gradient: Floats,
        out: Pointer,
        accumulate: bool,
    }
    let normalized = DeviceRows::from(args.rows);
    let (plan, grid) = FoldPlan::new([1, normalized.rows, quads_in(normalized.width)]);
    let parameters = Parameters {
        plan,
        normalized,
        gradient: args.gradient.into(),
        out: args.out.into(),
        accumulate: args.accumulate,
    };
    // SAFETY: the plan covers the shape that was checked, and keeps within the scratch array.
    unsafe { gpu.launch(Kernel::LayerNormWeightGradient, grid, &parameters) }
}
