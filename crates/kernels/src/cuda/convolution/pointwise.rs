//! A kernel of 1 × 1 multiplies each example `[channels, positions]` where it lies.

use super::operands::{Operands, Scratch, WeightOperands};
use crate::DType::F32;
use crate::args::Unfolding;
use crate::cuda::Gpu;
use crate::cuda::planes::chunks;
use crate::cuda::product::{product, product_sharing_left};
use crate::cuda::reduce::reduce;
use crate::cuda::strided::binary;
use crate::{Binary, Matrix, Operator, Product, Reduce, Reduction, Result, Strided};

/// A bias is added to float32 sums, so one example's must fit in the scratch space.
pub(super) fn suits(plan: &Unfolding, operands: &Operands, scratch: &Scratch) -> bool {
    let fits = scratch.bytes() / F32.bytes() >= plan.rows() * plan.positions();
    plan.is_pointwise(operands.source.dtype())
        && (operands.bias.is_none() || (fits && !operands.accumulate))
}

pub(super) fn convolve(
    gpu: &Gpu,
    plan: &Unfolding,
    operands: Operands,
    mut scratch: Scratch,
) -> Result<()> {
    let Operands { source, weight, bias, mut out, accumulate } = operands;
    let (rows, depth, positions) = (plan.rows(), plan.depth(), plan.positions());
    let left = match plan.is_reversed {
        true => Matrix::new(weight, depth, rows).transpose(),
        false => Matrix::new(weight, rows, depth),
    };
    let Some(bias) = bias else {
        let all = Product::new(left, Matrix::new(source, depth, positions), out);
        let batches = plan.geometry.batch;
        return product_sharing_left(gpu, Product { batches, accumulate, ..all }, true);
    };
    let at_a_time = scratch.bytes() / F32.bytes() / (rows * positions);
    let mut sums = scratch.take(F32, at_a_time * rows * positions);
    chunks(plan.geometry.batch, at_a_time).try_for_each(|examples| {
        let (batches, len) = (examples.len(), examples.len() * rows * positions);
        let images =
            source.slice(examples.start * depth * positions..examples.end * depth * positions);
        let own = Product::new(
            left,
            Matrix::new(images, depth, positions),
            sums.reborrow().slice(0..len),
        );
        product_sharing_left(gpu, Product { batches, ..own }, true)?;
        let with_bias = Binary {
            operator: Operator::Add,
            shape: &[batches, rows, positions],
            left: Strided { data: sums.view(), strides: &[rows * positions, positions, 1] },
            right: Strided { data: bias, strides: &[0, 1, 0] },
            out: out.take_front(len),
        };
        binary(gpu, with_bias)
    })
}

/// Each example gives a whole gradient, which pays only if that is smaller than its images.
pub(super) fn suits_weight_gradient(
    plan: &Unfolding,
    operands: &WeightOperands,
    scratch: &Scratch,
) -> bool {
    let (dtype, bytes) = (operands.input.dtype(), operands.out.view().byte_len());
    let image_bytes = (plan.rows() + plan.depth()) * plan.positions() * dtype.bytes();
    plan.is_pointwise(dtype) && bytes <= image_bytes.min(scratch.bytes())
}

pub(super) fn weight_gradient(
    gpu: &Gpu,
    plan: &Unfolding,
    operands: WeightOperands,
    mut scratch: Scratch,
) -> Result<()> {
    let WeightOperands { input, gradient, mut out, accumulate } = operands;
    let (len, positions) = (out.view().len(), plan.positions());
    let at_a_time = scratch.bytes() / F32.bytes() / len;
    let mut parts = scratch.take(F32, at_a_time * len);
    chunks(plan.geometry.batch, at_a_time).try_for_each(|examples| {
        let [left, right] =
            [(gradient, plan.rows()), (input, plan.depth())].map(|(images, channels)| {
                let own =
                    examples.start * channels * positions..examples.end * channels * positions;
                Matrix::new(images.slice(own), channels, positions)
            });
        let (batches, mut parts) =
            (examples.len(), parts.reborrow().slice(0..examples.len() * len));
        product(
            gpu,
            Product { batches, ..Product::new(left, right.transpose(), parts.reborrow()) },
        )?;
        let sum = Reduce {
            reduction: Reduction::Sum,
            shape: [1, batches, len],
            input: parts.view(),
            out: out.reborrow(),
            accumulate: accumulate || examples.start > 0,
        };
        reduce(gpu, sum)
    })
}
