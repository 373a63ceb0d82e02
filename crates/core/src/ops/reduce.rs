//! Folding a dimension. The results are float32, whatever the input's type.

use tealight_kernels::{Function, Operator, Reduction, Strided};

use super::around;
use crate::{
    Error,
    MemoryKind::{Activations, Scratch},
    Result, Span, Tensor,
    autograd::mixing::Origin,
    autograd::tape::Op,
    memory::array::Array,
};

impl Array {
    /// Folds the middle of three dimensions, and keeps it with size 1.
    fn fold_middle(&self, reduction: Reduction) -> Result<Self> {
        let shape @ [outer, _, inner] = [self.shape()[0], self.shape()[1], self.shape()[2]];
        Ok(self.reduce(Activations, reduction, shape)?.reshaped(&[outer, 1, inner]))
    }

    fn with(&self, operator: Operator, right: &Self) -> Result<Self> {
        self.combine(Scratch, operator, right)
    }
}

impl Tensor {
    /// The sum over a dimension, which goes away. [`unsqueeze`](Self::unsqueeze) puts it back.
    pub fn sum(&self, dimension: usize) -> Result<Self> {
        let _span = Span::forward("sum");
        let shape @ [_, _, inner] = around("sum", self.shape(), dimension)?;
        let output = self.floats("sum")?.reduce(Activations, Reduction::Sum, shape)?;
        let output = Op::new("sum", [self])?.finish(output, move |incoming, gradients| {
            gradients.write(0, |gradient, accumulate| {
                let repeated = Strided { data: incoming.view(), strides: &[inner, 0, 1] };
                gradient.assign_strided(&shape, repeated, accumulate)
            })
        })?;
        Ok(self.without(dimension, output)?.traced(|| self.provenance("sum").summed(dimension)))
    }

    /// The mean over a dimension, which goes away.
    pub fn mean(&self, dimension: usize) -> Result<Self> {
        let [_, size, _] = self.around_some("mean", dimension)?;
        let mean = self.sum(dimension)?.scale(1.0 / size as f32)?;
        Ok(mean.traced(|| self.provenance("mean").summed(dimension).scaled(1.0 / size as f64)))
    }

    /// The largest value over a dimension, which goes away. Equal values share the gradient.
    pub fn max(&self, dimension: usize) -> Result<Self> {
        let _span = Span::forward("max");
        let shape = self.around_some("max", dimension)?;
        let output = self.floats("max")?.reshaped(&shape).fold_middle(Reduction::Max)?;
        let (input, largest) = (self.save()?, output.clone());
        let output = Op::new("max", [self])?.finish(output, move |incoming, gradients| {
            let is_largest = input.load()?.reshaped(&shape).with(Operator::Equal, &largest)?;
            let share =
                incoming.with(Operator::Divide, &is_largest.fold_middle(Reduction::Sum)?)?;
            gradients.add(0, is_largest.with(Operator::Multiply, &share)?)
        })?;
        Ok(self.without(dimension, output)?.traced(|| self.provenance("max").reduced(dimension)))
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
        let probabilities = self.normalised("softmax", dimension)?.exp()?;
        Ok(probabilities.made_probabilities_by(Some(Origin::here("softmax"))))
    }

    /// The logarithm of [`softmax`](Self::softmax), without its rounding to zero.
    pub fn log_softmax(&self, dimension: usize) -> Result<Self> {
        self.normalised("log_softmax", dimension)
    }

    fn normalised(&self, name: &'static str, dimension: usize) -> Result<Self> {
        let _span = Span::forward(name);
        let shape = self.around_some(name, dimension)?;
        let input = self.floats(name)?.reshaped(&shape);
        let shifted = input.with(Operator::Subtract, &input.fold_middle(Reduction::Max)?)?;
        let total = shifted.clone().map(Function::Exp)?.fold_middle(Reduction::Sum)?;
        let output =
            shifted.combine(Activations, Operator::Subtract, &total.map(Function::Log)?)?;
        let saved = output.clone();
        let output = Op::new(name, [self])?.finish(
            output.reshaped(self.shape()),
            move |incoming, gradients| {
                let incoming = incoming.reshaped(&shape);
                let total = incoming.fold_middle(Reduction::Sum)?;
                let spread = saved.map(Function::Exp)?.with(Operator::Multiply, &total)?;
                gradients.add(0, incoming.with(Operator::Subtract, &spread)?)
            },
        )?;
        let rule = || self.provenance(name).reduced(dimension).stretched(self.shape());
        Ok(output.keeping(self.rows().cloned()).traced(rule))
    }

    fn around_some(&self, operation: &'static str, dimension: usize) -> Result<[usize; 3]> {
        match around(operation, self.shape(), dimension)? {
            [_, 0, _] => {
                let problem = format!(
                    "has nothing to work on in dimension {dimension} of {:?}",
                    self.shape()
                );
                Err(Error::shape(operation, problem))
            }
            shape => Ok(shape),
        }
    }

    /// Gives `folded` this tensor's shape and rows, less one dimension.
    fn without(&self, dimension: usize, folded: Self) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        shape.remove(dimension);
        Ok(folded.reshape(shape)?.keeping(self.rows().filter(|_| dimension > 0).cloned()))
    }
}
