use std::f64::consts::PI;
use std::iter::zip;

use tealight_kernels::DType::*;
use tealight_kernels::Function::{self, *};
use tealight_kernels::{Fill, Result, Unary, UnaryBackward};

use crate::support::*;

const FUNCTIONS: [Function; 38] = [
    Function::IDENTITY,
    Affine { scale: -1.5, shift: 0.25 },
    Relu,
    LeakyRelu { slope: 0.125 },
    Sigmoid,
    Tanh,
    Gelu,
    Silu,
    Softplus,
    Exp,
    Log,
    Sqrt,
    Abs,
    Power { exponent: 0.0 },
    Power { exponent: 1.0 },
    Power { exponent: 2.0 },
    Power { exponent: 3.0 },
    Power { exponent: -1.0 },
    Power { exponent: 1.5 },
    Divide { divisor: 3.0 },
    Clamp { min: -0.5, max: 2.0 },
    Sin,
    Cos,
    Tan,
    Square,
    Rsqrt,
    Reciprocal,
    Sign,
    Floor,
    Ceil,
    Round,
    Erf,
    Log1p,
    Expm1,
    Log2,
    LogSigmoid,
    Elu { alpha: 0.5 },
    GeluTanh,
];

/// The normal distribution's cumulative probability, by a series that converges everywhere.
fn normal(x: f64) -> f64 {
    let x = x.clamp(-9.0, 9.0);
    let (mut term, mut sum) = (x, x);
    for odd in (3..400).step_by(2) {
        term *= x * x / f64::from(odd);
        sum += term;
    }
    0.5 + sum * (-x * x / 2.0).exp() / (2.0 * PI).sqrt()
}

fn reference(function: Function, x: f64) -> f64 {
    match function {
        Affine { scale, shift } => x * f64::from(scale) + f64::from(shift),
        Relu if x < 0.0 => 0.0,
        LeakyRelu { slope } if x < 0.0 => x * f64::from(slope),
        Relu | LeakyRelu { .. } => x,
        Sigmoid => sigmoid(x),
        Tanh => x.tanh(),
        Gelu => x * normal(x),
        Silu => x * sigmoid(x),
        Softplus if x > 50.0 => x,
        Softplus => x.exp().ln_1p(),
        Exp => x.exp(),
        Log => x.ln(),
        Sqrt => x.sqrt(),
        Abs => x.abs(),
        Power { exponent } => x.powf(exponent.into()),
        Divide { divisor } => x / f64::from(divisor),
        Clamp { min, max } => x.clamp(min.into(), max.into()),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Square => x * x,
        Rsqrt => 1.0 / x.sqrt(),
        Reciprocal => 1.0 / x,
        Sign => f64::from(x > 0.0) - f64::from(x < 0.0),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Round => x.round_ties_even(),
        Erf => 2.0 * normal(x * 2f64.sqrt()) - 1.0,
        Log1p => x.ln_1p(),
        Expm1 => x.exp_m1(),
        Log2 => x.log2(),
        LogSigmoid => -reference(Softplus, -x),
        Elu { alpha } if x < 0.0 => f64::from(alpha) * x.exp_m1(),
        Elu { .. } => x,
        GeluTanh => 0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
    }
}

/// The size of the terms that cancel inside a function, if any do.
fn terms(function: Function) -> f64 {
    if matches!(function, Affine { .. } | Gelu | GeluTanh | Erf) { 1.0 } else { 0.0 }
}

#[test]
fn fill_sets_every_element() -> Result<()> {
    on_every_device(|device| {
        for dtype in FLOATS {
            for (len, value) in [(0, 1.0), (1, -0.1), (1031, 0.0), (40_001, 0.3)] {
                let mut out = device.blank(dtype, len);
                device.backend.fill(Fill { out: out.view_mut(), value })?;
                out.assert_equal(&vec![value.into(); len], &len);
            }
        }
        Ok(())
    })
}

#[test]
fn functions_match_their_formulas() -> Result<()> {
    on_every_device(|device| {
        for function in FUNCTIONS {
            for (input_type, out_type) in [(F32, F32), (F16, F16), (BF16, F32), (F32, BF16)] {
                let values = [1e-4, 1.0, 10.0].map(|limit| device.numbers(211, limit)).concat();
                let input = device.array(input_type, &values);
                let mut out = device.blank(out_type, values.len());
                let (source, bias) = (Some(input.view()), None);
                device.backend.unary(Unary {
                    function,
                    input: source,
                    bias,
                    out: out.view_mut(),
                })?;
                let expected = Vec::from_iter(input.read().iter().map(|&x| reference(function, x)));
                out.assert_close(&expected, terms(function), &function);
            }
        }
        Ok(())
    })
}

