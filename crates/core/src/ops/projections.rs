//! Attention's queries, keys and values as one product.

use tealight_kernels::{Epilogue, Matrix};

use super::epilogue::product_gradient;
use super::product::linear_provenance;
use super::{begin_op_on, row_count, with_width};
use crate::DType::{self, F32};
use crate::MemoryKind::Activations;
use crate::autograd::tape::Saved;
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::{AttentionPath, Parameter, Result, Tensor};

const NAME: &str = "linear";

/// The outputs of dense layers side by side: `[.., inputs]` to `[.., layers × outputs]`. Each layer
/// is a weight `[outputs, inputs]` and a bias `[outputs]`.
///
/// Returns `None` unless the layers are alike, and joining them costs no copy: their weights are on
/// a card and are converted to 16 bits anyway, and flash attention reads their `heads` in place.
pub fn project_heads(
    input: &Tensor,
    layers: &[[&Parameter; 2]],
    heads: usize,
) -> Result<Option<Tensor>> {
    let (first, dtype) = (layers[0][0], Scope::read(|scope| scope.precision.dtype()));
    let &[outputs @ (1..), inputs @ (1..)] = first.shape() else { return Ok(None) };
    let is_alike = |[weight, bias]: &[&Parameter; 2]| {
        (weight.shape(), bias.shape()) == (first.shape(), &[outputs][..])
            && [weight.device(), bias.device()] == [first.device(); 2]
            && weight.is_stored_on_card()
    };
    let fits = input.dtype().is_float() && input.shape().last() == Some(&inputs);
    let can_join = Epilogue::can_join(layers.len(), outputs) && layers.iter().all(is_alike);
    if !(fits && can_join && outputs.is_multiple_of(heads)) {
        return Ok(None);
    }
    let is_flash = first.device().attention_path(dtype, outputs / heads)? == AttentionPath::Flash;
    is_flash.then(|| project(input, layers, dtype)).transpose()
}

fn project(input: &Tensor, layers: &[[&Parameter; 2]], dtype: DType) -> Result<Tensor> {
    let (first, count) = (layers[0][0], layers.len());
    let (outputs, inputs, rows) = (first.shape()[0], first.shape()[1], row_count(input.shape()));
    let [weights, biases] =
        [0, 1].map(|part| Vec::from_iter(layers.iter().map(|layer| layer[part].tensor())));
    let typed = weights.iter().chain(&biases).map(|parameter| (parameter, F32));
    let (_span, op, operands) =
        begin_op_on(NAME, first.device(), [(input, dtype)].into_iter().chain(typed))?;
    let saved_input = operands[0].save()?;
    let saved_weights: Vec<_> = weights.iter().map(Tensor::save).collect::<Result<_>>()?;

    let shape = with_width(input.shape(), count * outputs);
    let mut output = Array::new(first.device(), Activations, dtype, &shape)?;
    let flat = saved_input.load_as(dtype)?.reshaped(&[rows, inputs]);
    output.set_product(
        flat.matrix(),
        stacked(&saved_weights, dtype)?.matrix().transpose(),
        false,
    )?;
    let values: Vec<_> = biases.iter().map(Tensor::load).collect::<Result<_>>()?;
    flat.backend().epilogue(Epilogue {
        width: count * outputs,
        input: None,
        biases: &Vec::from_iter(values.iter().map(Array::view)),
        function: None,
        dropout: None,
        residual: None,
        out: output.view_mut(),
    })?;

    let saved_input = (1..=count).any(|index| op.wants(index)).then_some(saved_input);
    let output = op.finish(output, move |incoming, gradients| {
        let biases = Vec::from_iter(count + 1..=2 * count);
        let incoming = product_gradient(incoming, dtype, None, None, &biases, gradients)?;
        let incoming = incoming.reshaped(&[rows, count * outputs]);
        if let Some(saved) = saved_input {
            let input = saved.load_as(dtype)?.reshaped(&[rows, inputs]);
            for layer in 0..count {
                let data =
                    incoming.view().slice(incoming.len().min(layer * outputs)..incoming.len());
                let own = Matrix { data, columns: outputs, ..incoming.matrix() }.transpose();
                gradients.write(1 + layer, |out, add| out.set_product(own, input.matrix(), add))?;
            }
        }
        gradients.write(0, |out, add| {
            out.set_product(incoming.matrix(), stacked(&saved_weights, dtype)?.matrix(), add)
        })
    })?;
    // No parameter belongs to an example, so the first layer's columns stand for all.
    Ok(output.traced(|| {
        let first = linear_provenance(NAME, input, &weights[0], Some(&biases[0]));
        first.reduced_last().broadcast(&shape)
    }))
}

/// The weights' rows as one matrix of `dtype`.
fn stacked(weights: &[Saved], dtype: DType) -> Result<Array> {
    let join = |parts: &[Array]| {
        Array::joined(parts, &[parts.len() * parts[0].shape()[0], parts[0].row_len()])
    };
    let copies: Vec<_> = weights.iter().map(|own| own.narrowed(dtype)).collect::<Result<_>>()?;
    if let Some(joined) = copies.into_iter().collect::<Option<Vec<_>>>().as_deref().and_then(join) {
        return Ok(joined);
    }
    let values: Vec<_> = weights.iter().map(Saved::load).collect::<Result<_>>()?;
    Ok(join(&Array::cast_together(&values, dtype, 1)?).expect("they have no gaps"))
}
