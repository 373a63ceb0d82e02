//! Pooling and upsampling, which map each plane `[height, width]` of an image to one of another size.
//!
//! One dimension is a height of 1.

use std::ops::Range;

use super::{Check, KernelArgs};
use crate::{DType, Result, View, ViewMut};

/// Which of the input's positions an output's position `o` reads, along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    /// The positions `o × stride + tap × dilation − padding` that are inside the input.
    Sliding(SlidingWindow),
    /// From `⌊o × input / output⌋` up to `⌈(o + 1) × input / output⌉`.
    Adaptive,
    /// The position `⌊o × (input / output)⌋`, computed in float32 as PyTorch does.
    Nearest,
    /// The two positions around `o`'s centre, each weighted by its nearness. With `align_corners`
    /// the centres of the first and last positions coincide, and otherwise their outer edges do.
    Linear { align_corners: bool },
}

/// A window that moves by a fixed stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlidingWindow {
    pub size: usize,
    pub stride: usize,
    /// The positions before the input, and as many after it.
    pub padding: usize,
    pub dilation: usize,
    /// Whether an average counts the padding as zeros.
    pub counts_padding: bool,
}

impl SlidingWindow {
    /// The positions from the first tap to the last.
    pub fn extent(&self) -> usize {
        self.size.saturating_sub(1).saturating_mul(self.dilation).saturating_add(1)
    }
}

/// The height or the width of the planes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlaneAxis {
    pub input: usize,
    pub output: usize,
    pub sampling: Sampling,
}

/// What one output reads along an axis: the positions `origin + tap × dilation` of its `taps`.
pub(crate) struct Taps {
    pub origin: isize,
    /// Those that are inside the input.
    pub taps: Range<usize>,
    /// The weight of the first of them, and that of each other one.
    pub weights: [f32; 2],
}

impl PlaneAxis {
    pub(crate) fn dilation(&self) -> usize {
        if let Sampling::Sliding(window) = self.sampling { window.dilation } else { 1 }
    }

    /// No output has more taps.
    pub(crate) fn most_taps(&self) -> usize {
        match self.sampling {
            Sampling::Sliding(window) => window.size,
            Sampling::Adaptive if self.input.is_multiple_of(self.output) => {
                self.input / self.output
            }
            Sampling::Adaptive => self.input.div_ceil(self.output.max(1)).saturating_add(1),
            Sampling::Nearest => 1,
            Sampling::Linear { .. } => 2,
        }
    }

    /// The input's positions for each of the output's.
    pub(crate) fn scale(&self) -> f32 {
        match self.sampling {
            Sampling::Linear { align_corners: true } if self.output == 1 => 0.0,
            Sampling::Linear { align_corners: true } => {
                (self.input - 1) as f32 / (self.output - 1) as f32
            }
            _ => self.input as f32 / self.output as f32,
        }
    }

    /// `device/pooling.cu` has the same function.
    #[inline]
    pub(crate) fn taps_of(&self, output: usize) -> Taps {
        let run =
            |start: usize, len, weights| Taps { origin: start as isize, taps: 0..len, weights };
        let last = self.input - 1;
        match self.sampling {
            Sampling::Sliding(SlidingWindow {
                size,
                stride,
                padding,
                dilation,
                counts_padding,
            }) => {
                let start = output * stride;
                let taps_before = |end: usize| match (end.saturating_sub(start), dilation) {
                    (distance, 1) => distance.min(size),
                    (distance, _) => distance.div_ceil(dilation).min(size),
                };
                let taps = taps_before(padding)..taps_before(padding + self.input);
                let count =
                    if counts_padding { taps_before(2 * padding + self.input) } else { taps.len() };
                let weights = [1.0 / count as f32; 2];
                Taps { origin: start as isize - padding as isize, taps, weights }
            }
            Sampling::Adaptive => {
                let start = output * self.input / self.output;
                let len = ((output + 1) * self.input).div_ceil(self.output) - start;
                run(start, len, [1.0 / len as f32; 2])
            }
            _ if self.input == self.output => run(output, 1, [1.0; 2]),
            Sampling::Nearest => {
                run(last.min((output as f32 * self.scale()) as usize), 1, [1.0; 2])
            }
            Sampling::Linear { align_corners } => {
                let half = if align_corners { 0.0 } else { 0.5 };
                let centre = (self.scale() * (output as f32 + half) - half).max(0.0);
                match centre as usize {
                    start if start < last => run(start, 2, [1.0 - centre.fract(), centre.fract()]),
                    _ => run(last, 1, [1.0; 2]),
                }
            }
        }
    }

    /// The positions from an output's first tap to its last, padding included. Neither end ever
    /// falls from one output to the next.
    pub(crate) fn reach_of(&self, output: usize) -> Range<isize> {
        let Taps { origin, taps, .. } = self.taps_of(output);
        let len = if let Sampling::Sliding(own) = self.sampling { own.extent() } else { taps.end };
        origin..origin + len as isize
    }

    fn check(&self, check: Check) -> Result<()> {
        check.that(self.input > 0 && self.output > 0, "a plane is empty")?;
        let Sampling::Sliding(window) = self.sampling else { return Ok(()) };
        let has_zero = [window.size, window.stride, window.dilation].contains(&0);
        check.that(!has_zero, "a window's size, stride and dilation must be above zero")?;
        let read = self.output.saturating_mul(window.stride).saturating_add(window.extent());
        let padded = window.padding.saturating_mul(2).saturating_add(self.input);
        check.that(read.max(padded).max(window.dilation) <= Planes::MAX_LEN, "an axis is too long")
    }
}

