//! The launches of the direct kernels, for groups of one input channel.

use super::operands::{Operands, WeightOperands};
use crate::args::Unfolding;
use crate::cuda::Gpu;
use crate::cuda::launch::{Floats, Grid, parameters, quads_in};
use crate::cuda::module::EntryPoint;
use crate::cuda::planes::{PlaneDivisor, launches};
use crate::cuda::reduce::ReduceLayout;
use crate::{ConvGeometry, Result, View};

#[repr(C)]
struct Axis {
    input: PlaneDivisor,
    output: PlaneDivisor,
    kernel: PlaneDivisor,
    stride: PlaneDivisor,
    dilation: u32,
    padding: u32,
}

impl Axis {
    fn new(own: &ConvGeometry, axis: usize) -> Self {
        Self {
            input: own.input_size[axis].into(),
            output: own.output_size[axis].into(),
            kernel: own.kernel[axis].into(),
            stride: own.stride[axis].into(),
            dilation: own.dilation[axis] as u32,
            padding: own.padding[axis] as u32,
        }
    }
}

/// A batch's images from this example on.
fn from_example<'a>(images: View<'a>, own: &ConvGeometry, example: usize) -> View<'a> {
    images.slice(images.len() / own.batch * example..images.len())
}

pub(super) fn convolve(gpu: &Gpu, plan: &Unfolding, operands: Operands) -> Result<()> {
    let (Operands { source, weight, bias, out, accumulate }, own) = (operands, &plan.geometry);
    let (kernel, [examples, channels, height, width]) = match plan.is_reversed {
        true => (EntryPoint::depthwise_input_gradient, own.input_shape()),
        false => (EntryPoint::depthwise, own.output_shape()),
    };
    let items = height * quads_in(width);
    launches(examples * channels, items).try_for_each(|planes| {
        let parameters = parameters! {
            height: Axis = Axis::new(own, 0),
            width: Axis = Axis::new(own, 1),
            channels: PlaneDivisor = channels,
            multiplier: PlaneDivisor = own.output_channels / own.groups,
            quads: PlaneDivisor = quads_in(width),
            first_channel: u32 = (planes.start % channels) as u32,
            len: u32 = (planes.len() * items) as u32,
            source: Floats = from_example(source, own, planes.start / channels),
            out: Floats = from_example(out.view(), own, planes.start / channels),
            weight: Floats = weight,
            bias: Floats = bias.map_or(Floats::ABSENT, Floats::from),
            accumulate: bool,
        };
        // SAFETY: the views were checked for this geometry, and the kernel stays inside each plane.
        unsafe { gpu.launch(kernel, Grid::over(planes.len() * items), &parameters) }
    })
}

pub(super) fn weight_gradient(
    gpu: &Gpu,
    own: &ConvGeometry,
    operands: WeightOperands,
) -> Result<()> {
    let WeightOperands { input, gradient, out, accumulate } = operands;
    let (quads, positions) =
        (quads_in(own.kernel.iter().product()), own.output_size.iter().product());
    launches(own.batch, positions).try_for_each(|examples| {
        let (layout, grid) =
            ReduceLayout::new([own.output_channels * quads, examples.len() * positions, 1]);
        let parameters = parameters! {
            layout: ReduceLayout,
            height: Axis = Axis::new(own, 0),
            width: Axis = Axis::new(own, 1),
            multiplier: PlaneDivisor = own.output_channels / own.groups,
            quads: PlaneDivisor = quads,
            input_channels: u32 = own.input_channels as u32,
            input: Floats = from_example(input, own, examples.start),
            gradient: Floats = from_example(gradient, own, examples.start),
            out: Floats = out.view(),
            accumulate: bool = accumulate || examples.start > 0,
        };
        // SAFETY: the views were checked for this geometry, which the layout covers.
        unsafe { gpu.launch(EntryPoint::depthwise_weight_gradient, grid, &parameters) }
    })
}
