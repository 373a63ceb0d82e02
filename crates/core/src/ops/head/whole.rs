//! A head's logits when something reads them all.

use tealight_kernels::{Function, Unary};

use super::NAME;
use crate::DType::{self, F32};
use crate::MemoryKind::{Activations, Scratch};
use crate::memory::array::Array;
use crate::ops::product::linear_provenance;
use crate::ops::{begin_op_on, linear_slices, row_count, with_width};
use crate::{Result, Tensor};

/// `input × weightᵀ + bias` as float32, from a product that takes its operands as `dtype`.
pub(super) fn logits(
    dtype: DType,
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    if dtype == F32 {
        return input.linear(weight, bias, None);
    }
    let (device, rows) = (weight.device(), row_count(input.shape()));
    let [classes, width] = [weight.shape()[0], weight.shape()[1]];
    let typed = [(input, dtype), (weight, dtype)].into_iter().chain(bias.zip(Some(F32)));
    let (_span, op, operands) = begin_op_on(NAME, device, typed)?;
    let (saved_input, saved_weight) = (operands[0].save()?, operands[1].save()?);

    let mut output = Array::new(device, Activations, F32, &with_width(input.shape(), classes))?;
    let flat = saved_input.load_as(dtype)?.reshaped(&[rows, width]);
    linear_slices::multiply(&flat, &saved_weight, None, &mut output, false)?;
    if let Some(bias) = operands.get(2).map(Tensor::load).transpose()? {
        let (function, bias) = (Function::IDENTITY, Some(bias.view()));
        flat.backend().unary(Unary { function, input: None, bias, out: output.view_mut() })?;
    }

    let saved_input = op.wants(1).then_some(saved_input);
    let output = op.finish(output, move |incoming, gradients| {
        let incoming = incoming.reshaped(&[rows, classes]);
        gradients.write(2, |out, add| incoming.sum_rows_into(out.view_mut(), add))?;
        let incoming = incoming.cast(Scratch, dtype)?;
        if let Some(saved) = saved_input {
            let input = saved.load_as(dtype)?.reshaped(&[rows, width]);
            let transposed = incoming.matrix().transpose();
            gradients.write(1, |out, add| out.set_product(transposed, input.matrix(), add))?;
        }
        linear_slices::add_input_gradient(&incoming, &saved_weight, None, width, gradients)
    })?;
    Ok(output.traced(|| linear_provenance(NAME, input, &operands[1], bias)))
}
