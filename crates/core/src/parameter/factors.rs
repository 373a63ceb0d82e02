//! A head's gradient, kept as the two factors whose product it is. After a pass of few tokens the
//! factors are far smaller than the product, which the update then computes a tile at a time.

use std::iter::zip;
use std::ops::Range;

use tealight_kernels::{FactoredUpdate, Product};

use super::{Gradient, Parameter, State};
use crate::DType::F32;
use crate::MemoryKind::{Gradients, Scratch};
use crate::Result;
use crate::memory::array::Array;

/// A gradient of fewer weights stays in the CPU's cache anyway.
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
    /// Each block of `logits`, with the rows of the gradient that it produces.
    pub fn blocks(&self) -> impl Iterator<Item = (Range<usize>, &Array)> {
        self.logits.iter().scan(0, |end, block| {
            *end += block.row_len();
            Some((*end - block.row_len()..*end, block))
        })
    }

    pub fn product(&self, shape: &[usize]) -> Result<Array> {
        let mut whole = self.input.new_empty(Gradients, F32, shape)?;
        for (rows, block) in self.blocks() {
            let (left, right) = (block.matrix().transpose(), self.input.matrix());
            block.backend().product(Product::new(left, right, whole.rows_mut(rows)))?;
        }
        Ok(whole)
    }

    /// Each factor times its own transpose, `[2, tokens, tokens]`.
    pub fn gram_matrices(&self) -> Result<Array> {
        let tokens = self.input.shape()[0];
        let mut grams = self.input.new_empty(Scratch, F32, &[2, tokens, tokens])?;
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
    /// Whether to keep the gradient from this input `[tokens, width]` as factors. Never if it adds to
    /// an earlier gradient, or if a lookup in the same weights will add to it.
    pub(crate) fn wants_factors(&self, input: &Array) -> bool {
        let (tokens, weights) = (input.shape()[0], self.element_count());
        let State { gradient, storage, usage, .. } = &*self.state();
        (gradient.get().is_none() && !storage.placement.is_streamed() && !usage.has_lookup)
            && (input.dtype() == F32 && tokens <= FactoredUpdate::MAX_DEPTH)
            && weights >= FEWEST_WEIGHTS.max(SAVING * tokens * (self.shape()[0] + self.row_len()))
    }

    /// Replaces a factored gradient by the product.
    pub(crate) fn multiply_factors(&self) -> Result<()> {
        let (_layer, mut state) = self.enter();
        let device = state.device();
        state.gradient.densify_if(self.shape(), device, |own| matches!(own, Gradient::Factors(_)))
    }
}
