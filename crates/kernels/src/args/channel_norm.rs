//! Batch norm and group norm of floats `[examples, channels, plane]`. All else is float32.
//!
//! Each direction first reduces every plane by itself, and then merges the planes of each set. So
//! the large tensors may come a few examples at a time, and give the same bits.

use super::{Check, KernelArgs};
use crate::DType::F32;
use crate::{Function, Result, View, ViewMut};

/// The sizes of a norm's input. A *set* is the planes that share a mean and a variance: those of
/// `set_examples` neighbouring examples and `set_channels` neighbouring channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct NormShape {
    pub examples: usize,
    pub channels: usize,
    /// The elements of one channel of one example.
    pub plane: usize,
    /// Divides `examples`. It is 1 in a group norm.
    pub set_examples: usize,
    /// Divides `channels`. It is 1 in a batch norm.
    pub set_channels: usize,
}

impl NormShape {
    /// The sets form a matrix of this shape.
    pub fn sets(&self) -> [usize; 2] {
        [self.examples / self.set_examples, self.channels / self.set_channels]
    }

    /// The elements of one set.
    pub fn set_len(&self) -> usize {
        self.set_examples * self.set_channels * self.plane
    }

    /// Returns the numbers of elements, planes and sets.
    fn check(&self, check: Check) -> Result<[usize; 3]> {
        let Self { examples, channels, plane, set_examples, set_channels } = *self;
        check.that(![channels, plane, set_examples, set_channels].contains(&0), "a size is 0")?;
        let divides =
            examples.is_multiple_of(set_examples) && channels.is_multiple_of(set_channels);
        check.that(divides, "the sets must divide the examples and the channels")?;
        check.count(&[set_examples, channels, plane])?;
        let len = check.count(&[examples, channels, plane])?;
        Ok([len, examples * channels, self.sets().iter().product()])
    }
}

/// Each plane's mean, and the sum of its squared distances from that mean.
pub struct PlaneMoments<'a> {
    pub plane: usize,
    pub input: View<'a>,
    /// `[planes, 2]`.
    pub out: ViewMut<'a>,
}

impl KernelArgs for PlaneMoments<'_> {
    fn check(&self, check: Check) -> Result<()> {
        check.that(self.plane > 0, "a size is 0")?;
        let planes = self.input.len() / self.plane;
        check.floats("input", self.input, planes * self.plane)?;
        check.typed("out", &self.out, F32, 2 * planes)
    }
}

/// Each set's mean and biased variance, from its [`PlaneMoments`].
pub struct SetMoments<'a> {
    pub shape: NormShape,
    pub moments: View<'a>,
    pub mean: ViewMut<'a>,
    pub variance: ViewMut<'a>,
}

impl KernelArgs for SetMoments<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let [_, planes, sets] = self.shape.check(check)?;
        check.typed("moments", self.moments, F32, check.count(&[planes, 2])?)?;
        check.typed("mean", &self.mean, F32, sets)?;
        check.typed("variance", &self.variance, F32, sets)
    }
}

/// The map from `x` to `z = x̂ × weight + bias`, where `x̂ = (x − mean) / √(variance + epsilon)`.
#[derive(Clone, Copy)]
pub struct NormMap<'a> {
    pub shape: NormShape,
    /// One for each set, as is the variance.
    pub mean: View<'a>,
    pub variance: View<'a>,
    pub epsilon: f32,
    /// `[channels]`, as is the bias.
    pub weight: View<'a>,
    pub bias: View<'a>,
}

impl NormMap<'_> {
    fn check(&self, check: Check) -> Result<[usize; 3]> {
        let counts @ [_, _, sets] = self.shape.check(check)?;
        check.typed("mean", self.mean, F32, sets)?;
        check.typed("variance", self.variance, F32, sets)?;
        check.typed("weight", self.weight, F32, self.shape.channels)?;
        check.typed("bias", self.bias, F32, self.shape.channels).map(|()| counts)
    }
}

/// `out = function(z + residual)`.
pub struct Normalize<'a> {
    pub map: NormMap<'a>,
    /// `None` reads `out` itself.
    pub input: Option<View<'a>>,
    pub residual: Option<View<'a>>,
    pub function: Option<Function>,
    pub out: ViewMut<'a>,
}

