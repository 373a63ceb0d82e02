//! Convolutions: direct kernels if they are depthwise, and otherwise cuBLAS's products, of the
//! images as they are for a kernel of 1 × 1 and else of unfolded tiles.

mod depthwise;
mod operands;
mod pointwise;
mod unfolded;

use self::operands::{Operands, Scratch, WeightOperands};
use super::Gpu;
use super::elementwise::fill;
use super::planes::MAX_ITEMS;
use crate::args::{ROW_STEP, Unfolding};
use crate::{
    Conv, ConvGeometry, ConvInputGradient, ConvPass, ConvWeightGradient, Error, Fill, Result,
};

pub(super) fn conv(gpu: &Gpu, args: Conv<'_>) -> Result<()> {
    let Conv { geometry, input, weight, bias, scratch, out, accumulate } = args;
    let operands = Operands { source: input, weight, bias, out, accumulate };
    convolve(gpu, Unfolding::new(geometry, ConvPass::Forward), operands, Scratch::new(scratch))
}

pub(super) fn conv_input_gradient(gpu: &Gpu, args: ConvInputGradient<'_>) -> Result<()> {
    let ConvInputGradient { geometry, gradient, weight, bias, scratch, out, accumulate } = args;
    let operands = Operands { source: gradient, weight, bias, out, accumulate };
    convolve(
        gpu,
        Unfolding::new(geometry, ConvPass::InputGradient),
        operands,
        Scratch::new(scratch),
    )
}

fn convolve(gpu: &Gpu, plan: Unfolding, operands: Operands, scratch: Scratch) -> Result<()> {
    if operands.out.view().is_empty() {
        return Ok(());
    }
    check_size(&plan)?;
    if plan.is_depthwise() {
        depthwise::convolve(gpu, &plan, operands)
    } else if pointwise::suits(&plan, &operands, &scratch) {
        pointwise::convolve(gpu, &plan, operands, scratch)
    } else {
        unfolded::convolve(gpu, &plan, operands, scratch)
    }
}

pub(super) fn conv_weight_gradient(gpu: &Gpu, args: ConvWeightGradient<'_>) -> Result<()> {
    let ConvWeightGradient { geometry, input, gradient, scratch, out, accumulate } = args;
    if input.is_empty() || gradient.is_empty() {
        return if accumulate { Ok(()) } else { fill(gpu, Fill { out, value: 0.0 }) };
    }
    let (plan, scratch) =
        (Unfolding::new(geometry, ConvPass::WeightGradient), Scratch::new(scratch));
    check_size(&plan)?;
    let operands = WeightOperands { input, gradient, out, accumulate };
    if plan.is_depthwise() {
        depthwise::weight_gradient(gpu, &geometry, operands)
    } else if pointwise::suits_weight_gradient(&plan, &operands, &scratch) {
        pointwise::weight_gradient(gpu, &plan, operands, scratch)
    } else {
        unfolded::weight_gradient(gpu, &plan, operands, scratch)
    }
}

/// The kernels index the weights, a plane and a tile in 32 bits.
fn check_size(plan: &Unfolding) -> Result<()> {
    let ConvGeometry { input_size, output_size, .. } = plan.geometry;
    let lens = [
        plan.geometry.weight_shape().iter().product(),
        plan.arranged_len(),
        plan.column_len().saturating_mul(ROW_STEP),
        plan.positions(),
        input_size.iter().product(),
        output_size.iter().product(),
    ];
    if lens.iter().all(|&len| len <= MAX_ITEMS) {
        return Ok(());
    }
    let problem = format!("a card takes weights and channels of up to {MAX_ITEMS} elements");
    Err(Error::Contract { kernel: "conv", problem })
}
