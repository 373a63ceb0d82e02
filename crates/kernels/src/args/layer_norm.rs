//! Layer normalisation of floats `[rows, width]`. Weights and statistics are float32.

use super::{Check, KernelArgs};
use crate::DType::F32;
use crate::{DropoutMask, Result, Sums, View, ViewMut};

/// A residual connection, added to the input of a [`LayerNorm`].
pub struct Residual<'a> {
    pub values: View<'a>,
    /// `[width]` of float32. Added to the layer norm's input, before the dropout.
    pub bias: Option<View<'a>>,
    /// Applied to the layer norm's input, not to `values`.
    pub dropout: Option<DropoutMask<'a>>,
    /// Receives the sum. The sum is normalised after rounding to this view's type.
    pub sum: ViewMut<'a>,
}

/// `out = (x − mean) / √(variance + epsilon) × weight + bias` for each row `x`.
///
/// Without a bias it is an RMS norm: the mean is taken as zero, also in the variance.
pub struct LayerNorm<'a> {
    pub input: View<'a>,
    pub residual: Option<Residual<'a>>,
    /// `[width]`.
    pub weight: View<'a>,
    /// `[width]`.
    pub bias: Option<View<'a>>,
    pub epsilon: f32,
    /// `[rows, 2]`: receives the mean, and `1 / √(variance + epsilon)`.
    pub statistics: ViewMut<'a>,
    pub out: ViewMut<'a>,
}

impl KernelArgs for LayerNorm<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let (width, len) = (self.weight.len(), self.input.len());
        let statistics = self.statistics.view();
        Normalized { width, input: self.input, statistics }.check(check, self.out.view())?;
        check.typed("weight", self.weight, F32, width)?;
        check.optional("bias", self.bias, F32, width)?;
        let Some(Residual { values, bias, dropout, sum }) = &self.residual else { return Ok(()) };
        check.optional("the input's bias", *bias, F32, width)?;
        check.floats("residual", *values, len)?;
        check.floats("sum", sum, len)?;
        dropout.map_or(Ok(()), |mask| mask.check(check, len / width))
    }
}

/// The rows that a [`LayerNorm`] normalised: its input or, with a residual, the sum.
#[derive(Clone, Copy)]
pub struct Normalized<'a> {
    pub width: usize,
    pub input: View<'a>,
    /// `[rows, 2]`.
    pub statistics: View<'a>,
}

impl Normalized<'_> {
    fn check(&self, check: Check, alike: View<'_>) -> Result<()> {
        let rows = check.rows("input", self.input, self.width)?;
        check.floats("input", self.input, rows * self.width)?;
        check.floats("the output or its gradient", alike, rows * self.width)?;
        check.typed("statistics", self.statistics, F32, 2 * rows)
    }
}

/// Replaces the gradient of a [`LayerNorm`]'s output by the gradient of its input.
pub struct LayerNormBackward<'a> {
    pub rows: Normalized<'a>,
    /// `[width]`.
    pub weight: View<'a>,
    /// False for an RMS norm.
    pub is_centred: bool,
    pub gradient: ViewMut<'a>,
    /// Added to the result: the gradient that the input has from its other uses.
    pub addend: Option<View<'a>>,
}

impl KernelArgs for LayerNormBackward<'_> {
    fn check(&self, check: Check) -> Result<()> {
        self.rows.check(check, self.gradient.view())?;
        self.addend
            .map_or(Ok(()), |addend| check.floats("addend", addend, self.rows.input.len()))?;
        check.typed("weight", self.weight, F32, self.rows.width)
    }
}

/// The gradient of a [`LayerNorm`]'s weight, and that of its bias.
pub struct LayerNormWeightGradient<'a> {
    pub rows: Normalized<'a>,
    /// The gradient of the layer norm's output.
    pub gradient: View<'a>,
    /// `[width]`.
    pub out: ViewMut<'a>,
    pub accumulate: bool,
    /// `[width]`.
    pub bias: Option<Sums<'a>>,
}

impl KernelArgs for LayerNormWeightGradient<'_> {
    fn check(&self, check: Check) -> Result<()> {
        self.rows.check(check, self.gradient)?;
        let bias = self.bias.as_ref().map(|sums| sums.out.view());
        check.optional("bias", bias, F32, self.rows.width)?;
        check.typed("out", &self.out, F32, self.rows.width)
    }
}
