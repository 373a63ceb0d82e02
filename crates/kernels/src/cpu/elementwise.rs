//! Elementwise kernels on contiguous arrays.

use std::f32::consts::{FRAC_2_SQRT_PI, LOG2_E};
use std::iter::zip;
use std::ops::Range;

use super::cast_buffer::{CastBuffer, blocks};
use super::convert::{copy, slice};
use super::isa::vectorized;
use super::math::{add_to, relu};
use super::parallel::{for_rows, run};
use crate::{Fill, Function, Gated, GatedBackward, Unary, UnaryBackward, ViewMut};

/// The tanh form of GELU is `x · sigmoid(x · (GELU_LINEAR + GELU_CUBIC · x²))`.
const GELU_LINEAR: f32 = 1.595_769_2;
const GELU_CUBIC: f32 = 0.044_715 * GELU_LINEAR;

/// Runs `work` on each block of `out`, with the index of the block's first element.
fn for_blocks(mut out: ViewMut<'_>, is_read: bool, work: impl Fn(usize, &mut [f32]) + Sync) {
    let len = out.view().len();
    let split_off = |range: &Range<usize>| out.take_front(range.len());
    for_rows(len, 1, split_off, |range, mut out| {
        let mut cast = CastBuffer::new();
        for block in blocks(range.len()) {
            let mut values = cast.open(out.take_front(block.len()), is_read);
            work(range.start + block.start, &mut values);
        }
    });
}

pub(super) fn fill(Fill { out, value }: Fill<'_>) {
    for_blocks(out, false, |_, out| vectorized!(out.fill(value)));
}

pub(super) fn unary(Unary { function, input, bias, out }: Unary<'_>) {
    for_blocks(out, input.is_none(), |start, values| {
        if let Some(input) = input {
            copy(input.slice(run(start, values.len())), (&mut *values).into());
        }
        if let Some(bias) = bias.map(slice) {
            let column = start % bias.len();
            let (first_row, rest) = values.split_at_mut(values.len().min(bias.len() - column));
            add_to(first_row, &bias[column..]);
            rest.chunks_mut(bias.len()).for_each(|row| add_to(row, bias));
        }
        apply(function, values);
    });
}

pub(super) fn apply(function: Function, values: &mut [f32]) {
    macro_rules! each {
        (|$x:ident| $value:expr) => {
            each!(|_, $x| $value)
        };
        (|$math:pat_param, $x:ident| $value:expr) => {
            vectorized!(|$math| for value in values {
                let $x = *value;
                *value = $value;
            })
        };
    }
    match function {
        Function::Affine { scale: 1.0, shift: 0.0 } | Function::Power { exponent: 1.0 } => {}
        Function::Affine { scale, shift } => each!(|x| x * scale + shift),
        Function::Relu => each!(|x| relu(x)),
        Function::LeakyRelu { slope } => each!(|x| if x > 0.0 { x } else { x * slope }),
        Function::Sigmoid => each!(|math, x| math.sigmoid(x)),
        Function::Tanh => each!(|math, x| math.tanh(x)),
        Function::Gelu => each!(|math, x| x * math.normal(x).0),
        Function::Silu => each!(|math, x| x * math.sigmoid(x)),
        Function::Softplus => each!(|math, x| math.softplus(x)),
        Function::Exp => each!(|math, x| math.exp(x)),
        Function::Log => each!(|math, x| math.log(x)),
        Function::Sqrt => each!(|x| x.sqrt()),
        Function::Abs => each!(|x| x.abs()),
        Function::Square | Function::Power { exponent: 2.0 } => each!(|x| x * x),
        Function::Power { exponent: 3.0 } => each!(|x| x * x * x),
        Function::Reciprocal | Function::Power { exponent: -1.0 } => each!(|x| 1.0 / x),
        Function::Power { exponent } => call_on_each(values, |x| x.powf(exponent)),
        Function::Divide { divisor } => each!(|x| x / divisor),
        Function::Clamp { min, max } => each!(|x| {
            let raised = if x < min { min } else { x };
            if raised > max { max } else { raised }
        }),
        Function::Sin => call_on_each(values, f32::sin),
        Function::Cos => call_on_each(values, f32::cos),
        Function::Tan => call_on_each(values, f32::tan),
        Function::Rsqrt => each!(|x| 1.0 / x.sqrt()),
        Function::Sign => each!(|x| f32::from(x > 0.0) - f32::from(x < 0.0)),
        Function::Floor => each!(|x| x.floor()),
        Function::Ceil => each!(|x| x.ceil()),
        Function::Round => each!(|x| x.round_ties_even()),
        Function::Erf => call_on_each(values, libm::erff),
        Function::Log1p => call_on_each(values, f32::ln_1p),
        Function::Expm1 => call_on_each(values, f32::exp_m1),
        Function::Log2 => call_on_each(values, f32::log2),
        Function::LogSigmoid => each!(|math, x| -math.softplus(-x)),
        Function::Elu { alpha } => {
            call_on_each(values, |x| if x > 0.0 { x } else { alpha * x.exp_m1() });
        }
        Function::GeluTanh => {
            each!(|math, x| x * math.sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)));
        }
    }
}

/// For functions of the maths library, whose calls do not vectorise.
fn call_on_each(values: &mut [f32], function: impl Fn(f32) -> f32) {
    values.iter_mut().for_each(|x| *x = function(*x));
}

