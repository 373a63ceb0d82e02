//! A head's gradient as the two factors whose product it is. After a pass of few tokens they are far
//! smaller than the product, which the update then forms a tile at a time.

use std::{iter::zip, ops::Range};

use tealight_kernels::{FactoredUpdate, Product};

use super::{Gradient, Parameter};
use crate::{
    DType::F32,
    MemoryKind::{Gradients, Scratch},
    Result,
    memory::array::Array,
};

/// A smaller gradient stays in the cache anyway.
const FEWEST_WEIGHTS: usize = 1 << 20;
/// How many times smaller than the gradient its factors must be.
const SAVING: usize = 4;

/// `logitsᵀ × input`, all in float32.
pub(crate) struct Factors {
    /// The gradient of the logits, `[tokens, classes]`, in blocks of columns.
    pub logits: Vec<Array>,
    /// `[tokens, width]`.
    pub input: Array,
}

impl Factors {
    /// Each block, with the rows of the gradient that it gives.
    pub fn blocks(&self) -> impl Iterator<Item = (Range<usize>, &Array)> {
        self.logits.iter().scan(0, |end, block| {
            *end += block.row_len();
            Some((*end - block.row_len()..*end, block))
        })
    }

    pub fn product(&self, shape: &[usize]) -> Result<Array> {
        let mut whole = self.input.sibling(Gradients, F32, shape)?;
        for (rows, block) in self.blocks() {
            let (left, right) = (block.matrix().transpose(), self.input.matrix());
            block.backend().product(Product::new(left, right, whole.rows_mut(rows)))?;
        }
        Ok(whole)
    }

    /// Each factor times its own transpose, `[2, tokens, tokens]`.
    pub fn gram_matrices(&self) -> Result<Array> {
        let tokens = self.input.shape()[0];
        let mut grams = self.input.sibling(Scratch, F32, &[2, tokens, tokens])?;
        for (index, factor) in [&self.input].into_iter().chain(&self.logits).enumerate() {
            let (matrix, gram) = (factor.matrix(), index.min(1));
            let product = Product::new(matrix, matrix.transpose(), grams.rows_mut(gram..gram + 1));
            factor.backend().product(Product { accumulate: index > 1, ..product })?;
        }
        Ok(grams)
    }

    /// The sum of the gradient's squares, which is the inner product of the two Gram matrices.
    pub fn squares(grams: &[f32]) -> f64 {
        let (input, logits) = grams.split_at(grams.len() / 2);
        let terms = zip(input, logits).map(|(&left, &right)| f64::from(left) * f64::from(right));
        let (sum, bound) =
            terms.fold((0.0, 0.0), |(sum, bound), term| (sum + term, bound + term.abs()));
        // Terms that cancel can leave less than zero, or hide an overflow of the float32 product.
        if bound <= f64::from(f32::MAX) { sum.max(0.0) } else { f64::INFINITY }
    }
}

impl Parameter {
    /// Whether the gradient from this input `[tokens, width]` is to be kept as factors. It is not
    /// if it joins an earlier one, or if a look-up in the same weights will add to it.
    pub(crate) fn wants_factors(&self, input: &Array) -> bool {
        let (tokens, weights) = (input.shape()[0], self.element_count());
        let state = self.state();
        (state.gradient.is_none() && !state.is_streamed() && !state.is_looked_up)
            && (input.dtype() == F32 && tokens <= FactoredUpdate::MAX_DEPTH)
            && weights >= FEWEST_WEIGHTS.max(SAVING * tokens * (self.shape()[0] + self.row_len()))
    }

    pub(crate) fn set_factors(&self, factors: Factors) {
        self.state().gradient = Some(Gradient::Factors(factors));
    }

    /// Replaces factors by their product.
    pub(crate) fn multiply_factors(&self) -> Result<()> {
        let (_owner, mut state) = (self.enter(), self.state());
        if let Some(Gradient::Factors(factors)) = &state.gradient {
            state.gradient = Some(Gradient::Dense(factors.product(self.shape())?));
        }
        Ok(())
    }
}
