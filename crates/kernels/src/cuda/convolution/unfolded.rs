//! Any convolution, in three calls for each tile of columns: two copies and one product, whose
//! batches are the groups. A tile may span examples, so small images still make large products.

use std::ops::Range;

use super::operands::{Operands, Scratch, WeightOperands};
use crate::DType::F32;
use crate::args::{self, ROW_STEP, UnfoldedAxis, Unfolding};
use crate::cuda::Gpu;
use crate::cuda::launch::{Floats, Grid, parameters};
use crate::cuda::module::EntryPoint;
use crate::cuda::planes::{MAX_ITEMS, PlaneDivisor, chunks, launches};
use crate::cuda::product::product;
use crate::cuda::strided::copy;
use crate::{DType, Matrix, Product, Result, Strided, StridedCopy, View};

/// As in `device/convolution.cu`.
const BAND_ROWS: usize = 8;

pub(super) fn convolve(
    gpu: &Gpu,
    plan: &Unfolding,
    operands: Operands,
    mut scratch: Scratch,
) -> Result<()> {
    let Operands { source, weight, bias, out, accumulate } = operands;
    let (dtype, out) = (source.dtype(), out.into_view());
    let adds = bias.is_some() || accumulate;
    if plan.axes.iter().any(UnfoldedAxis::has_gaps) && (bias.is_some() || !accumulate) {
        fill_gaps(gpu, plan, out, bias, accumulate)?;
    }
    if plan.positions() == 0 {
        return Ok(());
    }
    let (batches, rows, depth) = (plan.geometry.groups, plan.rows(), plan.padded_depth());
    let weight = match plan.arranged_len() {
        0 => weight,
        len => arrange_weights(gpu, plan, weight, scratch.take(dtype, len).into_view())?,
    };
    // A result is rounded once: by the product, unless something is still to be added to it.
    let result_type = if adds { F32 } else { out.dtype() };
    let width = tile_width(plan, &scratch, dtype, result_type);
    let unfolded = scratch.take(dtype, batches * depth * width).into_view();
    let mut results = scratch.take(result_type, batches * rows * width);
    chunks(plan.geometry.batch * plan.positions(), width).try_for_each(|columns| {
        let tile = Tile::new(plan, columns);
        let right = tile.unfold(gpu, Side::Source, source, unfolded)?;
        let mut results = results.reborrow().slice(0..batches * rows * right.columns);
        let left = Matrix::new(weight, rows, depth);
        product(gpu, Product { batches, ..Product::new(left, right, results.reborrow()) })?;
        tile.launch(
            gpu,
            EntryPoint::place_results,
            Side::Target,
            [out, results.view()],
            bias,
            accumulate,
        )
    })
}

pub(super) fn weight_gradient(
    gpu: &Gpu,
    plan: &Unfolding,
    operands: WeightOperands,
    mut scratch: Scratch,
) -> Result<()> {
    let WeightOperands { input, gradient, mut out, accumulate } = operands;
    let (dtype, batches) = (input.dtype(), plan.geometry.groups);
    let (rows, depth) = (batches * plan.rows(), plan.padded_depth());
    let mut padded = (plan.arranged_len() > 0).then(|| scratch.take(F32, plan.arranged_len()));
    let width = tile_width(plan, &scratch, dtype, dtype);
    let [unfolded, joined] =
        [batches * depth, rows].map(|rows| scratch.take(dtype, rows * width).into_view());
    for columns in chunks(plan.geometry.batch * plan.positions(), width) {
        let accumulate = columns.start > 0 || (accumulate && padded.is_none());
        let tile = Tile::new(plan, columns);
        let left = tile.unfold(gpu, Side::Target, gradient, joined)?;
        let right = tile.unfold(gpu, Side::Source, input, unfolded)?.transpose();
        let sums = padded.as_mut().map_or(out.reborrow(), |padded| padded.reborrow());
        product(gpu, Product { batches, accumulate, ..Product::new(left, right, sums) })?;
    }
    let Some(padded) = padded else { return Ok(()) };
    let (shape, out_strides) = (&[rows, plan.depth()], &[plan.depth(), 1]);
    let source = Strided { data: padded.view(), strides: &[depth, 1] };
    copy(gpu, StridedCopy { shape, source, out, out_strides, accumulate })
}

/// The columns of the fewest equal tiles that fit. The kernel's check leaves room for [`ROW_STEP`].
fn tile_width(plan: &Unfolding, scratch: &Scratch, source: DType, target: DType) -> usize {
    let bytes = plan.padded_depth() * source.bytes() + plan.rows() * target.bytes();
    let most =
        (scratch.bytes() / (plan.geometry.groups * bytes)).min(MAX_ITEMS / plan.column_len());
    let all = plan.geometry.batch * plan.positions();
    all.div_ceil(all.div_ceil(most / ROW_STEP * ROW_STEP)).next_multiple_of(ROW_STEP)
}

/// The images that a pass reads, or those that it writes.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Source,
    Target,
}

#[repr(C)]
struct Walk {
    positions: PlaneDivisor,
    count: PlaneDivisor,
    stride: PlaneDivisor,
    size: u32,
    dilation: i32,
    origin: i32,
}

impl Walk {
    fn new(axis: UnfoldedAxis, side: Side) -> Self {
        let args::Walk { size, count, stride, dilation, origin } =
            if side == Side::Source { axis.source } else { axis.target };
        Self {
            positions: axis.positions.into(),
            count: count.into(),
            stride: stride.into(),
            size: size as u32,
            dilation: dilation as i32,
            origin: origin as i32,
        }
    }
}

