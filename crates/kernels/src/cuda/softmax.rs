//! The launches of `device/softmax.cu`.

use super::{
    Gpu,
    launch::{Grid, Pointer, quads_in},
    module::Kernel,
    reduce::FoldPlan,
};
use crate::{
    LogitTile, RUNNING_WIDTH, Result, Smoothing, SoftmaxGradient, SoftmaxTile, SoftmaxTotals,
};

const _: () = assert!(RUNNING_WIDTH == 4, "the kernels hold a row's figures in one quad");

#[repr(C)]
struct DeviceTile {
    rows: usize,
    classes: usize,
    logits: Pointer,
    bias: Pointer,
    labels: Pointer,
    first_class: u32,
    smoothing: Smoothing,
}

impl From<LogitTile<'_>> for DeviceTile {
    fn from(tile: LogitTile<'_>) -> Self {
        Self {
            rows: tile.labels.len(),
            classes: tile.classes,
            logits: tile.logits.into(),
            bias: tile.bias.into(),
            labels: tile.labels.into(),
            first_class: tile.first_class,
            smoothing: tile.smoothing,
        }
    }
}

pub(super) fn softmax_tile(gpu: &Gpu, args: SoftmaxTile<'_>) -> Result<()> {
    #[repr(C)]
    struct Parameters {
        plan: FoldPlan,
        tile: DeviceTile,
        running: Pointer,
    }
    let tile = DeviceTile::from(args.tile);
    let (plan, grid) = FoldPlan::new([tile.rows, quads_in(tile.classes), 1]);
    let parameters = Parameters { plan, tile, running: args.running.into() };
    // SAFETY: the plan covers the tile that was checked, and the kernel checks the labels.
    unsafe { gpu.launch(Kernel::SoftmaxTile, grid, &parameters) }
}

pub(super) fn softmax_totals(gpu: &Gpu, args: SoftmaxTotals<'_>) -> Result<()> {
    #[repr(C)]
    struct Parameters {
        plan: FoldPlan,
        running: Pointer,
        labels: Pointer,
        weights: Pointer,
        totals: Pointer,
    }
    let (plan, grid) = FoldPlan::new([1, args.labels.len(), 1]);
    let parameters = Parameters {
        plan,
        running: args.running.into(),
        labels: args.labels.into(),
        weights: args.weights.into(),
        totals: args.totals.into(),
    };
    // SAFETY: by the check each label has its figures and its weight, and there are two totals.
    unsafe { gpu.launch(Kernel::SoftmaxTotals, grid, &parameters) }
}

pub(super) fn softmax_gradient(gpu: &Gpu, args: SoftmaxGradient<'_>) -> Result<()> {
    #[repr(C)]
    struct Parameters {
        tile: DeviceTile,
        running: Pointer,
        weights: Pointer,
        scale: Pointer,
    }
    let tile = DeviceTile::from(args.tile);
    let grid = Grid::over_quads(tile.rows, tile.classes);
    let parameters = Parameters {
        tile,
        running: args.running.into(),
        weights: args.weights.into(),
        scale: args.scale.into(),
    };
    // SAFETY: by the check each row of the tile has its figures and its weight.
    unsafe { gpu.launch(Kernel::SoftmaxGradient, grid, &parameters) }
}
