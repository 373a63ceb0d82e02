//! Functions of one float, free of calls and tables so that a loop over them vectorises.
//!
//! They are accurate to a few units in the last place, give zero in place of most denormal
//! results, and keep a NaN.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};
use std::iter::zip;

use super::isa::vectorized;

/// `ln 2` in two parts. The first is short enough for its product with an exponent to be exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;
/// A number below this would soon make denormal products, which stall many CPUs.
const NEGLIGIBLE: f32 = 1e-30;

/// The arithmetic of one instruction set. Inlining makes it a constant.
#[derive(Clone, Copy)]
pub(super) struct Math {
    is_fused: bool,
}

impl Math {
    /// For instruction sets that multiply and add in one instruction.
    #[cfg(target_arch = "x86_64")]
    pub const FUSED: Self = Self { is_fused: true };
    /// For code that every machine of the target can run.
    pub const BASELINE: Self = Self { is_fused: cfg!(target_arch = "aarch64") };

    #[inline(always)]
    fn multiply_add(self, x: f32, factor: f32, addend: f32) -> f32 {
        if self.is_fused { x.mul_add(factor, addend) } else { x * factor + addend }
    }

    /// Coefficients from the constant term up.
    #[inline(always)]
    fn polynomial<const TERMS: usize>(self, x: f32, coefficients: [f32; TERMS]) -> f32 {
        let mut sum = coefficients[TERMS - 1];
        for term in (0..TERMS - 1).rev() {
            sum = self.multiply_add(sum, x, coefficients[term]);
        }
        sum
    }

    /// Writes `e^x` as `scale × (1 + fraction)`, for `x` from −88 to 89. `scale` is a power of two,
    /// which is zero at the bottom of that range and infinite at the top.
    #[inline(always)]
    fn exp_parts(self, x: f32) -> (f32, f32) {
        /// Adding this leaves the nearest integer, biased as an exponent is, in the lowest bits.
        const ROUNDER: f32 = ((3 << (MANTISSA_BITS - 1)) + 127) as f32;
        /// Interpolates `(e^x − 1 − x) / x²` at the Chebyshev nodes of `±ln 2 / 2`.
        const COEFFICIENTS: [f32; 5] =
            [0.5, 0.166_665_76, 0.041_666_552, 0.008_363_233, 0.001_392_625];
        let shifted = self.multiply_add(x, LOG2_E, ROUNDER);
        let power = shifted - ROUNDER;
        let rest = self.multiply_add(power, -LN_2_LOW, self.multiply_add(power, -LN_2_HIGH, x));
        let fraction = self.multiply_add(rest * rest, self.polynomial(rest, COEFFICIENTS), rest);
        (f32::from_bits(shifted.to_bits() << MANTISSA_BITS), fraction)
    }

    #[inline(always)]
    pub fn exp(self, x: f32) -> f32 {
        const UNDERFLOW: f32 = -87.33;
        const OVERFLOW: f32 = 88.722_83;
        let (scale, fraction) = self.exp_parts(x);
        // Adding the exponents reaches the largest results, whose `scale` alone is infinite.
        let exponent = scale.to_bits().wrapping_sub(1f32.to_bits());
        let value = f32::from_bits((1.0 + fraction).to_bits().wrapping_add(exponent));
        let value = if x < UNDERFLOW { 0.0 } else { value };
        if x <= OVERFLOW { value } else { x + f32::INFINITY }
    }

    /// `e^x` for an `x` that is not above zero, and zero where that is [`NEGLIGIBLE`].
    #[inline(always)]
    pub fn exp_nonpositive(self, x: f32) -> f32 {
        const LOG_NEGLIGIBLE: f32 = -69.1;
        let (scale, fraction) = self.exp_parts(x);
        if x < LOG_NEGLIGIBLE { 0.0 } else { self.multiply_add(scale, fraction, scale) }
    }

    #[inline(always)]
    pub fn sigmoid(self, x: f32) -> f32 {
        let (scale, fraction) = self.exp_parts((-x).clamp(-88.0, 89.0));
        1.0 / self.multiply_add(scale, 1.0 + fraction, 1.0)
    }