/// A range of the batch's positions.
struct Tile<'a> {
    plan: &'a Unfolding,
    columns: Range<usize>,
    /// The columns with their padding.
    stride: usize,
}

impl<'a> Tile<'a> {
    fn new(plan: &'a Unfolding, columns: Range<usize>) -> Self {
        Self { plan, stride: columns.len().next_multiple_of(ROW_STEP), columns }
    }

    fn group_rows(&self, side: Side) -> usize {
        if side == Side::Source { self.plan.padded_depth() } else { self.plan.rows() }
    }

    /// Fills the start of `space`, and returns the first group's matrix.
    fn unfold<'b>(
        &self,
        gpu: &Gpu,
        side: Side,
        images: View<'_>,
        space: View<'b>,
    ) -> Result<Matrix<'b>> {
        self.launch(gpu, EntryPoint::unfold, side, [images, space], None, false)?;
        Ok(Matrix::new(space, self.group_rows(side), self.stride))
    }

    /// `images` is the whole batch, as it was checked for this side.
    fn launch(
        &self,
        gpu: &Gpu,
        kernel: EntryPoint,
        side: Side,
        [images, matrix]: [View<'_>; 2],
        bias: Option<View<'_>>,
        accumulate: bool,
    ) -> Result<()> {
        let Self { plan, ref columns, stride } = *self;
        let rows = plan.geometry.groups * self.group_rows(side);
        let across = if kernel == EntryPoint::unfold { stride / 4 } else { columns.len() };
        let example_len = images.len() / plan.geometry.batch;
        let parameters = parameters! {
            height: Walk = Walk::new(plan.axes[0], side),
            width: Walk = Walk::new(plan.axes[1], side),
            group_rows: PlaneDivisor = self.group_rows(side),
            threads_across: PlaneDivisor = across,
            channels: u32 = plan.channels[side as usize] as u32,
            rows: u32 = rows as u32,
            first: u32 = (columns.start % plan.positions()) as u32,
            columns: u32 = columns.len() as u32,
            stride: u32 = stride as u32,
            example_len: usize,
            images: Floats = images.slice(columns.start / plan.positions() * example_len..images.len()),
            matrix: Floats = matrix.slice(0..rows * stride),
            bias: Floats = bias.map_or(Floats::ABSENT, Floats::from),
            accumulate: bool,
        };
        // SAFETY: the matrix was just sliced, and the kernels touch only places inside a plane, of
        // the examples that the columns belong to.
        unsafe { gpu.launch(kernel, Grid::over(rows.div_ceil(BAND_ROWS) * across), &parameters) }
    }
}

fn fill_gaps(
    gpu: &Gpu,
    plan: &Unfolding,
    out: View<'_>,
    bias: Option<View<'_>>,
    accumulate: bool,
) -> Result<()> {
    let [rows, columns] = plan.axes.map(|axis| axis.target.size);
    let (channels, plane) = (plan.geometry.groups * plan.channels[1], rows * columns);
    launches(out.len() / plane, plane).try_for_each(|planes| {
        let parameters = parameters! {
            height: Walk = Walk::new(plan.axes[0], Side::Target),
            width: Walk = Walk::new(plan.axes[1], Side::Target),
            channels: PlaneDivisor = channels,
            rows: PlaneDivisor = rows,
            columns: PlaneDivisor = columns,
            first_channel: u32 = (planes.start % channels) as u32,
            len: u32 = (planes.len() * plane) as u32,
            images: Floats = out.slice(planes.start * plane..planes.end * plane),
            bias: Floats = bias.map_or(Floats::ABSENT, Floats::from),
            accumulate: bool,
        };
        // SAFETY: the images hold `len` elements, and the bias one for each channel.
        unsafe { gpu.launch(EntryPoint::fill_gaps, Grid::over(planes.len() * plane), &parameters) }
    })
}

#[repr(C)]
struct KernelAxis {
    phases: PlaneDivisor,
    taps: PlaneDivisor,
    size: u32,
    tap_step: u32,
}

/// Writes the left matrices to `out`, and returns it.
fn arrange_weights<'a>(
    gpu: &Gpu,
    plan: &Unfolding,
    weight: View<'_>,
    out: View<'a>,
) -> Result<View<'a>> {
    let [sources, targets] = plan.channels;
    let axis = |axis: usize| KernelAxis {
        phases: plan.axes[axis].target.count.into(),
        taps: plan.axes[axis].source.count.into(),
        size: plan.geometry.kernel[axis] as u32,
        tap_step: plan.axes[axis].tap_step as u32,
    };
    let (target_step, source_step) = if plan.is_reversed { (1, targets) } else { (sources, 1) };
    let parameters = parameters! {
        height: KernelAxis = axis(0),
        width: KernelAxis = axis(1),
        group_rows: PlaneDivisor = plan.rows(),
        depth: PlaneDivisor = plan.padded_depth(),
        group_step: u32 = (sources * targets) as u32,
        target_step: u32 = target_step as u32,
        source_step: u32 = source_step as u32,
        source_channels: u32 = sources as u32,
        len: u32 = out.len() as u32,
        weight: Floats = weight,
        out: Floats = out,
    };
    // SAFETY: `out` holds the matrices of all groups, and only the weight's own elements are read.
    unsafe { gpu.launch(EntryPoint::arrange_weights, Grid::over(out.len()), &parameters) }?;
    Ok(out)
}
