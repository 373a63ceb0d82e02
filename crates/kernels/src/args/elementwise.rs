use super::{Check, KernelArgs};
use crate::{DType, Location, Result, View, ViewMut, Work};

/// The most dimensions that a strided kernel takes.
pub const MAX_RANK: usize = 8;

/// Sets every float of `out` to `value`.
pub struct Fill<'a> {
    pub out: ViewMut<'a>,
    pub value: f32,
}

impl KernelArgs for Fill<'_> {
    fn check(&self, check: Check) -> Result<()> {
        check.floats("out", &self.out, self.out.view().len())
    }
}

/// Floats read with one stride for each dimension. A stride of zero broadcasts.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub data: View<'a>,
    pub strides: &'a [usize],
}

/// `out = source` or `out += source` over `shape`: a cast, slice, transpose or broadcast.
pub struct StridedCopy<'a> {
    pub shape: &'a [usize],
    pub source: Strided<'a>,
    pub out: ViewMut<'a>,
    /// Must decrease from the first dimension to the last, and give no overlap.
    pub out_strides: &'a [usize],
    pub accumulate: bool,
}

impl KernelArgs for StridedCopy<'_> {
    fn check(&self, check: Check) -> Result<()> {
        check.that(self.shape.len() <= MAX_RANK, "too many dimensions")?;
        check.strided("source", self.source.data, self.shape, self.source.strides)?;
        check.strided("out", &self.out, self.shape, self.out_strides)?;
        check.writable(self.shape, self.out_strides)
    }

    fn cost(&self, _: Location, _: usize) -> Work {
        Work::moving(2 * self.shape.iter().product::<usize>() * self.source.data.dtype().bytes())
    }
}

/// A function of one number, with PyTorch's values and derivatives. A NaN stays a NaN, except
/// in `Sign`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// `x * scale + shift`.
    Affine {
        scale: f32,
        shift: f32,
    },
    Relu,
    LeakyRelu {
        slope: f32,
    },
    Sigmoid,
    Tanh,
    /// The exact form, with `erf`.
    Gelu,
    Silu,
    /// `ln(1 + e^x)`, without overflow.
    Softplus,
    Exp,
    Log,
    Sqrt,
    Abs,
    Power {
        exponent: f32,
    },
    Divide {
        divisor: f32,
    },
    /// `max` wins if the bounds cross. Neither may be NaN. No gradient passes at a finite bound.
    Clamp {
        min: f32,
        max: f32,
    },
    Sin,
    Cos,
    Tan,
    Square,
    Rsqrt,
    Reciprocal,
    Sign,
    Floor,
    Ceil,
    /// Ties go to the even number.
    Round,
    Erf,
    Log1p,
    Expm1,
    Log2,
    LogSigmoid,
    Elu {
        alpha: f32,
    },
    /// The approximation with `tanh`.
    GeluTanh,
}

impl Function {
    pub const IDENTITY: Self = Self::Affine { scale: 1.0, shift: 0.0 };

    /// Whether the derivative is computed from the output, so that the input need not be kept.
    pub fn differentiates_from_output(self) -> bool {
        use Function::*;
        matches!(self, Affine { .. } | Relu | Sigmoid | Tanh | Exp | Sqrt | Rsqrt | Reciprocal)
    }

    /// Whether the gradient is zero everywhere.
    pub fn is_piecewise_constant(self) -> bool {
        matches!(self, Self::Sign | Self::Floor | Self::Ceil | Self::Round)
    }
}

/// `out = function(input + bias)`, on floats.
pub struct Unary<'a> {
    pub function: Function,
    /// `None` reads `out` itself.
    pub input: Option<View<'a>>,
    /// One float32 for each column.
    pub bias: Option<View<'a>>,
    pub out: ViewMut<'a>,
}

impl KernelArgs for Unary<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let len = self.out.view().len();
        check.floats("out", &self.out, len)?;
        check.floats("input", self.input.unwrap_or(self.out.view()), len)?;
        if let Some(bias) = self.bias {
            check.rows("out", &self.out, bias.len())?;
            check.typed("bias", bias, DType::F32, bias.len())?;
        }
        Ok(())
    }
}

/// `gradient *= function'(x)`, on floats.
pub struct UnaryBackward<'a> {
    pub function: Function,
    /// The output where [`Function::differentiates_from_output`], otherwise `x`.
    pub saved: View<'a>,
    pub gradient: ViewMut<'a>,
}

impl KernelArgs for UnaryBackward<'_> {
    fn check(&self, check: Check) -> Result<()> {
        check.floats("saved", self.saved, self.saved.len())?;
        check.floats("gradient", &self.gradient, self.saved.len())
    }
}

/// `out = function(gate) × value`, on floats.
pub struct Gated<'a> {
    pub function: Function,
    pub gate: View<'a>,
    pub value: View<'a>,
    pub out: ViewMut<'a>,
}

impl KernelArgs for Gated<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let views = [("gate", self.gate), ("value", self.value), ("out", self.out.view())];
        views.into_iter().try_for_each(|(name, view)| check.floats(name, view, self.gate.len()))
    }
}

/// The gradients of [`Gated`], from its inputs alone.
pub struct GatedBackward<'a> {
    pub function: Function,
    pub gate: View<'a>,
    pub value: View<'a>,
    /// Holds the output's gradient, and receives the gate's.
    pub gradient: ViewMut<'a>,
    pub value_gradient: ViewMut<'a>,
}

impl KernelArgs for GatedBackward<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let len = self.gate.len();
        check.floats("gate", self.gate, len)?;
        check.floats("value", self.value, len)?;
        check.floats("gradient", &self.gradient, len)?;
        check.floats("value_gradient", &self.value_gradient, len)
    }
}

/// A function of two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// One where they are equal, otherwise zero.
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    /// NaN if either is.
    Maximum,
    /// NaN if either is.
    Minimum,
    Power,
    /// `left` where `right` is not zero, otherwise zero, even if `left` is not finite.
    Where,
    /// `left` where `right` is zero, otherwise zero.
    Unless,
}

/// `out = left operator right` over `shape`, on floats of any mix of types. `out` is contiguous.
pub struct Binary<'a> {
    pub operator: Operator,
    pub shape: &'a [usize],
    pub left: Strided<'a>,
    pub right: Strided<'a>,
    pub out: ViewMut<'a>,
}

impl KernelArgs for Binary<'_> {
    fn check(&self, check: Check) -> Result<()> {
        check.that(self.shape.len() <= MAX_RANK, "too many dimensions")?;
        check.strided("left", self.left.data, self.shape, self.left.strides)?;
        check.strided("right", self.right.data, self.shape, self.right.strides)?;
        check.floats("out", &self.out, check.count(self.shape)?)
    }
}

/// How a dimension is reduced to one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// Zero for no elements.
    Sum,
    /// Minus infinity for no elements, and NaN if any is.
    Max,
}

/// Reduces the middle dimension of floats `[outer, len, inner]` to floats `[outer, inner]`.
pub struct Reduce<'a> {
    pub reduction: Reduction,
    pub shape: [usize; 3],
    pub input: View<'a>,
    pub out: ViewMut<'a>,
    /// Adds the result to `out`.
    pub accumulate: bool,
}

impl KernelArgs for Reduce<'_> {
    fn check(&self, check: Check) -> Result<()> {
        check.floats("input", self.input, check.count(&self.shape)?)?;
        check.floats("out", &self.out, check.count(&[self.shape[0], self.shape[2]])?)
    }
}
