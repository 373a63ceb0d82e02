//! Matrix products. Their inputs take the pass's precision, and their sums are float32.

use tealight_kernels::{Function, Matrix, Product, Reduce, Reduction, Unary, ViewMut};

use super::activation::sigmoid_origin;
use super::{Activation, Epilogue, begin_op_on, linear_slices, op_device, row_count, with_width};
use crate::MemoryKind::Activations;
use crate::autograd::mixing::Provenance;
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::{DType, Error, Result, Tensor};

impl Array {
    /// `self = left × right`, or `self += left × right`.
    pub(super) fn set_product(
        &mut self,
        left: Matrix<'_>,
        right: Matrix<'_>,
        accumulate: bool,
    ) -> Result<()> {
        self.set_products(1, left, right, accumulate)
    }

    fn set_products(
        &mut self,
        batches: usize,
        left: Matrix<'_>,
        right: Matrix<'_>,
        accumulate: bool,
    ) -> Result<()> {
        let (backend, product) = (self.backend(), Product::new(left, right, self.view_mut()));
        Ok(backend.product(Product { batches, accumulate, ..product })?)
    }

    /// Adds up the rows of this matrix, which is a bias's gradient.
    pub(super) fn sum_rows_into(&self, out: ViewMut<'_>, accumulate: bool) -> Result<()> {
        let shape = [1, self.shape()[0], self.row_len()];
        let (reduction, input) = (Reduction::Sum, self.view());
        Ok(self.backend().reduce(Reduce { reduction, shape, input, out, accumulate })?)
    }
}

