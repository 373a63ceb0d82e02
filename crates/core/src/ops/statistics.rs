//! Minima, variances, norms and running sums. The results are float32, whatever the input's type.

use tealight_kernels::{CumulativeSum, Function, Operator, Reduction};

use super::{around, begin_op};
use crate::DType::F32;
use crate::MemoryKind::{self, Activations, Scratch};
use crate::memory::array::Array;
use crate::{Result, Tensor};

impl Array {
    fn running_sums(&self, kind: MemoryKind, shape: [usize; 3], reverse: bool) -> Result<Self> {
        let mut out = self.new_empty(kind, F32, self.shape())?;
        let arguments = CumulativeSum { shape, reverse, input: self.view(), out: out.view_mut() };
        self.backend().cumulative_sum(arguments)?;
        Ok(out)
    }
}

impl Tensor {
    /// The smallest value over a dimension, which is removed. Equal values share the gradient.
    pub fn min(&self, dimension: usize) -> Result<Self> {
        self.around_nonempty("min", dimension)?;
        self.composed_reduction("min", dimension, |input| input.neg()?.max(dimension)?.neg())
    }

    /// The variance over a dimension, which is removed. The squares are divided by their count less
    /// `correction`: 1 is PyTorch's default, and 0 is its `unbiased=False`.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// let x = Tensor::new([1.0, 3.0], [1, 2])?;
    /// assert_eq!((x.var(1, 1)?.to_vec()?, x.var(1, 0)?.to_vec()?), (vec![2.0], vec![1.0]));
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn var(&self, dimension: usize, correction: usize) -> Result<Self> {
        self.composed_reduction("var", dimension, |input| input.variance(dimension, correction))
    }

    /// The square root of [`var`](Self::var). Where it is zero, so is its gradient.
    pub fn std(&self, dimension: usize, correction: usize) -> Result<Self> {
        self.composed_reduction("std", dimension, |input| {
            input.variance(dimension, correction)?.root_of_squares()
        })
    }

    /// The Euclidean norm over a dimension, which is removed. Where it is zero, so is its gradient.
    pub fn norm(&self, dimension: usize) -> Result<Self> {
        self.composed_reduction("norm", dimension, |input| {
            let wide = input.to_dtype(F32)?;
            wide.mul(&wide)?.sum(dimension)?.root_of_squares()
        })
    }

    /// `ln Σ eˣ` over a dimension, which is removed, computed without overflow.
    pub fn logsumexp(&self, dimension: usize) -> Result<Self> {
        self.composed_reduction("logsumexp", dimension, |input| {
            let shift = input.finite_maximum(dimension)?;
            let total = input.sub(&shift.unsqueeze(dimension)?)?.exp()?.sum(dimension)?;
            total.log()?.add(&shift)
        })
    }

    /// The running sums along a dimension, in this tensor's shape.
    pub fn cumsum(&self, dimension: usize) -> Result<Self> {
        let shape = around("cumsum", self.shape(), dimension)?;
        let (_span, op, [input]) = begin_op("cumsum", [self])?;
        let output = input.load()?.running_sums(Activations, shape, false)?;
        let output = op.finish(output, move |incoming, gradients| {
            gradients.add(0, incoming.running_sums(Scratch, shape, true)?)
        })?;
        Ok(output.traced(|| self.provenance("cumsum").reduced(dimension).broadcast(self.shape())))
    }

    /// Runs the ops that make up a reduction, so that errors and findings of mixing give its `name`.
    fn composed_reduction(
        &self,
        name: &'static str,
        dimension: usize,
        reduce: impl FnOnce(&Self) -> Result<Self>,
    ) -> Result<Self> {
        around(name, self.shape(), dimension)?;
        self.expect_floats(name)?;
        Ok(reduce(self)?.traced(|| self.provenance(name).reduced(dimension)))
    }

    fn variance(&self, dimension: usize, correction: usize) -> Result<Self> {
        let size = self.shape()[dimension];
        // Equal values then have a variance of exactly zero, however their mean would be rounded.
        let shifted = self.sub(&self.finite_maximum(dimension)?.unsqueeze(dimension)?)?;
        // The deviations add up to zero, and so would the gradient through their mean.
        let mean = shifted.detach()?.sum_keepdim(dimension)?.scale(1.0 / size as f32)?;
        let centred = shifted.sub(&mean)?;
        centred.mul(&centred)?.sum(dimension)?.scale(1.0 / size.saturating_sub(correction) as f32)
    }

    /// The maximum over a dimension, without a gradient. It is safe to subtract from an infinity.
    fn finite_maximum(&self, dimension: usize) -> Result<Self> {
        let shape = around("max", self.shape(), dimension)?;
        let largest = self.load()?.reduce(Activations, Reduction::Max, shape)?;
        let largest = Self::constant(largest).traced(|| self.provenance("max").reduced(dimension));
        self.without_dimension(dimension, largest.clamp(f32::MIN, f32::MAX)?)
    }

    /// The square root of a sum of squares. Its derivative at zero is finite, and not infinite, so
    /// that the squares' own derivative makes the gradient zero.
    fn root_of_squares(&self) -> Result<Self> {
        let (_span, op, [input]) = begin_op("sqrt", [self])?;
        let output = input.load()?.map(Function::Sqrt)?;
        let root = output.clone();
        let output = op.finish(output, move |incoming, gradients| {
            let zero = root.new_empty(Scratch, F32, &[])?.filled(0.0)?;
            let is_zero = root.combine(Scratch, Operator::Equal, &zero)?;
            let divisor = root.combine(Scratch, Operator::Add, &is_zero)?;
            let quotient = incoming.combine(Scratch, Operator::Divide, &divisor)?;
            gradients.add(0, quotient.map(Function::Affine { scale: 0.5, shift: 0.0 })?)
        })?;
        Ok(output.traced(|| self.provenance("sqrt").mapped()))
    }
}
