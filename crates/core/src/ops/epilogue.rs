//! What follows a product. On a card it is one kernel in each direction.

use tealight_kernels::{self as kernels, Derivative, EpilogueBackward, Function};

use super::activation::sigmoid_origin;
use super::dropout::Mask;
use super::{Activation, begin_op_on};
use crate::DType::{self, F32};
use crate::MemoryKind::{self, Activations, Scratch};
use crate::autograd::mixing::Provenance;
use crate::autograd::recomputable::Recomputable;
use crate::autograd::tape::{Gradients, Opened, Saved};
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::{Error, Result, Tensor};

const NAME: &str = "epilogue";

/// `dropout(activation(product + bias)) + residual`. The dropout takes the running layer's stream.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs, reason = "the formula names them")]
pub struct Epilogue<'a> {
    /// As long as the product's last dimension.
    pub bias: Option<&'a Tensor>,
    pub activation: Option<Activation>,
    pub dropout: f32,
    pub residual: Option<&'a Tensor>,
}

impl Epilogue<'_> {
    /// Works in the product's memory if nothing else holds it.
    pub fn apply(self, product: Tensor) -> Result<Tensor> {
        if self.is_one_pass(&product) {
            return self.in_one_pass(product);
        }
        let activated = Self { dropout: 0.0, residual: None, ..self }.in_one_pass(product)?;
        let dropped = activated.dropout(self.dropout)?;
        self.residual.map_or_else(|| Ok(dropped.clone()), |residual| dropped.add(residual))
    }

    fn is_one_pass(&self, product: &Tensor) -> bool {
        // A derivative that comes from the output needs that unchanged. ReLU's needs only its sign.
        let keeps_derivative = self.activation.map(Activation::function).is_none_or(|function| {
            let can_drop = self.dropout == 0.0 || function == Function::Relu;
            !function.differentiates_from_output() || (can_drop && self.residual.is_none())
        });
        // The mask has a key for each index of the first dimension, so it needs a matrix.
        let has_keys = self.dropout == 0.0 || product.shape().len() == 2;
        let is_alike = self.residual.is_none_or(|residual| residual.shape() == product.shape());
        !product.device().is_cpu() && keeps_derivative && has_keys && is_alike
    }

    fn in_one_pass(self, product: Tensor) -> Result<Tensor> {
        let (device, function) = (product.device(), self.activation.map(Activation::function));
        let mask = Mask::draw(self.dropout, device, || product.expect_rows("dropout"))?;
        if self.bias.is_none() && function.is_none() && mask.is_none() && self.residual.is_none() {
            return Ok(product);
        }
        let (shape, dtype) = (product.shape(), product.dtype());
        if shape.last().is_none_or(|&width| width == 0) {
            return Err(Error::shape(NAME, format!("finds no features in {shape:?}")));
        }
        let typed = [(&product, dtype)].into_iter().chain(self.bias.zip(Some(F32)));
        let typed = typed.chain(self.residual.map(|residual| (residual, residual.dtype())));
        let (_span, op, operands) = begin_op_on(NAME, device, typed)?;
        let op = op.with_rows(product.rows().or(self.residual.and_then(Tensor::rows)).cloned());
        let provenance = Scope::is_traced().then(|| self.provenance(&product, mask.is_some()));
        let bias = self.bias.map(|_| operands[1].save()).transpose()?;
        let residual_index = self.residual.map(|_| operands.len() - 1);
        let residual = residual_index.map(|index| operands[index].load()).transpose()?;
        let needs_input = function.is_some_and(|own| !own.differentiates_from_output());
        let input = (needs_input && op.is_recorded()).then(|| operands[0].save()).transpose()?;
        let values = operands[0].load()?;
        drop((product, operands));

        let stages = Stages { bias, function, mask };
        let output = stages.forward(Activations, values, residual.as_ref())?;
        let recomputable = input.as_ref().filter(|_| residual.is_none()).and_then(|input| {
            let stages = stages.clone();
            Recomputable::new(&output, input, move |input| stages.forward(Scratch, input, None))
        });
        let saved = input.or_else(|| function.map(|_| Saved::Values(output.clone())));
        let output = op.finish(output, move |incoming, gradients| {
            residual_index.map_or(Ok(()), |index| gradients.add(index, incoming.clone()))?;
            let saved = saved.as_ref().map(Saved::load).transpose()?;
            let bias = stages.bias.as_ref().filter(|_| needs_input).map(Saved::load).transpose()?;
            let derivative = function.zip(saved.as_ref()).map(|(function, saved)| Derivative {
                function,
                saved: saved.view(),
                bias: bias.as_ref().map(Array::view),
            });
            let biases = if stages.bias.is_some() { &[1][..] } else { &[] };
            let mask = stages.mask.as_ref();
            let gradient = product_gradient(incoming, dtype, derivative, mask, biases, gradients)?;
            gradients.add(0, gradient)
        })?;
        let probabilities = function.and_then(sigmoid_origin);
        let output = output.with_recomputable(recomputable).with_probabilities(probabilities);
        Ok(provenance.into_iter().fold(output, |output, own| output.traced(|| own)))
    }

    fn provenance(&self, product: &Tensor, has_mask: bool) -> Provenance {
        let own = |tensor: &Tensor| tensor.provenance(NAME);
        let biased = self.bias.map(own).into_iter().fold(own(product), Provenance::merged);
        let activated = if self.activation.is_some() { biased.mapped() } else { biased };
        let rows = product.rows().filter(|_| has_mask);
        let dropped = rows.into_iter().fold(activated, Provenance::with_random_numbers);
        self.residual.map(own).into_iter().fold(dropped, Provenance::added)
    }
}