impl KernelArgs for Normalize<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let [len, ..] = self.map.check(check)?;
        check.floats("input", self.input.unwrap_or(self.out.view()), len)?;
        self.residual.map_or(Ok(()), |residual| check.floats("residual", residual, len))?;
        check.floats("out", &self.out, len)
    }
}

/// The gradient of a [`Normalize`]'s output.
pub enum NormGradient<'a> {
    /// There was no function, so it is the gradient of `z` too.
    Plain(View<'a>),
    /// To be replaced by the gradient of `z`.
    Activated {
        function: Function,
        /// For a function that [differentiates from it](Function::differentiates_from_output).
        /// `None` computes it again, or `z` for other functions, as if there were no residual.
        output: Option<View<'a>>,
        gradient: ViewMut<'a>,
    },
}

/// Sums the gradient of `z` over each plane: by itself, and times `x̂`. Summed over the examples too,
/// these are the gradients of the bias and the weight.
pub struct PlaneGradients<'a> {
    pub map: NormMap<'a>,
    pub input: View<'a>,
    pub gradient: NormGradient<'a>,
    /// `[examples, channels]` each.
    pub sums: [ViewMut<'a>; 2],
}

impl KernelArgs for PlaneGradients<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let [len, planes, _] = self.map.check(check)?;
        check.floats("input", self.input, len)?;
        self.sums.iter().try_for_each(|sums| check.typed("sums", sums, F32, planes))?;
        match &self.gradient {
            NormGradient::Plain(gradient) => check.floats("gradient", *gradient, len),
            NormGradient::Activated { function, output, gradient } => {
                let is_of_use = output.is_none() || function.differentiates_from_output();
                check.that(is_of_use, "this function's derivative takes its input")?;
                output.map_or(Ok(()), |output| check.floats("output", output, len))?;
                check.floats("gradient", gradient, len)
            }
        }
    }
}

/// Adds up both [`PlaneGradients`] over each set, each times its channel's weight, and divides by
/// the set's elements.
pub struct SetGradients<'a> {
    pub shape: NormShape,
    pub weight: View<'a>,
    pub sums: [View<'a>; 2],
    pub means: [ViewMut<'a>; 2],
}

impl KernelArgs for SetGradients<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let [_, planes, sets] = self.shape.check(check)?;
        check.typed("weight", self.weight, F32, self.shape.channels)?;
        self.sums.iter().try_for_each(|&sums| check.typed("sums", sums, F32, planes))?;
        self.means.iter().try_for_each(|means| check.typed("means", means, F32, sets))
    }
}

/// The gradient of `x`, from that of `z`:
/// `out = (gradient × weight − means[0] − x̂ × means[1]) / √(variance + epsilon)`.
pub struct NormalizeBackward<'a> {
    pub map: NormMap<'a>,
    /// From [`SetGradients`]. `None` if the statistics do not depend on `x`, which then has no effect.
    pub means: Option<[View<'a>; 2]>,
    /// `None` reads `out` itself, here and for the gradient.
    pub input: Option<View<'a>>,
    pub gradient: Option<View<'a>>,
    pub out: ViewMut<'a>,
}

impl KernelArgs for NormalizeBackward<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let ([len, _, sets], out) = (self.map.check(check)?, self.out.view());
        self.means.iter().flatten().try_for_each(|&own| check.typed("means", own, F32, sets))?;
        check.floats("input", self.input.unwrap_or(out), len)?;
        check.floats("gradient", self.gradient.unwrap_or(out), len)?;
        check.floats("out", out, len)
    }
}

/// `out = keep × out + gain × (the sum of the rows)`, on float32: a step of a running average.
pub struct BlendRows<'a> {
    /// Any number of rows, each as long as `out`.
    pub rows: View<'a>,
    pub gain: f32,
    /// With 0, `out` is not read.
    pub keep: f32,
    pub out: ViewMut<'a>,
}

impl KernelArgs for BlendRows<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let width = self.out.view().len();
        check.typed("rows", self.rows, F32, check.rows("rows", self.rows, width)? * width)?;
        check.typed("out", &self.out, F32, width)
    }
}
