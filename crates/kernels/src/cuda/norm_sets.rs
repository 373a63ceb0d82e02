//! The launches of `device/norm_sets.cu`.

use super::Gpu;
use super::launch::{Grid, Pointer, parameters};
use super::module::EntryPoint;
use super::reduce::ReduceLayout;
use crate::{BlendRows, NormShape, Result, SetGradients, SetMoments};

/// An item is one plane.
fn layout_of(shape: NormShape) -> (ReduceLayout, Grid) {
    let [rows, width] = shape.sets();
    ReduceLayout::new([rows, shape.set_examples * shape.set_channels, width])
}

pub(super) fn set_moments(gpu: &Gpu, args: SetMoments<'_>) -> Result<()> {
    let (layout, grid) = layout_of(args.shape);
    let parameters = parameters! {
        layout: ReduceLayout,
        shape: NormShape = args.shape,
        moments: Pointer = args.moments,
        mean: Pointer = args.mean,
        variance: Pointer = args.variance,
    };
    // SAFETY: the layout covers the shape that was checked, and keeps within the scratch array.
    unsafe { gpu.launch(EntryPoint::set_moments, grid, &parameters) }
}

pub(super) fn set_gradients(gpu: &Gpu, args: SetGradients<'_>) -> Result<()> {
    let (layout, grid) = layout_of(args.shape);
    let ([plain, projected], [shifts, slopes]) = (args.sums, args.means);
    let parameters = parameters! {
        layout: ReduceLayout,
        shape: NormShape = args.shape,
        weight: Pointer = args.weight,
        plain: Pointer = plain,
        projected: Pointer = projected,
        shifts: Pointer = shifts,
        slopes: Pointer = slopes,
    };
    // SAFETY: as in `set_moments`.
    unsafe { gpu.launch(EntryPoint::set_gradients, grid, &parameters) }
}

pub(super) fn blend_rows(gpu: &Gpu, args: BlendRows<'_>) -> Result<()> {
    let width = args.out.view().len();
    let parameters = parameters! {
        count: usize = args.rows.len() / width,
        width: usize,
        rows: Pointer = args.rows,
        out: Pointer = args.out,
        gain: f32 = args.gain,
        keep: f32 = args.keep,
    };
    // SAFETY: by the check there are `count` rows of float32, each as long as `out`.
    unsafe { gpu.launch(EntryPoint::blend_rows, Grid::over(width), &parameters) }
}
