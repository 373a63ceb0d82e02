//! Convolution and its gradients, by Winograd's method where that suits the shape, or directly.

mod blocks;
mod direct;
mod gathered;
mod layout;
mod simd;
mod tasks;
mod window;
mod winograd;

use self::layout::Output;
use self::tasks::{LINE, Needs};
use self::window::Images;
use super::convert::slice_mut;
use super::product::workspace;
use crate::{
    Conv, ConvGeometry, ConvInputGradient, ConvPass, ConvWeightGradient, Result, View, ViewMut,
};

/// A kernel's method, with its division into tasks.
enum Plan<Direct, Winograd> {
    Direct(Direct),
    Winograd(Winograd),
}

/// Evaluates an expression for whichever method a plan has.
macro_rules! either {
    ($plan:expr, $pass:ident => $body:expr) => {
        match $plan {
            Plan::Direct($pass) => $body,
            Plan::Winograd($pass) => $body,
        }
    };
}

fn plan_images(
    geometry: &ConvGeometry,
    is_backward: bool,
) -> Plan<direct::ImagePass, winograd::ImagePass> {
    if winograd::suits(geometry) {
        Plan::Winograd(winograd::ImagePass::new(geometry, is_backward))
    } else {
        Plan::Direct(direct::ImagePass::new(geometry, is_backward))
    }
}

fn plan_weight(geometry: &ConvGeometry) -> Plan<direct::WeightPass, winograd::WeightPass> {
    if winograd::suits(geometry) {
        Plan::Winograd(winograd::WeightPass::new(geometry))
    } else {
        Plan::Direct(direct::WeightPass::new(geometry))
    }
}

/// Makes each image one long row, if every pixel reads only itself. `None` if the pass has nothing
/// to go through.
fn simplified(geometry: &ConvGeometry, pass: ConvPass) -> Option<ConvGeometry> {
    let ConvGeometry { batch, input_size, output_size, kernel, stride, padding, .. } = *geometry;
    let [height, width] = if pass == ConvPass::InputGradient { input_size } else { output_size };
    if [batch, height, width].contains(&0) {
        return None;
    }
    if (kernel, stride, padding, input_size) != ([1; 2], [1; 2], [0; 2], output_size) {
        return Some(*geometry);
    }
    let row = [1, height * width];
    Some(ConvGeometry { input_size: row, output_size: row, ..*geometry })
}

/// The floats that the caller should give, for a geometry that passes its check.
pub(crate) fn scratch_len(geometry: &ConvGeometry, pass: ConvPass) -> usize {
    let Some(geometry) = simplified(geometry, pass) else { return 0 };
    let needs = match pass {
        ConvPass::WeightGradient => either!(plan_weight(&geometry), pass => pass.needs()),
        _ => either!(plan_images(&geometry, pass == ConvPass::InputGradient), pass => pass.needs()),
    };
    // With only a few sizes, one layer can take the buffer that another has freed.
    let len = needs.len();
    len.checked_next_multiple_of(1 << len.ilog2().min(18)).unwrap_or(len)
}

/// Calls `work` with aligned scratch space: the caller's if it has room for one thread.
fn with_scratch(needs: Needs, given: ViewMut<'_>, work: impl FnOnce(&mut [f32])) -> Result<()> {
    let aligned = |scratch: &mut [f32]| {
        let start = (scratch.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % LINE;
        work(&mut scratch[start..]);
    };
    if given.view().len() < (Needs { threads: 1, ..needs }).len() {
        return workspace::with(needs.len(), aligned);
    }
    aligned(slice_mut(given));
    Ok(())
}

fn compute_images(
    (geometry, pass): (ConvGeometry, ConvPass),
    [data, weight]: [View<'_>; 2],
    scratch: ViewMut<'_>,
    out: Output<'_>,
) -> Result<()> {
    let Some(geometry) = simplified(&geometry, pass) else { return Ok(()) };
    let is_backward = pass == ConvPass::InputGradient;
    let shape = if is_backward { geometry.output_shape() } else { geometry.input_shape() };
    let source = Images { data, shape };
    either!(plan_images(&geometry, is_backward), pass => {
        with_scratch(pass.needs(), scratch, |scratch| pass.run(source, weight, &out, scratch))
    })
}

pub(super) fn conv(args: Conv<'_>) -> Result<()> {
    let out = Output::new(args.out, args.bias, args.accumulate);
    compute_images((args.geometry, ConvPass::Forward), [args.input, args.weight], args.scratch, out)
}

pub(super) fn conv_input_gradient(args: ConvInputGradient<'_>) -> Result<()> {
    let (out, pass) = (Output::new(args.out, args.bias, args.accumulate), ConvPass::InputGradient);
    compute_images((args.geometry, pass), [args.gradient, args.weight], args.scratch, out)
}

pub(super) fn conv_weight_gradient(args: ConvWeightGradient<'_>) -> Result<()> {
    let out = slice_mut::<f32>(args.out);
    let Some(geometry) = simplified(&args.geometry, ConvPass::WeightGradient) else {
        if !args.accumulate {
            out.fill(0.0);
        }
        return Ok(());
    };
    let operands = [
        Images { data: args.input, shape: geometry.input_shape() },
        Images { data: args.gradient, shape: geometry.output_shape() },
    ];
    either!(plan_weight(&geometry), pass => with_scratch(pass.needs(), args.scratch, |scratch| {
        let (shared, scratch) = scratch.split_at_mut(pass.needs().shared);
        pass.parts.sum(out, args.accumulate, shared, |parts| pass.run(operands, parts, scratch));
    }))
}
