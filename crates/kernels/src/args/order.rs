use super::{Check, KernelArgs};
use crate::{DType, Result, View, ViewMut};

/// For each row of floats `[rows, width]`, the columns of its first `count` values in sorted order.
///
/// NaN is larger than any number, the two zeros are equal, and equal values keep their order.
/// A card reads each row `count` times, so a long sort is better done on the CPU.
pub struct TopK<'a> {
    pub width: usize,
    /// From 1 to `width`.
    pub count: usize,
    pub descending: bool,
    pub input: View<'a>,
    /// `[rows, count]` of u32.
    pub out: ViewMut<'a>,
}

impl KernelArgs for TopK<'_> {
    fn check(&self, check: Check) -> Result<()> {
        check
            .that((1..=self.width).contains(&self.count), "the count is not from 1 to the width")?;
        check.that(u32::try_from(self.width).is_ok(), "the columns do not fit in u32")?;
        let rows = self.input.len() / self.width;
        check.floats("input", self.input, rows * self.width)?;
        check.typed("out", &self.out, DType::U32, rows * self.count)
    }
}

/// Running sums along the middle dimension of floats `[outer, len, inner]`, kept in float64.
pub struct CumulativeSum<'a> {
    pub shape: [usize; 3],
    /// Starts from the last element, which makes it the backward pass.
    pub reverse: bool,
    pub input: View<'a>,
    /// Float32.
    pub out: ViewMut<'a>,
}

impl KernelArgs for CumulativeSum<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let len = check.count(&self.shape)?;
        check.floats("input", self.input, len)?;
        check.typed("out", &self.out, DType::F32, len)
    }
}
