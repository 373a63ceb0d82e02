//! A product that is added where it is computed, as a LoRA adapter's is to its layer's output.

use tealight_kernels::{Operator, Product};

use super::product::{linear_provenance, linear_sizes};
use super::{begin_op_on, linear_slices, op_device, row_count, with_width};
use crate::DType::F32;
use crate::MemoryKind::{Activations, Scratch};
use crate::context::scope::Scope;
use crate::{Error, Result, Tensor};

const NAME: &str = "add_linear";

/// `sum + input × weightᵀ`, with the bits of `linear` and then `add`. In float32 it takes no pass
/// and no memory of its own, if nothing else holds `sum`.
pub fn add_linear(sum: Tensor, input: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let [outputs, inputs] = linear_sizes(NAME, input, weight, None)?;
    if sum.shape() != with_width(input.shape(), outputs) {
        let (own, input, weight) = (sum.shape(), input.shape(), weight.shape());
        let problem = format!("cannot add the product of {input:?} and {weight:?} to {own:?}");
        return Err(Error::shape(NAME, problem));
    }
    let (device, dtype) = (op_device(&[weight, input]), Scope::current().precision.dtype());
    let typed = [(input, dtype), (weight, dtype), (&sum, dtype)];
    let (_span, op, operands) = begin_op_on(NAME, device, typed)?;
    let op = op.with_rows(sum.rows().or(input.rows()).cloned());
    let provenance = Scope::is_traced()
        .then(|| sum.provenance(NAME).added(linear_provenance(NAME, input, &operands[1], None)));
    let (input, weight, earlier) = (operands[0].save()?, operands[1].save()?, operands[2].load()?);
    drop((sum, operands));

    let rows = row_count(earlier.shape());
    let flat = input.load_as(dtype)?.reshaped(&[rows, inputs]);
    // Otherwise adding in the product would round differently.
    let output = if dtype == F32 && inputs <= Product::depth_step(inputs, dtype) {
        let mut output = earlier.writable(Activations)?;
        linear_slices::multiply(&flat, &weight, None, &mut output, true)?;
        output
    } else {
        let mut product = flat.new_empty(Scratch, dtype, earlier.shape())?;
        linear_slices::multiply(&flat, &weight, None, &mut product, false)?;
        earlier.combine(Activations, Operator::Add, &product)?
    };

    let input = op.wants(1).then_some(input);
    let output = op.finish(output, move |incoming, gradients| {
        let incoming = incoming.reshaped(&[rows, outputs]);
        if let Some(saved) = input {
            let input = saved.load_as(dtype)?.reshaped(&[rows, inputs]);
            let transposed = incoming.matrix().transpose();
            gradients.write(1, |out, add| out.set_product(transposed, input.matrix(), add))?;
        }
        linear_slices::add_input_gradient(&incoming, &weight, None, inputs, gradients)?;
        gradients.add(2, incoming)
    })?;
    Ok(provenance.into_iter().fold(output, |output, provenance| output.traced(|| provenance)))
}
