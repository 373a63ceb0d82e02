//! A dense layer and its LoRA adapter as one op. The two thin products that have the layer's
//! output or its input's gradient as their result are added inside the layer's own products.

use tealight_kernels::{Function, LowRank, Product, Unary};

use super::product::{linear_provenance, linear_sizes};
use super::{begin_op_on, linear_slices, op_device, row_count, with_width};
use crate::DType::F32;
use crate::MemoryKind::{self, Activations, Scratch};
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::{Parameter, Pass, Result, Tensor};

const NAME: &str = "linear";

/// The op's inputs, by their position on the tape. The first is the layer's input.
const WEIGHT: usize = 1;
const DOWN: usize = 2;
const UP: usize = 3;
const BIAS: usize = 4;

/// `input × weightᵀ + scale · input × downᵀ × upᵀ + bias`, for `down` of `[rank, inputs]` and `up` of
/// `[outputs, rank]`. Returns `None` unless it is on the CPU, and the rank is small.
pub fn adapted_linear(
    input: &Tensor,
    (weight, bias): (&Tensor, Option<&Tensor>),
    [down, up]: [&Parameter; 2],
    scale: f32,
) -> Result<Option<Tensor>> {
    let [outputs, inputs] = linear_sizes(NAME, input, weight, bias)?;
    let (device, rank) = (op_device(&[weight, input]), down.shape()[0]);
    let dtype = Scope::read(|scope| scope.precision.dtype());
    if !device.is_cpu() || rank > LowRank::MAX_RANK {
        return Ok(None);
    }
    let (down, up) = (down.tensor(), up.tensor());
    let typed = [(input, dtype), (weight, dtype), (&down, F32), (&up, F32)];
    let typed = typed.into_iter().chain(bias.zip(Some(F32)));
    let (_span, op, operands) = begin_op_on(NAME, device, typed)?;
    let [saved, weight, down, up] = [0, WEIGHT, DOWN, UP].map(|at| operands[at].save());
    let (saved, weight, down, up) = (saved?, weight?, down?, up?);
    let rows = row_count(input.shape());

    let flat = saved.load_as(dtype)?.reshaped(&[rows, inputs]);
    let narrow = scaled_product(Activations, &flat, &down.load()?, true, scale)?;
    // Generation's few rows have a faster kernel, which adds the term only to float32.
    let summed_in = if rows <= Product::FEW_ROWS && !Pass::is_training() { F32 } else { dtype };
    let shape = with_width(input.shape(), outputs);
    let mut sums = Array::new(device, Activations, summed_in, &shape)?;
    linear_slices::multiply(&flat, &weight, Some([&narrow, &up.load()?]), &mut sums, false)?;
    let mut output = sums.cast(Activations, dtype)?;
    if let Some(bias) = operands.get(BIAS).map(Tensor::load).transpose()? {
        let (function, bias) = (Function::IDENTITY, Some(bias.view()));
        flat.backend().unary(Unary { function, input: None, bias, out: output.view_mut() })?;
    }

    let saved = (op.wants(WEIGHT) || op.wants(DOWN)).then_some(saved);
    let output = op.finish(output, move |incoming, gradients| {
        let incoming = incoming.reshaped(&[rows, outputs]);
        let for_narrow = scaled_product(Scratch, &incoming, &up.load()?, false, scale)?;
        let mut add_gradient = |at: usize, left: &Array, right: &Array| {
            let (left, right) = (left.matrix().transpose(), right.matrix());
            gradients.write(at, |out, add| out.set_product(left, right, add))
        };
        add_gradient(UP, &incoming, &narrow)?;
        // These come first, so that the input's gradient can reuse the input's memory.
        if let Some(saved) = saved {
            let input = saved.load_as(dtype)?.reshaped(&[rows, inputs]);
            add_gradient(DOWN, &for_narrow, &input)?;
            add_gradient(WEIGHT, &incoming, &input)?;
        }
        let adapter = [&for_narrow, &down.load()?];
        linear_slices::add_input_gradient(&incoming, &weight, Some(adapter), inputs, gradients)?;
        gradients.write(BIAS, |out, add| incoming.sum_rows_into(out.view_mut(), add))
    })?;
    // The adapter's parameters belong to no example.
    Ok(Some(output.traced(|| linear_provenance(NAME, input, &operands[WEIGHT], bias))))
}

/// `scale · left × right` in float32, or with the transpose of `right`.
fn scaled_product(
    kind: MemoryKind,
    left: &Array,
    right: &Array,
    is_transposed: bool,
    scale: f32,
) -> Result<Array> {
    let right = if is_transposed { right.matrix().transpose() } else { right.matrix() };
    let mut out = left.new_empty(kind, F32, &[left.shape()[0], right.columns])?;
    out.set_product(left.matrix(), right, false)?;
    let function = Function::Affine { scale, shift: 0.0 };
    left.backend().unary(Unary { function, input: None, bias: None, out: out.view_mut() })?;
    Ok(out)
}