#[derive(Clone)]
struct Stages {
    bias: Option<Saved>,
    function: Option<Function>,
    mask: Option<Mask>,
}

impl Stages {
    fn forward(&self, kind: MemoryKind, input: Array, residual: Option<&Array>) -> Result<Array> {
        let is_mixed = residual.is_some_and(|residual| residual.dtype() != input.dtype());
        let dtype = if is_mixed { F32 } else { input.dtype() };
        let (input, mut out) = in_place_or_new(kind, input, dtype)?;
        let bias = self.bias.as_ref().map(Saved::load).transpose()?;
        out.backend().epilogue(kernels::Epilogue {
            width: width_of(&out),
            input: input.as_ref().map(Array::view),
            biases: bias.as_ref().map(Array::view).as_slice(),
            function: self.function,
            dropout: self.mask.as_ref().map(Mask::arguments),
            residual: residual.map(Array::view),
            out: out.view_mut(),
        })?;
        Ok(out)
    }
}

/// Takes `incoming` back through a dropout and an activation, to a gradient of `dtype`. Its column
/// sums go to the op's inputs at `biases`, which share the columns equally.
pub(super) fn product_gradient(
    incoming: Array,
    dtype: DType,
    derivative: Option<Derivative<'_>>,
    mask: Option<&Mask>,
    biases: &[usize],
    gradients: &mut Gradients<'_>,
) -> Result<Array> {
    let mut opened: Vec<_> = biases.iter().map(|&at| gradients.open(at)).collect::<Result<_>>()?;
    let (backend, width) = (incoming.backend(), width_of(&incoming));
    let (incoming, mut out) = if derivative.is_some() || mask.is_some() || incoming.dtype() != dtype
    {
        in_place_or_new(Scratch, incoming, dtype).map(|(input, out)| (input, Some(out)))?
    } else if opened.iter().any(Option::is_some) {
        (Some(incoming), None)
    } else {
        return Ok(incoming);
    };
    backend.epilogue_backward(EpilogueBackward {
        width,
        incoming: incoming.as_ref().map(Array::view),
        derivative,
        dropout: mask.map(Mask::arguments),
        out: out.as_mut().map(Array::view_mut),
        bias_gradients: opened.iter_mut().map(|own| own.as_mut().map(Opened::sums)).collect(),
    })?;
    opened.into_iter().try_for_each(|own| gradients.close(own))?;
    Ok(out.or(incoming).expect("one of them holds the gradient"))
}

/// A kernel's input, unless that is its output too, and its output.
fn in_place_or_new(kind: MemoryKind, input: Array, dtype: DType) -> Result<(Option<Array>, Array)> {
    if input.is_writable() && input.dtype() == dtype {
        return Ok((None, input));
    }
    let out = input.new_empty(kind, dtype, input.shape())?;
    Ok((Some(input), out))
}

fn width_of(array: &Array) -> usize {
    array.shape().last().copied().unwrap_or(1)
}
