//! `+`, `-`, `*` and `/`. Each gives a `Result`, as the methods do.

use std::ops;

use tealight_kernels::{Function, Operator};

use super::ids::zip_ids;
use super::operand::{Operand, Value};
use crate::context::dry_run;
use crate::{Device, Error, Result, Tensor};

fn apply(name: &'static str, operator: Operator, left: Operand, right: Operand) -> Result<Tensor> {
    let (left, right) = (left.0?, right.0?);
    if left.is_ids() && right.is_ids() && operator != Operator::Divide {
        return on_ids(name, operator, Value::promoted([left, right], Device::cpu())?);
    }
    let (number, is_first) = (left.number().or(right.number()), left.number().is_some());
    let (tensor, number) = match (left, right, number) {
        (Value::Tensor(left), Value::Tensor(right), _) => {
            return left.combine(name, operator, &right);
        }
        (Value::Tensor(tensor), _, Some(number)) | (_, Value::Tensor(tensor), Some(number)) => {
            (if tensor.dtype().is_float() { tensor } else { tensor.float()? }, number)
        }
        _ => unreachable!("every operator has a tensor on one side"),
    };
    let affine = |scale, shift| Function::Affine { scale, shift };
    match operator {
        Operator::Add => tensor.map(name, affine(1.0, number)),
        Operator::Subtract if is_first => tensor.map(name, affine(-1.0, number)),
        Operator::Subtract => tensor.map(name, affine(1.0, -number)),
        Operator::Multiply => tensor.map(name, affine(number, 0.0)),
        _ if is_first => tensor.map(name, Function::Reciprocal)?.scale(number),
        _ => tensor.map(name, Function::Divide { divisor: number }),
    }
}

fn on_ids(name: &'static str, operator: Operator, operands: [Tensor; 2]) -> Result<Tensor> {
    zip_ids(name, &operands, |left, right| {
        let id = match operator {
            Operator::Add => left.checked_add(right),
            Operator::Subtract => left.checked_sub(right),
            _ => left.checked_mul(right),
        };
        // A dry run reads computed ids as zeros, so its overflows mean nothing.
        id.or_else(|| dry_run::is_running().then_some(0)).ok_or_else(|| {
            let problem = format!(
                "of the ids {left} and {right} is outside 0 to {}. Call `float` first",
                u32::MAX
            );
            Error::shape(name, problem)
        })
    })
}

macro_rules! operators {
    ($($trait:ident::$method:ident = $operator:ident;)*) => {$(
        operators!(@one $trait $method $operator [T: Into<Operand>] Tensor, T);
        operators!(@one $trait $method $operator [T: Into<Operand>] &Tensor, T);
        operators!(@one $trait $method $operator [] Result<Tensor>, Tensor);
        operators!(@one $trait $method $operator [] Result<Tensor>, &Tensor);
        operators!(@one $trait $method $operator [] f32, Tensor);
        operators!(@one $trait $method $operator [] f32, &Tensor);
    )*};
    (@one $trait:ident $method:ident $operator:ident [$($generics:tt)*] $left:ty, $right:ty) => {
        impl<$($generics)*> ops::$trait<$right> for $left {
            type Output = Result<Tensor>;

            fn $method(self, right: $right) -> Result<Tensor> {
                apply(stringify!($method), Operator::$operator, self.into(), right.into())
            }
        }
    };
}

operators! {
    Add::add = Add;
    Sub::sub = Subtract;
    Mul::mul = Multiply;
    Div::div = Divide;
}

impl ops::Neg for &Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        Tensor::neg(self)
    }
}

impl ops::Neg for Tensor {
    type Output = Result<Self>;

    fn neg(self) -> Result<Self> {
        -&self
    }
}
