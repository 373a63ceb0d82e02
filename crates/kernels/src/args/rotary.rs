//! Rotary positions.

use super::{Check, KernelArgs};
use crate::{DType, Result, View, ViewMut};

/// Turns pairs of features in each head of the floats `[rows, heads, head_width]`.
///
/// A pair's angle is the float32 product of the row's position and the pair's frequency. The pairs
/// take up the start of a head, and its other features are copied.
pub struct Rotate<'a> {
    pub heads: usize,
    pub head_width: usize,
    /// `[rows]` of u32.
    pub positions: View<'a>,
    /// `[pairs]` of float32. The same call with their negatives is the backward pass.
    pub frequencies: View<'a>,
    /// Whether pair `i` is the features `2i` and `2i + 1`, and not `i` and `i + pairs`.
    pub is_interleaved: bool,
    /// `None` reads `out` itself.
    pub input: Option<View<'a>>,
    pub out: ViewMut<'a>,
}

impl KernelArgs for Rotate<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let (width, pairs) = (check.count(&[self.heads, self.head_width])?, self.frequencies.len());
        let rows = check.rows("out", &self.out, width)?;
        check.that(pairs <= self.head_width / 2, "a head has fewer pairs than frequencies")?;
        check.typed("positions", self.positions, DType::U32, rows)?;
        check.typed("frequencies", self.frequencies, DType::F32, pairs)?;
        check.floats("out", &self.out, rows * width)?;
        self.input.map_or(Ok(()), |input| check.floats("input", input, rows * width))
    }
}
