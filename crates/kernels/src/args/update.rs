//! The gradient norm and the optimizers, for many tensors in one call. All floats are float32.

use super::{Check, KernelArgs};
use crate::DType::{F32, U32};
use crate::{Location, Matrix, Result, View, ViewMut, Work};

/// The partial sums that [`SumSquares`] gives for each tensor.
pub const PARTIAL_SUMS: usize = 128;

/// Each tensor's sum of squares, in parts that the caller adds up.
///
/// A part is not finite if one of its elements is not, so this is also the overflow check.
pub struct SumSquares<'a> {
    pub tensors: &'a [View<'a>],
    /// `[tensors, PARTIAL_SUMS]`; every element is written.
    pub out: ViewMut<'a>,
}

impl KernelArgs for SumSquares<'_> {
    fn check(&self, check: Check) -> Result<()> {
        for &tensor in self.tensors {
            check.typed("tensor", tensor, F32, tensor.len())?;
        }
        check.typed("out", &self.out, F32, self.tensors.len() * PARTIAL_SUMS)
    }
}

/// How a gradient `g` and the optimizer's state give the direction of a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// The direction is `g`.
    Plain,
    /// `first = momentum·first + g` is the direction.
    Momentum { momentum: f32 },
    /// `first += first_rate·(g − first)` and `second += second_rate·(g² − second)`. The direction is
    /// `first / (√second·root_scale + epsilon)`. A rate is one minus a beta, rounded once.
    Adam { first_rate: f32, second_rate: f32, root_scale: f32, epsilon: f32 },
    /// `first += rate·(g² − first)`. The direction is `g / (√first + epsilon)`.
    RmsProp { rate: f32, epsilon: f32 },
}

impl Rule {
    /// How many floats of state the rule keeps for each weight.
    pub fn states(self) -> usize {
        match self {
            Self::Plain => 0,
            Self::Momentum { .. } | Self::RmsProp { .. } => 1,
            Self::Adam { .. } => 2,
        }
    }
}

/// The rows of the weights that a sparse gradient covers.
#[derive(Clone, Copy)]
pub struct GradientRows<'a> {
    /// Strictly increasing. An index that is out of range is skipped.
    pub indices: View<'a>,
    pub width: usize,
    /// Whether the other rows are updated too, with a gradient of zero.
    pub update_others: bool,
}

/// `weights = weights·decay − step_size·direction`, with `g = gradient·gradient_scale`.
pub struct Update<'a> {
    pub rule: Rule,
    pub step_size: f32,
    pub decay: f32,
    pub gradient_scale: f32,
    pub weights: ViewMut<'a>,
    /// Present, and shaped as `weights`, if the rule keeps one state or more.
    pub first: Option<ViewMut<'a>>,
    /// Present, and shaped as `weights`, if the rule keeps two states.
    pub second: Option<ViewMut<'a>>,
    /// Shaped as `weights`, or one row for each of `rows`.
    pub gradient: View<'a>,
    pub rows: Option<GradientRows<'a>>,
}

/// Applies several updates. It allocates nothing, so it cannot run out of memory halfway.
pub struct Updates<'a>(pub Vec<Update<'a>>);

impl KernelArgs for Updates<'_> {
    fn check(&self, check: Check) -> Result<()> {
        for update in &self.0 {
            let gradient_len = match update.rows {
                None => update.weights.view().len(),
                Some(GradientRows { indices, width, .. }) => {
                    check.rows("weights", &update.weights, width)?;
                    check.typed("indices", indices, U32, indices.len())?;
                    check.count(&[indices.len(), width])?
                }
            };
            update.check(check, gradient_len)?;
        }
        Ok(())
    }

    fn cost(&self, _: Location, _: usize) -> Work {
        let bytes = |update: &Update<'_>| {
            let is_row_wise = update.rows.is_some_and(|rows| !rows.update_others);
            let changed = if is_row_wise { update.gradient } else { update.weights.view() };
            update.gradient.byte_len() + 2 * (1 + update.rule.states()) * changed.byte_len()
        };
        Work::moving(self.0.iter().map(bytes).sum())
    }
}

impl Update<'_> {
    fn check(&self, check: Check, gradient_len: usize) -> Result<()> {
        let len = self.weights.view().len();
        check.typed("weights", &self.weights, F32, len)?;
        for (index, state) in [&self.first, &self.second].into_iter().enumerate() {
            let is_kept = index < self.rule.states();
            check.that(state.is_some() == is_kept, "the state does not suit the rule")?;
            check.optional("state", state.as_ref().map(ViewMut::view), F32, len)?;
        }
        check.typed("gradient", self.gradient, F32, gradient_len)
    }
}

/// Updates weights `[rows, width]` whose gradient is `leftᵀ × right`. The gradient is computed a
/// tile at a time and never stored. Like [`Updates`], it allocates nothing.
pub struct FactoredUpdate<'a> {
    /// Its `gradient` is `left`, `[depth, rows]`, and its `rows` must be `None`.
    pub update: Update<'a>,
    /// `[depth, width]`, with a depth from one to [`MAX_DEPTH`](Self::MAX_DEPTH).
    pub right: View<'a>,
    pub width: usize,
    /// Of the [packed length](crate::Backend::packed_len) of `right`, where the backend has one.
    pub scratch: ViewMut<'a>,
}

impl<'a> FactoredUpdate<'a> {
    pub const MAX_DEPTH: usize = 256;

    /// `leftᵀ` and `right`.
    pub(crate) fn factors(&self) -> [Matrix<'a>; 2] {
        let (depth, rows) =
            (self.right.len() / self.width, self.update.weights.view().len() / self.width);
        let left = Matrix::new(self.update.gradient, depth, rows);
        [left.transpose(), Matrix::new(self.right, depth, self.width)]
    }
}

impl KernelArgs for FactoredUpdate<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let rows = check.rows("weights", &self.update.weights, self.width)?;
        let depth = self.right.len() / self.width;
        check.typed("right", self.right, F32, depth * self.width)?;
        check.typed("scratch", &self.scratch, F32, self.scratch.view().len())?;
        check.that((1..=Self::MAX_DEPTH).contains(&depth), "the factors are empty or too deep")?;
        check.that(self.update.rows.is_none(), "factors give every row")?;
        self.update.check(check, check.count(&[depth, rows])?)
    }

    fn cost(&self, _: Location, checked_bytes: usize) -> Work {
        let (weights, [_, right]) = (self.update.weights.view(), self.factors());
        // The check has counted the weights and their state as read, but not yet as written.
        let written = (1 + self.update.rule.states()) * weights.byte_len();
        let flop = 2.0 * weights.len() as f64 * right.rows as f64;
        Work::moving(checked_bytes.saturating_add(written)).with_flop(F32, flop)
    }
}
