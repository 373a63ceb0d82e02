//! Convolution of `[batch, channels, height, width]` images, and its two gradients.
//!
//! One dimension is a height of 1. A transposed convolution is the same kernels in other roles: its
//! forward pass is [`ConvInputGradient`], and the gradient of its input is [`Conv`].

use std::ops::RangeInclusive;

use super::unfolding::Unfolding;
use super::{Check, KernelArgs};
use crate::{DType, Location, Result, View, ViewMut, Work};

/// The sizes of a convolution. Each pair is `[height, width]`.
///
/// Along each axis, the kernel's tap `t` at the output's position `o` reads the input's position
/// `o × stride + t × dilation − padding`, or zero if that is outside the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvGeometry {
    pub batch: usize,
    pub input_channels: usize,
    pub output_channels: usize,
    /// Divides both numbers of channels. An output channel reads only the inputs of its group.
    pub groups: usize,
    pub input_size: [usize; 2],
    /// Usually [`fitted`](Self::fitted). Any other size gives more or less padding at the far end.
    pub output_size: [usize; 2],
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    /// The zeros before the first row, and before the first column.
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
}

/// One of the three kernels of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConvPass {
    Forward,
    InputGradient,
    WeightGradient,
}

impl ConvGeometry {
    /// The most positions along an axis, padding included.
    pub const MAX_SIDE: usize = 1 << 30;

    /// One group, with a stride and a dilation of 1 and no padding.
    pub fn new(input_shape: [usize; 4], output_channels: usize, kernel: [usize; 2]) -> Self {
        let [batch, input_channels, height, width] = input_shape;
        let plain = Self {
            batch,
            input_channels,
            output_channels,
            groups: 1,
            input_size: [height, width],
            output_size: [0; 2],
            kernel,
            stride: [1; 2],
            padding: [0; 2],
            dilation: [1; 2],
        };
        plain.fitted()
    }

    /// Sets the output's size as PyTorch does: the kernel's positions in an input that is padded
    /// at both ends. That is zero if the kernel is larger than the padded input.
    pub fn fitted(self) -> Self {
        let output_size = [0, 1].map(|axis| {
            let padded = self.input_size[axis].saturating_add(self.padding[axis].saturating_mul(2));
            let spare = padded.checked_sub(self.extent(axis));
            spare.map_or(0, |spare| spare / self.stride[axis].max(1) + 1)
        });
        Self { output_size, ..self }
    }

    /// The positions from the kernel's first tap to its last.
    pub(crate) fn extent(&self, axis: usize) -> usize {
        self.kernel[axis].saturating_sub(1).saturating_mul(self.dilation[axis]).saturating_add(1)
    }

    /// `[batch, input_channels, height, width]`.
    pub fn input_shape(&self) -> [usize; 4] {
        [self.batch, self.input_channels, self.input_size[0], self.input_size[1]]
    }

    /// `[batch, output_channels, height, width]`.
    pub fn output_shape(&self) -> [usize; 4] {
        [self.batch, self.output_channels, self.output_size[0], self.output_size[1]]
    }

    /// `[output_channels, input_channels / groups, kernel height, kernel width]`.
    pub fn weight_shape(&self) -> [usize; 4] {
        let inputs = self.input_channels / self.groups.max(1);
        [self.output_channels, inputs, self.kernel[0], self.kernel[1]]
    }

    /// The floating-point operations of any one pass, counted as direct convolution.
    pub fn flop(&self) -> f64 {
        let sizes = [2, self.batch].into_iter().chain(self.output_size).chain(self.weight_shape());
        sizes.map(|size| size as f64).product()
    }

    /// The float32 elements of scratch space for a call: from the minimum to the most that helps.
    ///
    /// The CPU needs none, but then allocates its own: see [`Backend::conv_scratch_len`](crate::Backend::conv_scratch_len).
    pub fn scratch_lens(&self, location: Location, pass: ConvPass) -> RangeInclusive<usize> {
        match location {
            Location::Cpu => 0..=0,
            Location::Cuda(_) => Unfolding::new(*self, pass).scratch_lens(),
        }
    }

    /// Checks the sizes, and returns the lengths of the input, the weight and the output.
    pub(crate) fn lens(&self, check: Check) -> Result<[usize; 3]> {
        let channels = [self.input_channels, self.output_channels];
        let has_zero =
            [channels, self.kernel, self.stride, self.dilation].as_flattened().contains(&0);
        check.that(!has_zero, "the channels, kernel, stride and dilation must be above zero")?;
        let is_divided = channels.iter().all(|channels| channels.is_multiple_of(self.groups));
        check.that(is_divided, "the groups must divide the channels")?;
        for axis in 0..2 {
            let read = self.output_size[axis].max(1).saturating_mul(self.stride[axis]);
            let padded = self.input_size[axis].saturating_add(self.padding[axis]);
            let side = read.saturating_add(self.extent(axis)).max(padded).max(self.dilation[axis]);
            check.that(side <= Self::MAX_SIDE, "an axis is too long")?;
        }
        Ok([
            check.count(&self.input_shape())?,
            check.count(&self.weight_shape())?,
            check.count(&self.output_shape())?,
        ])
    }

