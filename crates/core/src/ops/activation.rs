//! Functions of one tensor, element by element.

use tealight_kernels::{Function, Unary, UnaryBackward};

use super::begin_op;
use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::mixing::Origin;
use crate::autograd::recomputable::Recomputable;
use crate::autograd::tape::Saved;
use crate::memory::array::Array;
use crate::{Error, Result, Tensor};

/// A layer's non-linearity.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// [`Tensor::relu`].
    Relu,
    /// [`Tensor::leaky_relu`], with its slope below zero.
    LeakyRelu(f32),
    /// [`Tensor::sigmoid`].
    Sigmoid,
    /// [`Tensor::tanh`].
    Tanh,
    /// [`Tensor::gelu`].
    Gelu,
    /// [`Tensor::silu`].
    Silu,
    /// [`Tensor::softplus`].
    Softplus,
    /// [`Tensor::gelu_tanh`].
    GeluTanh,
    /// [`Tensor::elu`], with its `alpha`.
    Elu(f32),
}

impl Activation {
    pub(super) fn function(self) -> Function {
        match self {
            Self::Relu => Function::Relu,
            Self::LeakyRelu(slope) => Function::LeakyRelu { slope },
            Self::Sigmoid => Function::Sigmoid,
            Self::Tanh => Function::Tanh,
            Self::Gelu => Function::Gelu,
            Self::Silu => Function::Silu,
            Self::Softplus => Function::Softplus,
            Self::GeluTanh => Function::GeluTanh,
            Self::Elu(alpha) => Function::Elu { alpha },
        }
    }
}

/// Marks a sigmoid's result, so that a loss can refuse it as logits.
pub(super) fn sigmoid_origin(function: Function) -> Option<Origin> {
    matches!(function, Function::Sigmoid).then(|| Origin::here("sigmoid"))
}

impl Array {
    /// `function` of each element, in place if nothing else can see the array.
    pub(crate) fn map(self, function: Function) -> Result<Self> {
        let (mut out, input) = match self.is_writable() {
            true => (self, None),
            false => (self.new_empty(Activations, self.dtype(), self.shape())?, Some(self)),
        };
        let input = input.as_ref().map(Self::view);
        out.backend().unary(Unary { function, input, bias: None, out: out.view_mut() })?;
        Ok(out)
    }

    /// This gradient times the derivative at `saved`, which is the function's input or output.
    pub(super) fn times_derivative(self, function: Function, saved: &Self) -> Result<Self> {
        let mut gradient = self.writable(Scratch)?;
        let arguments =
            UnaryBackward { function, saved: saved.view(), gradient: gradient.view_mut() };
        saved.backend().unary_backward(arguments)?;
        Ok(gradient)
    }
}

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident($($argument:ident),*) = $function:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name(&self $(, $argument: f32)*) -> Result<Self> {
                self.map(stringify!($name), $function)
            }
        )*}
    };
}

