//! The launches of `device/channel_norm.cu`.

use super::Gpu;
use super::elementwise::Formula;
use super::launch::{Floats, Grid, Pointer, parameters};
use super::module::EntryPoint;
use super::row_threads::RowThreads;
use crate::{
    Function, NormGradient, NormMap, NormShape, Normalize, NormalizeBackward, PlaneGradients,
    PlaneMoments, Result,
};

#[repr(C)]
struct DeviceMap {
    shape: NormShape,
    mean: Pointer,
    variance: Pointer,
    weight: Pointer,
    bias: Pointer,
    epsilon: f32,
    threads: RowThreads,
}

impl DeviceMap {
    fn new(NormMap { shape, mean, variance, epsilon, weight, bias }: NormMap<'_>) -> (Self, Grid) {
        let (threads, grid) = RowThreads::for_rows(shape.examples * shape.channels, shape.plane);
        let [mean, variance, weight, bias] = [mean, variance, weight, bias].map(Pointer::from);
        (Self { shape, mean, variance, weight, bias, epsilon, threads }, grid)
    }
}

pub(super) fn plane_moments(gpu: &Gpu, args: PlaneMoments<'_>) -> Result<()> {
    let planes = args.input.len() / args.plane;
    let (threads, grid) = RowThreads::for_rows(planes, args.plane);
    let parameters = parameters! {
        planes: usize,
        plane: usize = args.plane,
        input: Floats = args.input,
        out: Pointer = args.out,
        threads: RowThreads,
    };
    // SAFETY: by the check the input is whole planes, and `out` has two floats for each.
    unsafe { gpu.launch(EntryPoint::plane_moments, grid, &parameters) }
}

pub(super) fn normalize(gpu: &Gpu, args: Normalize<'_>) -> Result<()> {
    let ((norm, grid), out) = (DeviceMap::new(args.map), args.out.view());
    let parameters = parameters! {
        norm: DeviceMap,
        input: Floats = args.input.unwrap_or(out),
        residual: Floats = args.residual.map_or(Floats::ABSENT, Floats::from),
        out: Floats = out,
        function: Formula = args.function.unwrap_or(Function::IDENTITY),
    };
    // SAFETY: by the check each tensor has the map's shape, and each set and channel its values.
    unsafe { gpu.launch(EntryPoint::normalize, grid, &parameters) }
}

pub(super) fn plane_gradients(gpu: &Gpu, args: PlaneGradients<'_>) -> Result<()> {
    let ((norm, grid), [plain, projected]) = (DeviceMap::new(args.map), args.sums);
    let (function, output, gradient) = match args.gradient {
        NormGradient::Plain(gradient) => (None, None, gradient),
        NormGradient::Activated { function, output, gradient } => {
            (Some(function), output, gradient.into_view())
        }
    };
    let parameters = parameters! {
        norm: DeviceMap,
        input: Floats = args.input,
        output: Floats = output.map_or(Floats::ABSENT, Floats::from),
        gradient: Floats = gradient,
        plain: Pointer = plain,
        projected: Pointer = projected,
        function: Formula = function.unwrap_or(Function::IDENTITY),
        is_activated: bool = function.is_some(),
        takes_output: bool = function.is_some_and(Function::differentiates_from_output),
    };
    // SAFETY: as in `normalize`, with a sum for each plane. Only an activated gradient is written.
    unsafe { gpu.launch(EntryPoint::plane_gradients, grid, &parameters) }
}

pub(super) fn normalize_backward(gpu: &Gpu, args: NormalizeBackward<'_>) -> Result<()> {
    let ((norm, grid), out) = (DeviceMap::new(args.map), args.out.view());
    let parameters = parameters! {
        norm: DeviceMap,
        input: Floats = args.input.unwrap_or(out),
        gradient: Floats = args.gradient.unwrap_or(out),
        out: Floats = out,
        shifts: Pointer = args.means.map(|[shifts, _]| shifts),
        slopes: Pointer = args.means.map(|[_, slopes]| slopes),
    };
    // SAFETY: as in `normalize`.
    unsafe { gpu.launch(EntryPoint::normalize_backward, grid, &parameters) }
}
