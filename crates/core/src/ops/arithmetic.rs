//! Arithmetic on two tensors, with NumPy's broadcasting.

use std::iter::{repeat_n, zip};

use tealight_kernels::{Binary, Function, Operator, Reduction, Strided};

use super::begin_op;
use crate::MemoryKind::{self, Activations, Scratch};
use crate::autograd::tape::Saved;
use crate::memory::array::{Array, strides_of};
use crate::{DType, Error, Result, Rows, Tensor};

pub(super) const NEGATE: Function = Function::Affine { scale: -1.0, shift: 0.0 };

/// A dimension's size, where dimensions are aligned at the end of a shape of this `rank`.
fn aligned(shape: &[usize], rank: usize, dimension: usize) -> usize {
    (dimension + shape.len()).checked_sub(rank).map_or(1, |own| shape[own])
}

pub(crate) fn broadcast_shape(left: &[usize], right: &[usize]) -> Option<Vec<usize>> {
    let rank = left.len().max(right.len());
    (0..rank)
        .map(|dimension| match (aligned(left, rank, dimension), aligned(right, rank, dimension)) {
            (1, size) | (size, 1) => Some(size),
            (left, right) => (left == right).then_some(left),
        })
        .collect()
}

/// The shape and the rows of an elementwise function of `operands`.
pub(super) fn expect_broadcast(
    name: &'static str,
    operands: &[&Tensor],
) -> Result<(Vec<usize>, Option<Rows>)> {
    let mut shape = Vec::new();
    for (index, other) in operands.iter().enumerate() {
        operands[..index].iter().try_for_each(|one| expect_pair(name, one, other))?;
        shape = broadcast_shape(&shape, other.shape()).expect("every pair broadcasts");
    }
    let aligned = operands.iter().filter(|own| own.shape().len() == shape.len());
    let rows = aligned.filter_map(|own| own.rows()).find(|rows| rows.row_count() == shape[0]);
    let rows = rows.cloned();
    Ok((shape, rows))
}

fn expect_pair(name: &'static str, one: &Tensor, other: &Tensor) -> Result<()> {
    let (own, theirs) = (one.shape(), other.shape());
    let problem = if broadcast_shape(own, theirs).is_none() {
        format!(
            "cannot broadcast {own:?} with {theirs:?}: counted from the end, sizes must be equal or 1"
        )
    } else if one.rows().is_some() && other.rows().is_some() && own.len() != theirs.len() {
        format!(
            "would pair each example of {own:?} with the wrong ones of {theirs:?}, as dimensions \
             are matched from the end. Give both as many dimensions, with `unsqueeze`"
        )
    } else {
        return Ok(());
    };
    Err(Error::shape(name, problem))
}

pub(super) fn broadcast_strides(shape: &[usize], rank: usize) -> Vec<usize> {
    let own =
        zip(strides_of(shape), shape).map(|(stride, &size)| if size == 1 { 0 } else { stride });
    repeat_n(0, rank - shape.len()).chain(own).collect()
}

impl Array {
    /// The shapes must broadcast. Two float types give float32.
    pub(super) fn combine(
        &self,
        kind: MemoryKind,
        operator: Operator,
        right: &Self,
    ) -> Result<Self> {
        let dtype = if self.dtype() == right.dtype() { self.dtype() } else { DType::F32 };
        self.combine_as(kind, dtype, operator, right)
    }

    pub(super) fn combine_as(
        &self,
        kind: MemoryKind,
        dtype: DType,
        operator: Operator,
        right: &Self,
    ) -> Result<Self> {
        let shape = &broadcast_shape(self.shape(), right.shape()).expect("checked by the op");
        let mut out = self.new_empty(kind, dtype, shape)?;
        let strides = [self, right].map(|own| broadcast_strides(own.shape(), shape.len()));
        let left = Strided { data: self.view(), strides: &strides[0] };
        let right = Strided { data: right.view(), strides: &strides[1] };
        self.backend().binary(Binary { operator, shape, left, right, out: out.view_mut() })?;
        Ok(out)
    }