functions! {
    /// `x · scale + shift`.
    affine(scale, shift) = Function::Affine { scale, shift };
    /// `x · scale`.
    scale(scale) = Function::Affine { scale, shift: 0.0 };
    /// `−x`.
    neg() = Function::Affine { scale: -1.0, shift: 0.0 };
    /// `max(x, 0)`.
    relu() = Function::Relu;
    /// `x` above zero, and `x · slope` below.
    leaky_relu(slope) = Function::LeakyRelu { slope };
    /// `1 / (1 + e⁻ˣ)`.
    sigmoid() = Function::Sigmoid;
    /// The hyperbolic tangent.
    tanh() = Function::Tanh;
    /// `x · Φ(x)`, the exact form.
    gelu() = Function::Gelu;
    /// `x · sigmoid(x)`.
    silu() = Function::Silu;
    /// `ln(1 + eˣ)`, without overflow.
    softplus() = Function::Softplus;
    /// `eˣ`.
    exp() = Function::Exp;
    /// The natural logarithm.
    log() = Function::Log;
    /// The square root.
    sqrt() = Function::Sqrt;
    /// The absolute value.
    abs() = Function::Abs;
    /// `x` to a power.
    powf(exponent) = Function::Power { exponent };
    /// `x²`.
    square() = Function::Square;
    /// `1 / √x`.
    rsqrt() = Function::Rsqrt;
    /// `1 / x`.
    reciprocal() = Function::Reciprocal;
    /// The sine of radians.
    sin() = Function::Sin;
    /// The cosine of radians.
    cos() = Function::Cos;
    /// The tangent of radians.
    tan() = Function::Tan;
    /// −1, 0 or 1, and 0 for NaN. The gradient is zero.
    sign() = Function::Sign;
    /// Rounds down. The gradient is zero.
    floor() = Function::Floor;
    /// Rounds up. The gradient is zero.
    ceil() = Function::Ceil;
    /// Rounds to the nearest whole number, and ties to the even one. The gradient is zero.
    round() = Function::Round;
    /// The error function.
    erf() = Function::Erf;
    /// `ln(1 + x)`, accurate near zero.
    log1p() = Function::Log1p;
    /// `eˣ − 1`, accurate near zero.
    expm1() = Function::Expm1;
    /// The logarithm to base 2.
    log2() = Function::Log2;
    /// `ln(sigmoid(x))`, without underflow.
    log_sigmoid() = Function::LogSigmoid;
    /// `x` above zero, and `alpha · (eˣ − 1)` below. PyTorch's default `alpha` is 1.
    elu(alpha) = Function::Elu { alpha };
    /// The approximation of [`gelu`](Self::gelu) with `tanh`.
    gelu_tanh() = Function::GeluTanh;
}

impl Tensor {
    /// The function that `activation` names.
    pub fn activate(&self, activation: Activation) -> Result<Self> {
        self.map("activate", activation.function())
    }

    /// Limits each value to `min..=max`. A NaN stays, and only values strictly between the bounds
    /// pass a gradient. For bounds that are tensors, see [`maximum`](Self::maximum).
    pub fn clamp(&self, min: f32, max: f32) -> Result<Self> {
        if min.is_nan() || max.is_nan() {
            return Err(Error::setting("a bound of `clamp`", f32::NAN, "a number"));
        }
        self.map("clamp", Function::Clamp { min, max })
    }

    /// [`clamp`](Self::clamp) from below only.
    pub fn clamp_min(&self, min: f32) -> Result<Self> {
        self.clamp(min, f32::INFINITY)
    }

    /// [`clamp`](Self::clamp) from above only.
    pub fn clamp_max(&self, max: f32) -> Result<Self> {
        self.clamp(f32::NEG_INFINITY, max)
    }

    pub(super) fn map(&self, name: &'static str, function: Function) -> Result<Self> {
        let (_span, op, [input]) = begin_op(name, [self])?;
        let output = input.load()?.map(function)?;
        // A linear function's derivative, with its scale and shift.
        let linear = match function {
            Function::Affine { scale, shift } => {
                Some((Function::Affine { scale, shift: 0.0 }, scale, shift))
            }
            Function::Divide { divisor } => Some((function, divisor.recip(), 0.0)),
            _ => None,
        };
        let output = if let Some((derivative, ..)) = linear {
            op.finish(output, move |incoming, gradients| {
                gradients.add(0, incoming.map(derivative)?)
            })
        } else if function.is_piecewise_constant() {
            op.finish(output, |incoming, gradients| {
                gradients.add(0, incoming.writable(Scratch)?.filled(0.0)?)
            })
        } else {
            let saved = match function.differentiates_from_output() {
                true => Saved::Values(output.clone()),
                false => input.save()?,
            };
            let recomputable = (op.is_recorded() && !function.differentiates_from_output())
                .then(|| Recomputable::new(&output, &saved, move |input| input.map(function)));
            let output = op.finish(output, move |incoming, gradients| {
                gradients.add(0, incoming.times_derivative(function, &saved.load()?)?)
            });
            output.map(|output| output.with_recomputable(recomputable.flatten()))
        };
        let output = output?.with_probabilities(sigmoid_origin(function));
        Ok(output.traced(|| match linear {
            Some((_, scale, shift))
                if shift == 0.0 || self.provenance(name).source.is_of_examples() =>
            {
                let input = self.provenance(name);
                input.note_factor(scale);
                input.scaled(scale.into())
            }
            _ => self.provenance(name).mapped(),
        }))
    }
}
