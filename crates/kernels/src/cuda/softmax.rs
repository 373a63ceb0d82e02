//! The launches of `device/softmax.cu`.

use super::Gpu;
use super::launch::{Grid, Pointer, parameters, quads_in};
use super::module::EntryPoint;
use super::reduce::ReduceLayout;
use crate::{
    LogitTile, RUNNING_WIDTH, Result, Smoothing, SoftmaxGradient, SoftmaxTile, SoftmaxTotals,
};

const _: () = assert!(RUNNING_WIDTH == 4, "the kernels hold a row's running state in one quad");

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
    let tile = DeviceTile::from(args.tile);
    let (layout, grid) = ReduceLayout::new([tile.rows, quads_in(tile.classes), 1]);
    let parameters = parameters! {
        layout: ReduceLayout,
        tile: DeviceTile,
        running: Pointer = args.running,
    };
    // SAFETY: the layout covers the tile that was checked, and the kernel checks the labels.
    unsafe { gpu.launch(EntryPoint::softmax_tile, grid, &parameters) }
}

pub(super) fn softmax_totals(gpu: &Gpu, args: SoftmaxTotals<'_>) -> Result<()> {
    let (layout, grid) = ReduceLayout::new([1, args.labels.len(), 1]);
    let parameters = parameters! {
        layout: ReduceLayout,
        running: Pointer = args.running,
        labels: Pointer = args.labels,
        weights: Pointer = args.weights,
        totals: Pointer = args.totals,
    };
    // SAFETY: by the check each label has a running state and a weight, and there are two totals.
    unsafe { gpu.launch(EntryPoint::softmax_totals, grid, &parameters) }
}

pub(super) fn softmax_gradient(gpu: &Gpu, args: SoftmaxGradient<'_>) -> Result<()> {
    let tile = DeviceTile::from(args.tile);
    let grid = Grid::over_quads(tile.rows, tile.classes);
    let parameters = parameters! {
        tile: DeviceTile,
        running: Pointer = args.running,
        weights: Pointer = args.weights,
        scale: Pointer = args.scale,
    };
    // SAFETY: by the check each row of the tile has a running state and a weight.
    unsafe { gpu.launch(EntryPoint::softmax_gradient, grid, &parameters) }
}
