//! Functions of two broadcast tensors whose gradients need both.

use tealight_kernels::{Function, Operator};

use super::arithmetic::expect_broadcast;
use super::begin_op;
use super::ids::zip_ids;
use super::operand::{Operand, Value};
use crate::DType::F32;
use crate::MemoryKind::{Activations, Scratch};
use crate::memory::array::Array;
use crate::{Result, Tensor};

impl Tensor {
    /// The larger of this and a number or a broadcast tensor, and NaN if either is. Equal values
    /// share the gradient.
    pub fn maximum(&self, other: impl Into<Operand>) -> Result<Self> {
        match self.paired_with(other.into())? {
            floats if floats[0].dtype().is_float() => apply("maximum", Operator::Maximum, floats),
            ids => zip_ids("maximum", &ids, |left, right| Ok(left.max(right))),
        }
    }

    /// The smaller one, as in [`maximum`](Self::maximum).
    pub fn minimum(&self, other: impl Into<Operand>) -> Result<Self> {
        match self.paired_with(other.into())? {
            floats if floats[0].dtype().is_float() => apply("minimum", Operator::Minimum, floats),
            ids => zip_ids("minimum", &ids, |left, right| Ok(left.min(right))),
        }
    }

    /// This to the power of a number or a broadcast tensor.
    pub fn pow(&self, exponent: impl Into<Operand>) -> Result<Self> {
        match exponent.into().0? {
            Value::Tensor(exponent) => apply("pow", Operator::Power, [self.clone(), exponent]),
            Value::Float(exponent) => self.map("pow", Function::Power { exponent }),
            Value::Id(exponent) => self.pow(exponent as f32),
        }
    }
}

fn apply(name: &'static str, operator: Operator, [left, right]: [Tensor; 2]) -> Result<Tensor> {
    let (_, rows) = expect_broadcast(name, &[&left, &right])?;
    let (_span, op, [one, other]) = begin_op(name, [&left, &right])?;
    let output = one.load()?.combine(Activations, operator, &other.load()?)?;
    let saved = [one.save()?, other.save()?];
    let shapes = [one.shape().to_vec(), other.shape().to_vec()];
    let output = op.with_rows(rows).finish(output, move |incoming, gradients| {
        let operands = [saved[0].load()?, saved[1].load()?];
        for side in 0..2 {
            let (own, other) = (&operands[side], &operands[1 - side]);
            let gradient = match operator {
                _ if !gradients.wants(side) => continue,
                Operator::Maximum => unless_less(&incoming, own, other)?,
                Operator::Minimum => unless_less(&incoming, other, own)?,
                _ if side == 0 => of_base(&incoming, own, other)?,
                _ => of_exponent(&incoming, other, own)?,
            };
            gradients.add(side, gradient.sum_to(&shapes[side])?)?;
        }
        Ok(())
    })?;
    Ok(output.traced(|| left.provenance(name).merged(right.provenance(name))))
}

fn with(left: &Array, operator: Operator, right: &Array) -> Result<Array> {
    left.combine(Scratch, operator, right)
}

/// The gradient: none of it where `left < right`, and half where they are equal.
fn unless_less(incoming: &Array, left: &Array, right: &Array) -> Result<Array> {
    let halving = Function::Affine { scale: -0.5, shift: 1.0 };
    let shared =
        with(incoming, Operator::Multiply, &with(left, Operator::Equal, right)?.map(halving)?)?;
    with(&shared, Operator::Unless, &with(left, Operator::Less, right)?)
}

/// `y · xʸ⁻¹`, and zero for `y = 0`.
fn of_base(incoming: &Array, base: &Array, exponent: &Array) -> Result<Array> {
    let lower = exponent.copy(Scratch, F32)?.map(Function::Affine { scale: 1.0, shift: -1.0 })?;
    let slope = with(&with(base, Operator::Power, &lower)?, Operator::Multiply, exponent)?;
    with(&with(incoming, Operator::Multiply, &slope)?, Operator::Where, exponent)
}

/// `xʸ · ln x`, and zero for `x = 0` with `y ≥ 0`.
fn of_exponent(incoming: &Array, base: &Array, exponent: &Array) -> Result<Array> {
    let logarithm = base.copy(Scratch, F32)?.map(Function::Log)?;
    let slope = with(&with(base, Operator::Power, exponent)?, Operator::Multiply, &logarithm)?;
    let is_not_negative = with(&exponent.clone().map(Function::Abs)?, Operator::Equal, exponent)?;
    let slope = with(&slope, Operator::Unless, &with(&is_not_negative, Operator::Unless, base)?)?;
    with(incoming, Operator::Multiply, &slope)
}
