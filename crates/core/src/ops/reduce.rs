//! Reductions and softmax over a dimension. The results are float32, whatever the input's type.

use tealight_kernels::{Function, Operator, Reduction, Strided};

use super::{around, begin_op};
use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::mixing::Origin;
use crate::memory::array::Array;
use crate::{Error, Result, Tensor};

impl Array {
    /// Reduces the middle of three dimensions, and keeps it with size 1.
    fn reduce_middle(&self, reduction: Reduction) -> Result<Self> {
        let shape @ [outer, _, inner] = [self.shape()[0], self.shape()[1], self.shape()[2]];
        Ok(self.reduce(Activations, reduction, shape)?.reshaped(&[outer, 1, inner]))
    }

    fn with(&self, operator: Operator, right: &Self) -> Result<Self> {
        self.combine(Scratch, operator, right)
    }
}

impl Tensor {
    /// The sum over a dimension, which is removed. [`sum_keepdim`](Self::sum_keepdim) keeps it.
    pub fn sum(&self, dimension: usize) -> Result<Self> {
        let shape @ [_, _, inner] = around("sum", self.shape(), dimension)?;
        let (_span, op, [input]) = begin_op("sum", [self])?;
        let output = input.load()?.reduce(Activations, Reduction::Sum, shape)?;
        let output = op.finish(output, move |incoming, gradients| {
            gradients.write(0, |gradient, accumulate| {
                let repeated = Strided { data: incoming.view(), strides: &[inner, 0, 1] };
                gradient.assign_strided(&shape, repeated, accumulate)
            })
        })?;
        let output = self.without_dimension(dimension, output)?;
        Ok(output.traced(|| self.provenance("sum").summed(dimension)))
    }

    /// The mean over a dimension, which is removed.
    pub fn mean(&self, dimension: usize) -> Result<Self> {
        let [_, size, _] = self.around_nonempty("mean", dimension)?;
        let mean = self.sum(dimension)?.scale(1.0 / size as f32)?;
        Ok(mean.traced(|| self.provenance("mean").summed(dimension).scaled(1.0 / size as f64)))
    }

    /// The largest value over a dimension, which is removed. Equal values share the gradient.
    pub fn max(&self, dimension: usize) -> Result<Self> {
        let shape = self.around_nonempty("max", dimension)?;
        let (_span, op, [input]) = begin_op("max", [self])?;
        let output = input.load()?.reshaped(&shape).reduce_middle(Reduction::Max)?;
        let (input, largest) = (input.save()?, output.clone());
        let output = op.finish(output, move |incoming, gradients| {
            let is_largest = input.load()?.reshaped(&shape).with(Operator::Equal, &largest)?;
            let share =
                incoming.with(Operator::Divide, &is_largest.reduce_middle(Reduction::Sum)?)?;
            gradients.add(0, is_largest.with(Operator::Multiply, &share)?)
        })?;
        let output = self.without_dimension(dimension, output)?;
        Ok(output.traced(|| self.provenance("max").reduced(dimension)))
    }

    /// The sum of all elements, as a scalar.
    pub fn sum_all(&self) -> Result<Self> {
        self.reshape([self.element_count()])?.sum(0)
    }

    /// The mean of all elements, as a scalar.
    pub fn mean_all(&self) -> Result<Self> {
        self.reshape([self.element_count()])?.mean(0)
    }

    /// Probabilities over a dimension.
    pub fn softmax(&self, dimension: usize) -> Result<Self> {
        let probabilities = self.log_probabilities("softmax", dimension)?.exp()?;
        Ok(probabilities.with_probabilities(Some(Origin::here("softmax"))))
    }

    /// The logarithm of [`softmax`](Self::softmax), computed so that small probabilities do not
    /// underflow.
    pub fn log_softmax(&self, dimension: usize) -> Result<Self> {
        self.log_probabilities("log_softmax", dimension)
    }

    fn log_probabilities(&self, name: &'static str, dimension: usize) -> Result<Self> {
        let shape = self.around_nonempty(name, dimension)?;
        let (_span, op, [input]) = begin_op(name, [self])?;
        let input = input.load()?.reshaped(&shape);
        let shifted = input.with(Operator::Subtract, &input.reduce_middle(Reduction::Max)?)?;
        let total = shifted.clone().map(Function::Exp)?.reduce_middle(Reduction::Sum)?;
        let output =
            shifted.combine(Activations, Operator::Subtract, &total.map(Function::Log)?)?;
        let saved = output.clone();
        let output = op.finish(output.reshaped(self.shape()), move |incoming, gradients| {
            let incoming = incoming.reshaped(&shape);
            let total = incoming.reduce_middle(Reduction::Sum)?;
            let spread = saved.map(Function::Exp)?.with(Operator::Multiply, &total)?;
            gradients.add(0, incoming.with(Operator::Subtract, &spread)?)
        })?;
        Ok(output.traced(|| self.provenance(name).reduced(dimension).broadcast(self.shape())))
    }

    /// [`around`], for a dimension that is not empty.
    pub(super) fn around_nonempty(
        &self,
        operation: &'static str,
        dimension: usize,
    ) -> Result<[usize; 3]> {
        let shape = self.shape();
        if shape.get(dimension) == Some(&0) {
            let problem = format!("has nothing to work on in dimension {dimension} of {shape:?}");
            return Err(Error::shape(operation, problem));
        }
        around(operation, shape, dimension)
    }

    /// Gives `reduced` this tensor's shape and rows, less one dimension.
    pub(super) fn without_dimension(&self, dimension: usize, reduced: Self) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        shape.remove(dimension);
        let rows = self.rows().filter(|_| dimension > 0).cloned();
        Ok(reduced.reshape(shape)?.with_rows_unchecked(rows))
    }
}