pub(super) fn unary_backward(UnaryBackward { function, saved, gradient }: UnaryBackward<'_>) {
    for_blocks(gradient, true, |start, gradient| {
        let saved = saved.slice(run(start, gradient.len()));
        differentiate(function, CastBuffer::new().read(saved), gradient);
    });
}

pub(super) fn differentiate(function: Function, saved: &[f32], gradient: &mut [f32]) {
    macro_rules! times {
        (|$saved:pat_param| $slope:expr) => {
            times!(|_, $saved| $slope)
        };
        (|$math:pat_param, $saved:pat_param| $slope:expr) => {
            vectorized!(|$math| for (gradient, &$saved) in zip(gradient, saved) {
                *gradient *= $slope;
            })
        };
    }
    match function {
        Function::Affine { scale, .. } => times!(|_| scale),
        // An inactive unit's gradient is zero, even if the incoming gradient is infinite.
        Function::Relu => vectorized!(for (gradient, &y) in zip(gradient, saved) {
            *gradient = if y <= 0.0 { 0.0 } else { *gradient };
        }),
        Function::LeakyRelu { slope } => times!(|x| if x > 0.0 { 1.0 } else { slope }),
        Function::Sigmoid => times!(|y| y * (1.0 - y)),
        Function::Tanh => times!(|y| 1.0 - y * y),
        Function::Gelu => times!(|math, x| {
            let (probability, density) = math.normal(x);
            probability + x * density
        }),
        Function::Silu => times!(|math, x| {
            let sigmoid = math.sigmoid(x);
            sigmoid * (1.0 + x * (1.0 - sigmoid))
        }),
        Function::Softplus => times!(|math, x| math.sigmoid(x)),
        Function::Exp => times!(|y| y),
        Function::Log => times!(|x| 1.0 / x),
        Function::Sqrt => times!(|y| 0.5 / y),
        Function::Abs => times!(|x| if x == 0.0 { 0.0 } else { x.signum() }),
        Function::Power { exponent: 0.0 } => gradient.fill(0.0),
        Function::Square | Function::Power { exponent: 2.0 } => times!(|x| 2.0 * x),
        Function::Power { exponent: 3.0 } => times!(|x| 3.0 * x * x),
        Function::Power { exponent } => times!(|x| exponent * x.powf(exponent - 1.0)),
        Function::Divide { divisor } => times!(|_| 1.0 / divisor),
        Function::Clamp { min, max } => vectorized!(for (gradient, &x) in zip(gradient, saved) {
            let is_at_bound = x.is_finite() && (x == min || x == max);
            *gradient = if x >= min && x <= max && !is_at_bound { *gradient } else { 0.0 };
        }),
        Function::Sin => times!(|x| x.cos()),
        Function::Cos => times!(|x| -x.sin()),
        Function::Tan => times!(|x| 1.0 + x.tan().powi(2)),
        Function::Rsqrt => times!(|y| -0.5 * y * y * y),
        Function::Reciprocal => times!(|y| -y * y),
        Function::Sign | Function::Floor | Function::Ceil | Function::Round => gradient.fill(0.0),
        Function::Erf => times!(|math, x| FRAC_2_SQRT_PI * math.exp(-x * x)),
        Function::Log1p => times!(|x| 1.0 / (1.0 + x)),
        Function::Expm1 => times!(|math, x| math.exp(x)),
        Function::Log2 => times!(|x| LOG2_E / x),
        Function::LogSigmoid => times!(|math, x| math.sigmoid(-x)),
        Function::Elu { alpha } => {
            times!(|math, x| if x > 0.0 { 1.0 } else { alpha * math.exp(x) });
        }
        Function::GeluTanh => times!(|math, x| {
            let sigmoid = math.sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x));
            sigmoid * (1.0 + x * (1.0 - sigmoid) * (GELU_LINEAR + 3.0 * GELU_CUBIC * x * x))
        }),
    }
}

pub(super) fn gated(Gated { function, gate, value, out }: Gated<'_>) {
    for_blocks(out, false, |start, out| {
        let block = run(start, out.len());
        copy(gate.slice(block.clone()), (&mut *out).into());
        apply(function, out);
        multiply(out, CastBuffer::new().read(value.slice(block)));
    });
}

pub(super) fn gated_backward(args: GatedBackward<'_>) {
    let GatedBackward { function, gate, value, mut gradient, mut value_gradient } = args;
    let split_off = |range: &Range<usize>| {
        (gradient.take_front(range.len()), value_gradient.take_front(range.len()))
    };
    for_rows(gate.len(), 1, split_off, |range, (mut for_gates, mut for_values)| {
        let [first, second, third, fourth] = &mut [const { CastBuffer::new() }; 4];
        for block in blocks(range.len()).map(|block| run(range.start + block.start, block.len())) {
            let gate = first.read(gate.slice(block.clone()));
            let for_gate = &mut *second.open(for_gates.take_front(block.len()), true);
            let for_value = &mut *third.open(for_values.take_front(block.len()), false);
            let activated = fourth.scratch(block.len());
            copy(gate.into(), (&mut *activated).into());
            apply(function, activated);
            copy((&*for_gate).into(), (&mut *for_value).into());
            multiply(for_value, activated);
            differentiate(
                function,
                if function.differentiates_from_output() { activated } else { gate },
                for_gate,
            );
            multiply(for_gate, fourth.read(value.slice(block)));
        }
    });
}

fn multiply(out: &mut [f32], factors: &[f32]) {
    vectorized!(zip(out, factors).for_each(|(out, factor)| *out *= factor));
}