    #[inline(always)]
    pub fn tanh(self, x: f32) -> f32 {
        const SATURATED: f32 = 10.0;
        let size = if x.abs() > SATURATED { SATURATED } else { x.abs() };
        let (scale, fraction) = self.exp_parts(size + size);
        // `e^2x − 1`, without the cancellation near zero.
        let excess = self.multiply_add(scale, fraction, scale - 1.0);
        (excess / (excess + 2.0)).copysign(x)
    }

    /// `ln(1 + x)` for `x` from −½ to 1, by the series of `2 atanh(x / (2 + x))`.
    #[inline(always)]
    fn log_near_one(self, x: f32) -> f32 {
        let ratio = x / (2.0 + x);
        let series = [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0];
        ratio * self.polynomial(ratio * ratio, series)
    }

    #[inline(always)]
    pub fn log(self, x: f32) -> f32 {
        let shift = if x < f32::MIN_POSITIVE { MANTISSA_BITS } else { 0 };
        let bits = (x * f32::from_bits(1f32.to_bits() + (shift << MANTISSA_BITS))).to_bits() as i32;
        // The power of two that leaves a mantissa between √½ and √2.
        let power = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits() as i32) >> MANTISSA_BITS;
        let mantissa = f32::from_bits(bits.wrapping_sub(power << MANTISSA_BITS) as u32);
        let power = (power - shift as i32) as f32;
        let value = power * LN_2_HIGH + (self.log_near_one(mantissa - 1.0) + power * LN_2_LOW);
        let value = if x < f32::INFINITY { value } else { x };
        let value = if x == 0.0 { f32::NEG_INFINITY } else { value };
        if x < 0.0 { f32::NAN } else { value }
    }

    #[inline(always)]
    pub fn softplus(self, x: f32) -> f32 {
        relu(x) + self.log_near_one(self.exp_nonpositive(-x.abs()))
    }

    /// The standard normal distribution's cumulative probability, `(1 + erf(x / √2)) / 2`, and
    /// its density.
    #[inline(always)]
    pub fn normal(self, x: f32) -> (f32, f32) {
        /// Interpolates `tail(x) × e^(x²/2) / t` in `t = 1 / (1 + x/4)`, at the Chebyshev nodes of
        /// the range in which the tail is a normal float.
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
        let gaussian = self.exp_nonpositive(-0.5 * x * x);
        let t = 1.0 / self.multiply_add(0.25, x.abs(), 1.0);
        let tail = gaussian * t * self.polynomial(t, TAIL);
        (if x < 0.0 { tail } else { 1.0 - tail }, gaussian * PEAK_DENSITY)
    }
}

/// The sine and cosine of an angle below 2³², by their series in float64 around the nearest
/// quarter turn.
#[inline(always)]
pub(super) fn sin_cos(angle: f32) -> (f32, f32) {
    /// Adding this leaves the nearest integer in the lowest bits.
    const ROUNDER: f64 = (3u64 << (f64::MANTISSA_DIGITS - 2)) as f64;
    let shifted = f64::from(angle) * FRAC_2_PI + ROUNDER;
    let (rest, quarters) = (f64::from(angle) - (shifted - ROUNDER) * FRAC_PI_2, shifted.to_bits());
    let (mut sine, mut cosine) = (1.0, 1.0);
    for power in [12.0, 10.0, 8.0, 6.0, 4.0, 2.0] {
        sine = 1.0 - rest * rest * (1.0 / (power * (power + 1.0))) * sine;
        cosine = 1.0 - rest * rest * (1.0 / (power * (power - 1.0))) * cosine;
    }
    let (sine, cosine) = ((rest * sine) as f32, cosine as f32);
    let (sine, cosine) = if quarters & 1 == 0 { (sine, cosine) } else { (cosine, -sine) };
    if quarters & 2 == 0 { (sine, cosine) } else { (-sine, -cosine) }
}

#[inline(always)]
pub(super) fn relu(x: f32) -> f32 {
    if x < 0.0 { 0.0 } else { x }
}

/// Zero for a number that is [`NEGLIGIBLE`].
#[inline(always)]
pub(super) fn flush(x: f32) -> f32 {
    if x.abs() < NEGLIGIBLE { 0.0 } else { x }
}

/// `out += values`.
pub(super) fn add_to(out: &mut [f32], values: &[f32]) {
    vectorized!(for (out, value) in zip(out, values) {
        *out += value;
    });
}