    /// Undoes broadcasting from `target`, with one sum for each run of repeated dimensions.
    pub(super) fn sum_to(mut self, target: &[usize]) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        let is_repeated = |rank, dimension| aligned(target, rank, dimension) == 1;
        while let Some(first) =
            (0..shape.len()).find(|&at| shape[at] != 1 && is_repeated(shape.len(), at))
        {
            let end = (first..shape.len())
                .find(|&at| !is_repeated(shape.len(), at))
                .unwrap_or(shape.len());
            let parts = [&shape[..first], &shape[first..end], &shape[end..]];
            self = self.reduce(Scratch, Reduction::Sum, parts.map(|part| part.iter().product()))?;
            shape[first..end].fill(1);
        }
        Ok(self.reshaped(target))
    }
}

impl Tensor {
    /// `self + other`. Shapes broadcast as in NumPy; two float types give float32. Two tensors that
    /// both have [rows](Self::rows) must have as many dimensions, so `[n, 1]` with `[n]` is refused.
    pub fn add(&self, other: &Self) -> Result<Self> {
        self.combine("add", Operator::Add, other)
    }

    /// `self − other`, broadcast as in [`add`](Self::add).
    pub fn sub(&self, other: &Self) -> Result<Self> {
        self.combine("sub", Operator::Subtract, other)
    }

    /// `self · other` element by element, broadcast as in [`add`](Self::add).
    pub fn mul(&self, other: &Self) -> Result<Self> {
        self.combine("mul", Operator::Multiply, other)
    }

    /// `self / other` element by element, broadcast as in [`add`](Self::add).
    pub fn div(&self, other: &Self) -> Result<Self> {
        self.combine("div", Operator::Divide, other)
    }

    pub(super) fn combine(
        &self,
        name: &'static str,
        operator: Operator,
        other: &Self,
    ) -> Result<Self> {
        let (_, rows) = expect_broadcast(name, &[self, other])?;
        let (_span, op, [left, right]) = begin_op(name, [self, other])?;
        let output = left.load()?.combine(Activations, operator, &right.load()?)?;

        let save = |tensor: &Self, is_needed: bool| is_needed.then(|| tensor.save()).transpose();
        let (left_factor, right_factor) = match operator {
            Operator::Multiply => (save(&left, op.wants(1))?, save(&right, op.wants(0))?),
            Operator::Divide => {
                (op.wants(1).then(|| Saved::Values(output.clone())), save(&right, true)?)
            }
            _ => (None, None),
        };
        let shapes = [left.shape().to_vec(), right.shape().to_vec()];
        let output = op.finish(output, move |incoming, gradients| {
            let apply = |gradient: &Array, operator, factor: &Option<Saved>| match factor {
                Some(factor) => gradient.combine(Scratch, operator, &factor.load()?),
                None => Ok(gradient.clone()),
            };
            let for_left = apply(&incoming, operator, &right_factor)?;
            if gradients.wants(1) {
                // For a quotient `q = a / b`, the gradient of `b` is `−q` times that of `a`.
                let start = if operator == Operator::Divide { &for_left } else { &incoming };
                let for_right =
                    apply(start, Operator::Multiply, &left_factor)?.sum_to(&shapes[1])?;
                let is_negated = matches!(operator, Operator::Subtract | Operator::Divide);
                gradients.add(1, if is_negated { for_right.map(NEGATE)? } else { for_right })?;
            }
            if gradients.wants(0) {
                gradients.add(0, for_left.sum_to(&shapes[0])?)?;
            }
            Ok(())
        })?;
        Ok(output.with_rows_unchecked(rows).traced(|| {
            let (left, right) = (self.provenance(name), other.provenance(name));
            match operator {
                Operator::Add | Operator::Subtract => left.added(right),
                Operator::Multiply => left.multiplied(right),
                Operator::Divide => left.divided(right),
                _ => left.merged(right),
            }
        }))
    }
}