/// Checks that the input and the bias fit the weight, and returns its shape `[outputs, inputs]`.
pub(super) fn linear_sizes(
    operation: &'static str,
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<[usize; 2]> {
    let (&[outputs @ (1..), inputs @ (1..)], true) =
        (weight.shape(), bias.is_none_or(|bias| weight.shape().get(..1) == Some(bias.shape())))
    else {
        let (weight, bias) = (weight.shape(), bias.map_or(&[][..], Tensor::shape));
        let problem = format!(
            "takes a weight [outputs, inputs] and a bias [outputs], with no size of 0, but was \
             given {weight:?} and {bias:?}"
        );
        return Err(Error::shape(operation, problem));
    };
    input.floats(operation)?.expect_width(operation, inputs)?;
    Ok([outputs, inputs])
}

pub(super) fn linear_provenance(
    operation: &'static str,
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Provenance {
    let outputs = weight.provenance(operation).reduced(1).reshaped(&weight.shape()[..1]);
    let product = input.provenance(operation).reduced_last().merged(outputs);
    bias.iter().fold(product, |product, bias| product.merged(bias.provenance(operation)))
}

impl Tensor {
    /// The matrix product `[.., m, k] × [k, n]`, or `[.., m, k] × [.., k, n]` with equal leading sizes.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        const NAME: &str = "matmul";

        let (batches, m, k, n) = match (self.shape(), other.shape()) {
            (left @ [.., _, k], &[depth, n]) if *k == depth => (1, row_count(left), depth, n),
            ([leading @ .., m, k], [same @ .., depth, n]) if k == depth && leading == same => {
                (leading.iter().product(), *m, *k, *n)
            }
            (left, right) => {
                let problem = format!(
                    "takes [.., m, k] with [k, n] or with [.., k, n], but was given {left:?} and {right:?}"
                );
                return Err(Error::shape(NAME, problem));
            }
        };
        let (device, dtype) = (op_device(&[self, other]), Scope::current().precision.dtype());
        let (_span, op, operands) = begin_op_on(NAME, device, [(self, dtype), (other, dtype)])?;
        let (left, right) = (operands[0].save()?, operands[1].save()?);
        let mut output = Array::new(device, Activations, dtype, &with_width(self.shape(), n))?;
        let (left_values, right_values) = (left.load_as(dtype)?, right.load_as(dtype)?);
        let matrices =
            (Matrix::new(left_values.view(), m, k), Matrix::new(right_values.view(), k, n));
        output.set_products(batches, matrices.0, matrices.1, false)?;

        let (left, right) = (op.wants(1).then_some(left), op.wants(0).then_some(right));
        let output = op.finish(output, move |incoming, gradients| {
            let incoming = Matrix::new(incoming.view(), m, n);
            if let Some(right) = right.map(|right| right.load_as(dtype)).transpose()? {
                let right = Matrix::new(right.view(), k, n).transpose();
                gradients.write(0, |out, add| out.set_products(batches, incoming, right, add))?;
            }
            if let Some(left) = left.map(|left| left.load_as(dtype)).transpose()? {
                let left = Matrix::new(left.view(), m, k).transpose();
                gradients.write(1, |out, add| out.set_products(batches, left, incoming, add))?;
            }
            Ok(())
        })?;
        Ok(output.traced(|| {
            let left = self.provenance(NAME).reshaped(&[batches, m, k]);
            let right = other.provenance(NAME).reshaped(&[batches, k, n]);
            match batches * m * n {
                // A weighted sum, which may be the last op of a loss.
                1 => left.multiplied(right.reshaped(&[1, 1, k])).summed(2),
                _ => left.reduced(2).merged(right.reduced(1)),
            }
        }))
    }

    /// `activation(self × weightᵀ + bias)`: `[.., inputs]` to `[.., outputs]`, with PyTorch's
    /// weight `[outputs, inputs]`. Bias and activation are one pass over the product, in place.
    pub fn linear(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        activation: Option<Activation>,
    ) -> Result<Self> {
        const NAME: &str = "linear";

        let [outputs, inputs] = linear_sizes(NAME, self, weight, bias)?;
        let function = activation.map(Activation::function);
        let device = op_device(&[weight, self]);
        if !device.is_cpu() && bias.is_some() && activation.is_some() {
            let epilogue = Epilogue { bias, activation, ..Epilogue::default() };
            return epilogue.apply(self.linear(weight, None, None)?);
        }
        if let Some(function) = function.filter(|function| !function.differentiates_from_output()) {
            return self.linear(weight, bias, None)?.map(NAME, function);
        }
        let dtype = Scope::current().precision.dtype();
        let typed = [(self, dtype), (weight, dtype)].into_iter().chain(bias.zip(Some(DType::F32)));
        let (_span, op, operands) = begin_op_on(NAME, device, typed)?;
        let (input, weight) = (operands[0].save()?, operands[1].save()?);
        let rows = row_count(self.shape());

        let mut output =
            Array::new(device, Activations, dtype, &with_width(self.shape(), outputs))?;
        let flat = input.load_as(dtype)?.reshaped(&[rows, inputs]);
        linear_slices::multiply(&flat, &weight, None, &mut output, false)?;
        if bias.is_some() || function.is_some() {
            let bias = operands.get(2).map(Self::load).transpose()?;
            flat.backend().unary(Unary {
                function: function.unwrap_or(Function::IDENTITY),
                input: None,
                bias: bias.as_ref().map(Array::view),
                out: output.view_mut(),
            })?;
        }

        let input = op.wants(1).then_some(input);
        let activated = function.map(|function| (function, output.clone()));
        let output = op.finish(output, move |incoming, gradients| {
            let mut incoming = incoming.reshaped(&[rows, outputs]);
            if let Some((function, output)) = activated {
                incoming = incoming.times_derivative(function, &output)?;
            }
            // The weight's gradient comes first, so that the input's can reuse the input's memory.
            if let Some(saved) = input {
                let input = saved.load_as(dtype)?.reshaped(&[rows, inputs]);
                let transposed = incoming.matrix().transpose();
                gradients.write(1, |out, add| out.set_product(transposed, input.matrix(), add))?;
            }
            linear_slices::add_input_gradient(&incoming, &weight, None, inputs, gradients)?;
            gradients.write(2, |out, add| incoming.sum_rows_into(out.view_mut(), add))
        })?;
        let output = output.with_probabilities(function.and_then(sigmoid_origin));
        Ok(output.traced(|| linear_provenance(NAME, self, &operands[1], bias)))
    }
}