    fn check(&self, check: Check, pass: ConvPass, scratch: &ViewMut<'_>) -> Result<[usize; 3]> {
        let lens = self.lens(check)?;
        let least = *self.scratch_lens(scratch.view().location(), pass).start();
        check.typed("scratch", scratch, DType::F32, scratch.view().len().max(least))?;
        Ok(lens)
    }

    fn cost(&self, location: Location, pass: ConvPass, dtype: DType, checked_bytes: usize) -> Work {
        let work = Work::moving(checked_bytes).with_flop(dtype, self.flop());
        if location == Location::Cpu { work } else { Unfolding::new(*self, pass).cost(dtype, work) }
    }
}

/// `out = convolution(input, weight) + bias`, summed in float32.
///
/// An example's result does not depend on the others in its batch. A NaN or an infinity in an
/// operand makes every result that reads it NaN or infinite, and may do so to others of the example.
pub struct Conv<'a> {
    pub geometry: ConvGeometry,
    pub input: View<'a>,
    /// Of the input's type. On the CPU it may be of any float type.
    pub weight: View<'a>,
    /// Floats, one for each output channel.
    pub bias: Option<View<'a>>,
    /// Float32, of [`Backend::conv_scratch_len`](crate::Backend::conv_scratch_len).
    pub scratch: ViewMut<'a>,
    /// Of the input's type, or float32.
    pub out: ViewMut<'a>,
    /// Whether the result is added to `out`.
    pub accumulate: bool,
}

impl KernelArgs for Conv<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let [input, weight, out] = self.geometry.check(check, ConvPass::Forward, &self.scratch)?;
        check_types(check, self.input, self.weight, &self.out)?;
        check.floats("input", self.input, input)?;
        check.floats("weight", self.weight, weight)?;
        self.bias
            .map_or(Ok(()), |bias| check.floats("bias", bias, self.geometry.output_channels))?;
        check.floats("out", &self.out, out)
    }

    fn cost(&self, location: Location, checked_bytes: usize) -> Work {
        self.geometry.cost(location, ConvPass::Forward, self.input.dtype(), checked_bytes)
    }
}

/// The gradient of [`Conv`]'s input, with the same guarantees. It is zero where nothing was read.
pub struct ConvInputGradient<'a> {
    pub geometry: ConvGeometry,
    /// The gradient of the convolution's output.
    pub gradient: View<'a>,
    /// Of the gradient's type. On the CPU it may be of any float type.
    pub weight: View<'a>,
    /// For a transposed convolution: floats to add, one for each of the geometry's input channels.
    pub bias: Option<View<'a>>,
    /// Float32, of [`Backend::conv_scratch_len`](crate::Backend::conv_scratch_len).
    pub scratch: ViewMut<'a>,
    /// Shaped as the input. Of the gradient's type, or float32.
    pub out: ViewMut<'a>,
    /// Whether the result is added to `out`.
    pub accumulate: bool,
}

impl KernelArgs for ConvInputGradient<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let [out, weight, gradient] =
            self.geometry.check(check, ConvPass::InputGradient, &self.scratch)?;
        check_types(check, self.gradient, self.weight, &self.out)?;
        check.floats("gradient", self.gradient, gradient)?;
        check.floats("weight", self.weight, weight)?;
        self.bias
            .map_or(Ok(()), |bias| check.floats("bias", bias, self.geometry.input_channels))?;
        check.floats("out", &self.out, out)
    }

    fn cost(&self, location: Location, checked_bytes: usize) -> Work {
        self.geometry.cost(location, ConvPass::InputGradient, self.gradient.dtype(), checked_bytes)
    }
}

/// The gradient of [`Conv`]'s weight, summed over the batch in float32.
pub struct ConvWeightGradient<'a> {
    pub geometry: ConvGeometry,
    pub input: View<'a>,
    /// The gradient of the convolution's output, of the input's type.
    pub gradient: View<'a>,
    /// Float32, of [`Backend::conv_scratch_len`](crate::Backend::conv_scratch_len).
    pub scratch: ViewMut<'a>,
    /// Float32, shaped as the weight.
    pub out: ViewMut<'a>,
    /// Whether the result is added to `out`.
    pub accumulate: bool,
}

impl KernelArgs for ConvWeightGradient<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let [input, out, gradient] =
            self.geometry.check(check, ConvPass::WeightGradient, &self.scratch)?;
        check.floats("input", self.input, input)?;
        check.typed("gradient", self.gradient, self.input.dtype(), gradient)?;
        check.typed("out", &self.out, DType::F32, out)
    }

    fn cost(&self, location: Location, checked_bytes: usize) -> Work {
        self.geometry.cost(location, ConvPass::WeightGradient, self.input.dtype(), checked_bytes)
    }
}

fn check_types(check: Check, images: View<'_>, weight: View<'_>, out: &ViewMut<'_>) -> Result<()> {
    let widens = images.location() == Location::Cpu;
    check.that(weight.dtype() == images.dtype() || widens, "the operands' types differ")?;
    let is_allowed = [images.dtype(), DType::F32].contains(&out.view().dtype());
    check.that(is_allowed, "the output's type is not allowed")
}