/// The sizes of a pooling or an upsampling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Planes {
    /// Examples times channels.
    pub count: usize,
    /// The height and the width.
    pub axes: [PlaneAxis; 2],
}

impl Planes {
    /// The most elements of a plane or a window, and the most positions along a padded axis.
    pub const MAX_LEN: usize = 1 << 30;

    pub(crate) fn input_len(&self) -> usize {
        self.axes[0].input.saturating_mul(self.axes[1].input)
    }

    pub(crate) fn output_len(&self) -> usize {
        self.axes[0].output.saturating_mul(self.axes[1].output)
    }

    pub(crate) fn most_taps(&self) -> usize {
        self.axes[0].most_taps().saturating_mul(self.axes[1].most_taps())
    }

    /// A choice is `row's tap × most taps of a row + column's tap`, or all ones for no element.
    pub(crate) fn has_byte_choices(&self) -> bool {
        self.most_taps() <= u8::MAX.into()
    }

    /// The `U32` elements that hold the choices of [`MaxPool`] for one plane: a byte for each
    /// output, or four if a window has more than 255 elements.
    pub fn choice_words(&self) -> usize {
        self.output_len().div_ceil(if self.has_byte_choices() { 4 } else { 1 })
    }

    /// Returns the lengths of the input and the output.
    fn check(&self, check: Check) -> Result<[usize; 2]> {
        self.axes.iter().try_for_each(|axis| axis.check(check))?;
        let longest = self.input_len().max(self.output_len());
        check.that(longest <= Self::MAX_LEN, "a plane is too large")?;
        check.that(self.most_taps() <= Self::MAX_LEN, "a window is too large")?;
        let [input, output] = [self.input_len(), self.output_len()].map(|len| [self.count, len]);
        Ok([check.count(&input)?, check.count(&output)?])
    }

    fn check_for_maximum(&self, check: Check, choices: Option<View<'_>>) -> Result<[usize; 2]> {
        let has_windows =
            |axis: &PlaneAxis| matches!(axis.sampling, Sampling::Sliding(_) | Sampling::Adaptive);
        check.that(self.axes.iter().all(has_windows), "a maximum needs windows")?;
        let lens = self.check(check)?;
        check.optional("choices", choices, DType::U32, self.count * self.choice_words())?;
        Ok(lens)
    }

    fn check_for_sum(&self, check: Check) -> Result<[usize; 2]> {
        check.that(self.axes.iter().all(|axis| axis.dilation() == 1), "a sum takes no dilation")?;
        self.check(check)
    }
}

/// The largest element of each window, or minus infinity if the window has none.
///
/// As in PyTorch, the first of equal elements is chosen, or else the last NaN.
pub struct MaxPool<'a> {
    pub planes: Planes,
    pub input: View<'a>,
    /// One float32 for each channel, which repeat over the planes. Below 0 the smallest element is
    /// taken, and at 0 the first. A window without elements then gives an unspecified value.
    pub signs: Option<View<'a>>,
    pub out: ViewMut<'a>,
    /// Notes the chosen elements for [`MaxPoolBackward`], in [`Planes::choice_words`] for each plane.
    pub choices: Option<ViewMut<'a>>,
}

impl KernelArgs for MaxPool<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let choices = self.choices.as_ref().map(ViewMut::view);
        let [input, out] = self.planes.check_for_maximum(check, choices)?;
        let channels = self.signs.map_or(0, |signs| signs.len().max(1));
        check.optional("signs", self.signs, DType::F32, channels)?;
        check.floats("input", self.input, input)?;
        check.floats("out", &self.out, out)
    }
}

/// Gives each element the sum of the gradients of the windows that chose it.
pub struct MaxPoolBackward<'a> {
    pub planes: Planes,
    pub gradient: View<'a>,
    /// From [`MaxPool`]. Any others give unspecified values.
    pub choices: View<'a>,
    pub out: ViewMut<'a>,
    pub accumulate: bool,
}

impl KernelArgs for MaxPoolBackward<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let [out, gradient] = self.planes.check_for_maximum(check, Some(self.choices))?;
        check.floats("gradient", self.gradient, gradient)?;
        check.floats("out", &self.out, out)
    }
}

/// The weighted sum of what each output reads: a window's average, or an interpolation.
///
/// An element's weight is the product of its row's and its column's. Windows take no dilation.
pub struct Resample<'a> {
    pub planes: Planes,
    pub input: View<'a>,
    pub out: ViewMut<'a>,
}

impl KernelArgs for Resample<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let [input, out] = self.planes.check_for_sum(check)?;
        check.floats("input", self.input, input)?;
        check.floats("out", &self.out, out)
    }
}

/// The gradient of [`Resample`]'s input.
pub struct ResampleBackward<'a> {
    pub planes: Planes,
    pub gradient: View<'a>,
    pub out: ViewMut<'a>,
    pub accumulate: bool,
}

impl KernelArgs for ResampleBackward<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let [out, gradient] = self.planes.check_for_sum(check)?;
        check.floats("gradient", self.gradient, gradient)?;
        check.floats("out", &self.out, out)
    }
}
