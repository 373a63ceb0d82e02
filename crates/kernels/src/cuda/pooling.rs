//! The launches of `device/pooling.cu`.

use super::Gpu;
use super::launch::{BLOCK_THREADS, Floats, Grid, Pointer, parameters};
use super::module::EntryPoint;
use super::planes::{MAX_ITEMS, PlaneDivisor, launches};
use crate::{
    MaxPool, MaxPoolBackward, PlaneAxis, Planes, Resample, ResampleBackward, Result, Sampling,
    View, ViewMut,
};

/// A window gets another thread for every so many taps, up to a warp.
const TAPS_PER_THREAD: usize = 8;
const WARP_THREADS: usize = 32;

#[repr(C)]
struct Axis {
    /// The position in `enum class Sampling`.
    sampling: u32,
    input: PlaneDivisor,
    output: PlaneDivisor,
    stride: PlaneDivisor,
    dilation: PlaneDivisor,
    most_taps: PlaneDivisor,
    padding: u32,
    counts_padding: u32,
    scale: f32,
    half: f32,
}

impl From<PlaneAxis> for Axis {
    fn from(axis: PlaneAxis) -> Self {
        let (sampling, window) = match axis.sampling {
            Sampling::Sliding(window) => (0, Some(window)),
            Sampling::Adaptive => (1, None),
            Sampling::Nearest => (2, None),
            Sampling::Linear { .. } => (3, None),
        };
        Self {
            sampling,
            input: axis.input.into(),
            output: axis.output.into(),
            stride: window.map_or(1, |window| window.stride).into(),
            dilation: axis.dilation().into(),
            most_taps: axis.most_taps().into(),
            padding: window.map_or(0, |window| window.padding as u32),
            counts_padding: window.is_some_and(|window| window.counts_padding).into(),
            scale: axis.scale(),
            half: if axis.sampling == (Sampling::Linear { align_corners: false }) {
                0.5
            } else {
                0.0
            },
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward { signs: Pointer, channels: usize },
    Backward { accumulate: bool },
}

impl Direction {
    fn forward(signs: Option<View<'_>>) -> Self {
        Self::Forward { signs: signs.into(), channels: signs.map_or(1, |signs| signs.len()) }
    }
}

pub(super) fn max_pool(gpu: &Gpu, args: MaxPool<'_>) -> Result<()> {
    let (views, choices) = ([args.input, args.out.view()], args.choices.map(ViewMut::into_view));
    launch(gpu, EntryPoint::max_pool, Direction::forward(args.signs), args.planes, views, choices)
}

pub(super) fn max_pool_backward(gpu: &Gpu, args: MaxPoolBackward<'_>) -> Result<()> {
    let direction = Direction::Backward { accumulate: args.accumulate };
    let views = [args.gradient, args.out.view()];
    launch(gpu, EntryPoint::max_pool_backward, direction, args.planes, views, Some(args.choices))
}

pub(super) fn resample(gpu: &Gpu, args: Resample<'_>) -> Result<()> {
    let views = [args.input, args.out.view()];
    launch(gpu, EntryPoint::resample, Direction::forward(None), args.planes, views, None)
}

pub(super) fn resample_backward(gpu: &Gpu, args: ResampleBackward<'_>) -> Result<()> {
    let direction = Direction::Backward { accumulate: args.accumulate };
    let views = [args.gradient, args.out.view()];
    launch(gpu, EntryPoint::resample_backward, direction, args.planes, views, None)
}

/// The views are the checked ones of the kernel's arguments.
fn launch(
    gpu: &Gpu,
    kernel: EntryPoint,
    direction: Direction,
    planes: Planes,
    [source, out]: [View<'_>; 2],
    choices: Option<View<'_>>,
) -> Result<()> {
    let (source_len, out_len, lanes) = match direction {
        Direction::Forward { .. } => (planes.input_len(), planes.output_len(), lanes_for(&planes)),
        Direction::Backward { .. } => (planes.output_len(), planes.input_len(), 1),
    };
    let (signs, channels) = match direction {
        Direction::Forward { signs, channels } => (signs, channels),
        Direction::Backward { .. } => (Pointer::default(), 1),
    };
    launches(planes.count, out_len * lanes).try_for_each(|range| {
        let (len, part) = (range.len() * out_len, |len| range.start * len..range.end * len);
        let grid = match direction {
            Direction::Forward { .. } => Grid((len * lanes).div_ceil(BLOCK_THREADS), 1),
            Direction::Backward { .. } => Grid::over(len),
        };
        let parameters = parameters! {
            height: Axis = planes.axes[0],
            width: Axis = planes.axes[1],
            len: u32 = len as u32,
            lane_shift: u32 = lanes.ilog2(),
            source: Floats = source.slice(part(source_len)),
            out: Floats = out.slice(part(out_len)),
            choices: Pointer = choices.map(|all| all.slice(part(planes.choice_words()))),
            signs: Pointer,
            channels: u32 = channels.min(Planes::MAX_LEN) as u32,
            first_channel: u32 = (range.start % channels) as u32,
            choice_words: u32 = planes.choice_words() as u32,
            has_byte_choices: bool = planes.has_byte_choices(),
            accumulate: bool = direction == Direction::Backward { accumulate: true },
        };
        // SAFETY: each view holds the planes of `range`, and the kernel reads only inside a plane.
        unsafe { gpu.launch(kernel, grid, &parameters) }
    })
}

/// The threads of a window. They depend on one plane's sizes alone, and so does a sum's order.
fn lanes_for(planes: &Planes) -> usize {
    let useful = (planes.most_taps() / TAPS_PER_THREAD).clamp(1, WARP_THREADS);
    1 << useful.min(MAX_ITEMS / planes.output_len()).ilog2()
}
