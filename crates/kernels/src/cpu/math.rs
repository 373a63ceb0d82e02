//! Functions of one float, free of calls and tables so that a loop over them vectorises.
//!
//! They are accurate to a few units in the last place, give zero in place of most denormal
//! results, and keep a NaN. They use no fused multiply-add, so every instruction set agrees.

use std::{
    f32::consts::{FRAC_1_SQRT_2, LOG2_E},
    iter::zip,
};

use super::isa::vectorized;

/// `ln 2` in two parts. The first is short enough for its product with an exponent to be exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;

/// Coefficients from the constant term up.
#[inline(always)]
fn polynomial<const TERMS: usize>(x: f32, coefficients: [f32; TERMS]) -> f32 {
    let mut sum = coefficients[TERMS - 1];
    for term in (0..TERMS - 1).rev() {
        sum = sum * x + coefficients[term];
    }
    sum
}

/// Writes `e^x` as `2^n × (1 + fraction)`, and gives `n` in the place of a float's exponent.
#[inline(always)]
fn exp_parts(x: f32) -> (u32, f32) {
    // Adding this leaves the nearest integer in the low bits of the mantissa.
    const ROUNDER: f32 = (3 << (MANTISSA_BITS - 1)) as f32;
    let shifted = x * LOG2_E + ROUNDER;
    let power = shifted - ROUNDER;
    let rest = x - power * LN_2_HIGH - power * LN_2_LOW;
    // Taylor's series, in even and odd halves that do not wait for each other.
    let square = rest * rest;
    let even = polynomial(square, [1.0 / 2.0, 1.0 / 24.0, 1.0 / 720.0]);
    let odd = polynomial(square, [1.0 / 6.0, 1.0 / 120.0, 1.0 / 5040.0]);
    (shifted.to_bits() << MANTISSA_BITS, rest + square * (even + rest * odd))
}

#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    const UNDERFLOW: f32 = -87.33;
    const OVERFLOW: f32 = 88.722_83;
    let (exponent, fraction) = exp_parts(x);
    let value = f32::from_bits((1.0 + fraction).to_bits().wrapping_add(exponent));
    let value = if x < UNDERFLOW { 0.0 } else { value };
    if x <= OVERFLOW { value } else { x + f32::INFINITY }
}

#[inline(always)]
pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    const SATURATED: f32 = 10.0;
    let size = if x.abs() > SATURATED { SATURATED } else { x.abs() };
    let (exponent, fraction) = exp_parts(2.0 * size);
    let scale = f32::from_bits(1f32.to_bits().wrapping_add(exponent));
    // `e^2x − 1`, without the cancellation near zero.
    let excess = scale * fraction + (scale - 1.0);
    (excess / (excess + 2.0)).copysign(x)
}

/// `ln(1 + x)` for `x` from −½ to 1, by the series of `2 atanh(x / (2 + x))`.
#[inline(always)]
fn log_near_one(x: f32) -> f32 {
    let ratio = x / (2.0 + x);
    let series = [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0];
    ratio * polynomial(ratio * ratio, series)
}

#[inline(always)]
pub(super) fn log(x: f32) -> f32 {
    let lift = if x < f32::MIN_POSITIVE { MANTISSA_BITS } else { 0 };
    let bits = (x * f32::from_bits(1f32.to_bits() + (lift << MANTISSA_BITS))).to_bits() as i32;
    // The power of two that leaves a mantissa between √½ and √2.
    let power = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits() as i32) >> MANTISSA_BITS;
    let mantissa = f32::from_bits(bits.wrapping_sub(power << MANTISSA_BITS) as u32);
    let power = (power - lift as i32) as f32;
    let value = power * LN_2_HIGH + (log_near_one(mantissa - 1.0) + power * LN_2_LOW);
    let value = if x < f32::INFINITY { value } else { x };
    let value = if x == 0.0 { f32::NEG_INFINITY } else { value };
    if x < 0.0 { f32::NAN } else { value }
}

#[inline(always)]
pub(super) fn relu(x: f32) -> f32 {
    if x < 0.0 { 0.0 } else { x }
}

#[inline(always)]
pub(super) fn softplus(x: f32) -> f32 {
    relu(x) + log_near_one(exp(-x.abs()))
}

/// The standard normal distribution's cumulative probability, `(1 + erf(x / √2)) / 2`, and density.
#[inline(always)]
pub(super) fn normal(x: f32) -> (f32, f32) {
    /// Interpolates `tail(x) × e^(x²/2) / t` in `t = 1 / (1 + x/4)`, at the Chebyshev nodes of the
    /// range in which the tail is a normal float.
    const TAIL: [f32; 10] = [
        0.099_755_816,
        0.099_344_85,
        0.096_700_996,
        0.066_630_38,
        0.101_799_64,
        -0.014_898_065,
        0.061_027_907,
        0.027_594_79,
        -0.052_699_28,
        0.014_742_973,
    ];
    const PEAK_DENSITY: f32 = 0.398_942_3;
    let bell = exp(-0.5 * x * x);
    let nearness = 1.0 / (1.0 + 0.25 * x.abs());
    let tail = bell * nearness * polynomial(nearness, TAIL);
    (if x < 0.0 { tail } else { 1.0 - tail }, bell * PEAK_DENSITY)
}

/// Zero for a number so small that its products would soon be denormal, which stalls many CPUs.
#[inline(always)]
pub(super) fn flush(x: f32) -> f32 {
    if x.abs() < 1e-30 { 0.0 } else { x }
}

/// `out += values`.
pub(super) fn add_to(out: &mut [f32], values: &[f32]) {
    vectorized!(for (out, value) in zip(out, values) {
        *out += value;
    });
}
