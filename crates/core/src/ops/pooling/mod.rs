//! Pooling and upsampling. For a maximum the tape keeps which element was chosen, and otherwise nothing.

mod options;
mod plan;

pub use options::PoolOptions;
pub(super) use plan::PoolPlan;
use tealight_kernels::Sampling::{Adaptive, Linear, Nearest};
use tealight_kernels::{Resample, ResampleBackward, Sampling};

use super::begin_op;
use super::window::Axes::{self, One, Two};
use super::window::refuse_setting;
use crate::MemoryKind::Activations;
use crate::memory::array::Array;
use crate::{Result, Size2d, Tensor};

impl Tensor {
    /// The largest value of each window of `[examples, channels, height, width]`.
    ///
    /// As in PyTorch, a window with a NaN gives NaN, and its gradient goes to the first of equal values.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// let image = Tensor::new([1.0, 4.0, 0.0, 2.0, 3.0, 2.0, 5.0, 1.0], [1, 1, 2, 4])?;
    /// assert_eq!(image.max_pool2d(2)?.to_vec()?, [4.0, 5.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn max_pool2d(&self, options: impl Into<PoolOptions>) -> Result<Self> {
        self.pool_maximum(PoolPlan::sliding("max_pool2d", Two, self.shape(), options.into())?)
    }

    /// [`max_pool2d`](Self::max_pool2d) for `[examples, channels, length]`.
    pub fn max_pool1d(&self, options: impl Into<PoolOptions>) -> Result<Self> {
        self.pool_maximum(PoolPlan::sliding("max_pool1d", One, self.shape(), options.into())?)
    }

    /// The mean of each window of `[examples, channels, height, width]`.
    pub fn avg_pool2d(&self, options: impl Into<PoolOptions>) -> Result<Self> {
        self.pool_average("avg_pool2d", Two, options.into())
    }

    /// [`avg_pool2d`](Self::avg_pool2d) for `[examples, channels, length]`.
    pub fn avg_pool1d(&self, options: impl Into<PoolOptions>) -> Result<Self> {
        self.pool_average("avg_pool1d", One, options.into())
    }

    /// [`max_pool2d`](Self::max_pool2d) with windows that give an output of this size.
    pub fn adaptive_max_pool2d(&self, size: impl Into<Size2d>) -> Result<Self> {
        let name = "adaptive_max_pool2d";
        self.pool_maximum(PoolPlan::sized(name, Two, self.shape(), size.into(), Adaptive)?)
    }

    /// [`max_pool1d`](Self::max_pool1d) with windows that give an output of this length.
    pub fn adaptive_max_pool1d(&self, length: usize) -> Result<Self> {
        let name = "adaptive_max_pool1d";
        self.pool_maximum(PoolPlan::sized(name, One, self.shape(), length.into(), Adaptive)?)
    }

    /// [`avg_pool2d`](Self::avg_pool2d) with windows that give an output of this size. A size of 1
    /// gives each channel's mean, as `[examples, channels, 1, 1]`.
    pub fn adaptive_avg_pool2d(&self, size: impl Into<Size2d>) -> Result<Self> {
        self.resize("adaptive_avg_pool2d", Two, size.into(), Adaptive)
    }

    /// [`avg_pool1d`](Self::avg_pool1d) with windows that give an output of this length.
    pub fn adaptive_avg_pool1d(&self, length: usize) -> Result<Self> {
        self.resize("adaptive_avg_pool1d", One, length.into(), Adaptive)
    }

    /// Resizes `[examples, channels, height, width]` by repeating or skipping elements, as PyTorch's
    /// `interpolate` does with `mode="nearest"`.
    pub fn upsample_nearest2d(&self, size: impl Into<Size2d>) -> Result<Self> {
        self.resize("upsample_nearest2d", Two, size.into(), Nearest)
    }

    /// [`upsample_nearest2d`](Self::upsample_nearest2d) for `[examples, channels, length]`.
    pub fn upsample_nearest1d(&self, length: usize) -> Result<Self> {
        self.resize("upsample_nearest1d", One, length.into(), Nearest)
    }

    /// Resizes `[examples, channels, height, width]` by interpolating between neighbours, without
    /// antialiasing. With `align_corners`, the corner elements keep their values.
    pub fn upsample_bilinear2d(
        &self,
        size: impl Into<Size2d>,
        align_corners: bool,
    ) -> Result<Self> {
        self.resize("upsample_bilinear2d", Two, size.into(), Linear { align_corners })
    }

    /// [`upsample_bilinear2d`](Self::upsample_bilinear2d) for `[examples, channels, length]`.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// let line = Tensor::new([0.0, 4.0], [1, 1, 2])?;
    /// assert_eq!(line.upsample_linear1d(4, false)?.to_vec()?, [0.0, 1.0, 3.0, 4.0]);
    /// assert_eq!(line.upsample_linear1d(3, true)?.to_vec()?, [0.0, 2.0, 4.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn upsample_linear1d(&self, length: usize, align_corners: bool) -> Result<Self> {
        self.resize("upsample_linear1d", One, length.into(), Linear { align_corners })
    }

    fn pool_average(&self, name: &'static str, axes: Axes, options: PoolOptions) -> Result<Self> {
        if options.dilation != 1.into() {
            return Err(refuse_setting("the dilation", options.dilation, "1 for an average"));
        }
        self.resample(PoolPlan::sliding(name, axes, self.shape(), options)?)
    }

    fn resize(&self, name: &'static str, axes: Axes, size: Size2d, how: Sampling) -> Result<Self> {
        self.resample(PoolPlan::sized(name, axes, self.shape(), size, how)?)
    }

    fn pool_maximum(&self, plan: PoolPlan) -> Result<Self> {
        let (_span, op, [operand]) = begin_op(plan.name, [self])?;
        let (input, examples) = (operand.load()?, self.shape()[0]);
        let (device, shape) = (input.device(), plan.output_shape(examples));
        let mut output = input.new_empty(Activations, input.dtype(), &shape)?;
        let choices = op.wants(0).then(|| plan.new_choices(device, Activations, examples));
        let mut choices = choices.transpose()?;
        let chosen = choices.as_mut().map(Array::view_mut);
        plan.max(device, input.view(), None, output.view_mut(), chosen)?;

        let output = op.finish(output, move |incoming, gradients| {
            let Some(choices) = choices else { return Ok(()) };
            gradients.write(0, |out, add| {
                plan.max_backward(device, incoming.view(), choices.view(), out.view_mut(), add)
            })
        })?;
        Ok(output.traced(|| plan.provenance(operand.provenance(plan.name), examples)))
    }

    fn resample(&self, plan: PoolPlan) -> Result<Self> {
        let (_span, op, [operand]) = begin_op(plan.name, [self])?;
        let (input, examples) = (operand.load()?, self.shape()[0]);
        let mut output =
            input.new_empty(Activations, input.dtype(), &plan.output_shape(examples))?;
        let planes = plan.planes_of(output.view());
        input.backend().resample(Resample {
            planes,
            input: input.view(),
            out: output.view_mut(),
        })?;

        let output = op.finish(output, move |incoming, gradients| {
            gradients.write(0, |out, accumulate| {
                let (gradient, out) = (incoming.view(), out.view_mut());
                let arguments = ResampleBackward { planes, gradient, out, accumulate };
                Ok(incoming.backend().resample_backward(arguments)?)
            })
        })?;
        Ok(output.traced(|| plan.provenance(operand.provenance(plan.name), examples)))
    }
}