#[test]
fn functions_survive_extremes_and_keep_a_nan() -> Result<()> {
    on_every_device(|device| {
        let sizes = [0.0, 1e-20, 17.0, 60.0, 88.5, 89.0, 200.0, 1e4];
        let values = [&sizes[..], &sizes.map(|size| -size), &[f64::NAN, f64::INFINITY]].concat();
        for function in FUNCTIONS {
            let mut out = device.array(F32, &values);
            let expected = Vec::from_iter(out.read().iter().map(|&x| reference(function, x)));
            device.backend.unary(Unary {
                function,
                input: None,
                bias: None,
                out: out.view_mut(),
            })?;
            out.assert_close(&expected, terms(function), &function);
        }
        Ok(())
    })
}

#[test]
fn a_bias_is_added_to_each_row_before_the_function() -> Result<()> {
    on_every_device(|device| {
        for (rows, width) in [(0, 3), (5, 1), (701, 7), (3, 1500), (37, 1024)] {
            for (dtype, is_in_place) in [(F32, true), (F32, false), (F16, true), (BF16, false)] {
                let (input, bias) = (device.random(dtype, rows * width), device.random(F32, width));
                let (values, biases) = (input.read(), bias.read());
                let mut out = match is_in_place {
                    true => device.array(dtype, &values),
                    false => device.blank(dtype, values.len()),
                };
                device.backend.unary(Unary {
                    function: Tanh,
                    input: (!is_in_place).then(|| input.view()),
                    bias: Some(bias.view()),
                    out: out.view_mut(),
                })?;
                let expected =
                    zip(values, biases.iter().cycle()).map(|(x, bias)| (x + bias).tanh());
                out.assert_close(&Vec::from_iter(expected), 0.0, &(rows, width, is_in_place));
            }
        }
        Ok(())
    })
}

#[test]
fn derivatives_match_finite_differences() -> Result<()> {
    on_every_device(|device| {
        for function in FUNCTIONS {
            let in_domain = |x: f64| match function {
                Log | Log2 | Log1p | Sqrt | Rsqrt | Power { exponent: 1.5 } => x.abs(),
                Tan => x / 3.0,
                _ => x,
            };
            let inputs = device.numbers(1100, 4.0).into_iter().filter(|x| x.abs() > 0.05);
            let inputs = device.array(F32, &Vec::from_iter(inputs.map(in_domain))).read();
            let saved = Vec::from_iter(inputs.iter().map(|&x| {
                if function.differentiates_from_output() { reference(function, x) } else { x }
            }));
            let slopes =
                Vec::from_iter(inputs.iter().map(|&x| slope(&|x| reference(function, x), x)));
            for dtype in FLOATS {
                let (saved, mut gradient) =
                    (device.array(F32, &saved), device.random(dtype, saved.len()));
                let expected =
                    zip(gradient.read(), &slopes).map(|(gradient, slope)| gradient * slope);
                let args =
                    UnaryBackward { function, saved: saved.view(), gradient: gradient.view_mut() };
                device.backend.unary_backward(args)?;
                gradient.assert_close(&Vec::from_iter(expected), 1.0, &function);
            }
        }
        Ok(())
    })
}

#[test]
fn kinks_have_the_slope_that_pytorch_gives_them() -> Result<()> {
    on_every_device(|device| {
        let cases = [
            (Relu, [0.0, 0.0, 3.0], [0.0, 0.0, 2.0]),
            (Abs, [-3.0, 0.0, 3.0], [-2.0, 0.0, 2.0]),
            (LeakyRelu { slope: 0.25 }, [-3.0, 0.0, 3.0], [0.5, 0.5, 2.0]),
            (Power { exponent: 0.0 }, [-3.0, 0.0, 3.0], [0.0; 3]),
        ];
        for (function, saved, expected) in cases {
            for dtype in FLOATS {
                let (saved, mut gradient) =
                    (device.array(dtype, &saved), device.array(dtype, &[2.0; 3]));
                let args =
                    UnaryBackward { function, saved: saved.view(), gradient: gradient.view_mut() };
                device.backend.unary_backward(args)?;
                gradient.assert_equal(&expected, &function);
            }
        }
        Ok(())
    })
}
