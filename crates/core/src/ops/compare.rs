//! Comparisons and logic. Their results are masks: floats of 0 and 1, without a gradient.

use tealight_kernels::Operator;

use super::arithmetic::expect_broadcast;
use super::begin_op;
use super::ids::zip_ids;
use super::operand::Operand;
use crate::MemoryKind::Activations;
use crate::{Result, Tensor};

/// `operator` of two tensors of one kind, which must give only 0 and 1.
fn mask(name: &'static str, operator: Operator, operands: [Tensor; 2]) -> Result<Tensor> {
    let [left, right] = &operands;
    if !left.dtype().is_float() {
        return zip_ids(name, &operands, |left, right| {
            Ok(f32::from(match operator {
                Operator::Less => left < right,
                Operator::LessOrEqual => left <= right,
                Operator::Equal => left == right,
                _ => left != right,
            }))
        });
    }
    let (_, rows) = expect_broadcast(name, &[left, right])?;
    let (_span, op, [one, other]) = begin_op(name, [&left.detach()?, &right.detach()?])?;
    let output = one.load()?.combine(Activations, operator, &other.load()?)?;
    let output = op.with_rows(rows).finish(output, |_, _| Ok(()))?;
    Ok(output.traced(|| left.provenance(name).merged(right.provenance(name))))
}

impl Tensor {
    /// A mask with 1 where this equals a number or a broadcast tensor, and 0 elsewhere.
    ///
    /// A mask has the type of the floats that were compared, and is float32 for ids. NaN is neither
    /// equal to anything, nor less, nor greater.
    pub fn eq(&self, other: impl Into<Operand>) -> Result<Self> {
        mask("eq", Operator::Equal, self.paired_with(other.into())?)
    }

    /// The [mask](Self::eq) of `self ≠ other`.
    pub fn ne(&self, other: impl Into<Operand>) -> Result<Self> {
        mask("ne", Operator::NotEqual, self.paired_with(other.into())?)
    }

    /// The [mask](Self::eq) of `self < other`.
    pub fn lt(&self, other: impl Into<Operand>) -> Result<Self> {
        mask("lt", Operator::Less, self.paired_with(other.into())?)
    }

    /// The [mask](Self::eq) of `self ≤ other`.
    pub fn le(&self, other: impl Into<Operand>) -> Result<Self> {
        mask("le", Operator::LessOrEqual, self.paired_with(other.into())?)
    }

    /// The [mask](Self::eq) of `self > other`.
    pub fn gt(&self, other: impl Into<Operand>) -> Result<Self> {
        self.reversed_mask("gt", Operator::Less, other.into())
    }

    /// The [mask](Self::eq) of `self ≥ other`.
    pub fn ge(&self, other: impl Into<Operand>) -> Result<Self> {
        self.reversed_mask("ge", Operator::LessOrEqual, other.into())
    }

    /// The [mask](Self::eq) of NaN.
    pub fn isnan(&self) -> Result<Self> {
        mask("isnan", Operator::NotEqual, [self.clone(), self.clone()])
    }

    /// The [mask](Self::eq) of both infinities.
    pub fn isinf(&self) -> Result<Self> {
        self.expect_floats("isinf")?;
        self.detach()?.abs()?.eq(f32::INFINITY)
    }

    /// The [mask](Self::eq) of what is neither NaN nor infinite.
    pub fn isfinite(&self) -> Result<Self> {
        self.expect_floats("isfinite")?;
        self.detach()?.abs()?.lt(f32::INFINITY)
    }

    /// The [mask](Self::eq) of zeros.
    pub fn logical_not(&self) -> Result<Self> {
        self.eq(0)
    }

    /// The [mask](Self::eq) of where neither is zero.
    pub fn logical_and(&self, other: &Self) -> Result<Self> {
        mask("logical_and", Operator::Minimum, [self.ne(0)?, other.ne(0)?])
    }

    /// The [mask](Self::eq) of where at least one is not zero.
    pub fn logical_or(&self, other: &Self) -> Result<Self> {
        mask("logical_or", Operator::Maximum, [self.ne(0)?, other.ne(0)?])
    }

    /// The [mask](Self::eq) of where exactly one is not zero.
    pub fn logical_xor(&self, other: &Self) -> Result<Self> {
        mask("logical_xor", Operator::NotEqual, [self.ne(0)?, other.ne(0)?])
    }

    fn reversed_mask(
        &self,
        name: &'static str,
        operator: Operator,
        other: Operand,
    ) -> Result<Self> {
        let [left, right] = self.paired_with(other)?;
        // So that an error gives the shapes in the caller's order.
        expect_broadcast(name, &[&left, &right])?;
        mask(name, operator, [right, left])
    }
}
