//! The checked sizes of a pooling or an upsampling, and its passes over any number of examples.

use tealight_kernels::{
    MaxPool, MaxPoolBackward, PlaneAxis, Planes, Sampling, SlidingWindow, View, ViewMut,
};

use super::PoolOptions;
use crate::autograd::mixing::Provenance;
use crate::memory::array::{Array, element_count};
use crate::ops::window::{Axes, extent_of, refuse_setting};
use crate::{DType, Device, Error, MemoryKind, Result, Size2d};

/// Interpolation finds its positions in float32, which counts exactly up to here.
const MAX_INTERPOLATED_SIDE: usize = 1 << 24;

/// The passes take views of any whole number of examples.
#[derive(Clone, Copy)]
pub(in crate::ops) struct PoolPlan {
    pub name: &'static str,
    axes: Axes,
    /// For one example.
    planes: Planes,
}

impl PoolPlan {
    pub fn sliding(
        name: &'static str,
        axes: Axes,
        input: &[usize],
        options: PoolOptions,
    ) -> Result<Self> {
        let input @ [_, _, height, width] = axes.input(name, input)?;
        let size = axes.setting("the kernel's size", options.kernel_size, 1)?;
        let stride = axes.setting("the stride", options.stride, 1)?;
        let padding = axes.setting("the padding", options.padding, 0)?;
        let dilation = axes.setting("the dilation", options.dilation, 1)?;
        let extent = extent_of(size, dilation)?;
        axes.expect_in_limits(name, "a window", [1, input[1], size[0], size[1]])?;
        if (0..2).any(|axis| padding[axis] > size[axis] / 2) {
            let expected = format!("at most half the kernel's size of {}", options.kernel_size);
            return Err(refuse_setting("the padding", options.padding, expected));
        }
        let plane_axes = [0, 1].map(|axis| {
            let window = SlidingWindow {
                size: size[axis],
                stride: stride[axis],
                padding: padding[axis],
                dilation: dilation[axis],
                counts_padding: options.count_include_pad,
            };
            let input = input[2 + axis];
            let output = window_count(input, window, options.ceil_mode);
            PlaneAxis { input, output, sampling: Sampling::Sliding(window) }
        });
        if plane_axes.iter().any(|axis| axis.output == 0) {
            return Err(axes.refuse_window(name, [extent, [height, width], padding]));
        }
        Self::new(name, axes, input, plane_axes)
    }

    /// For an output of a given size.
    pub fn sized(
        name: &'static str,
        axes: Axes,
        input: &[usize],
        size: Size2d,
        sampling: Sampling,
    ) -> Result<Self> {
        let input @ [_, _, height, width] = axes.input(name, input)?;
        let size = axes.setting("the output's size", size, 1)?;
        let longest = height.max(width).max(size[0]).max(size[1]);
        if sampling != Sampling::Adaptive && longest > MAX_INTERPOLATED_SIDE {
            let problem =
                format!("takes sides up to {MAX_INTERPOLATED_SIDE}, but one is {longest}");
            return Err(Error::shape(name, problem));
        }
        // A whole plane is pooled fastest as one row.
        let is_global = sampling == Sampling::Adaptive && size == [1, 1];
        let sides = if is_global { [1, height * width] } else { [height, width] };
        Self::new(
            name,
            axes,
            input,
            [0, 1].map(|at| PlaneAxis { input: sides[at], output: size[at], sampling }),
        )
    }

    fn new(name: &'static str, axes: Axes, input: [usize; 4], own: [PlaneAxis; 2]) -> Result<Self> {
        axes.expect_in_limits(
            name,
            "an output",
            [input[0], input[1], own[0].output, own[1].output],
        )?;
        Ok(Self { name, axes, planes: Planes { count: input[1], axes: own } })
    }

    pub fn output_shape(&self, examples: usize) -> Vec<usize> {
        let Planes { count, axes: [height, width] } = self.planes;
        self.axes.narrow([examples, count, height.output, width.output])
    }

    /// The planes of as many examples as `outputs` holds.
    pub fn planes_of(&self, outputs: View<'_>) -> Planes {
        let [height, width] = self.planes.axes;
        Planes { count: outputs.len() / (height.output * width.output), ..self.planes }
    }

    /// An output comes from one plane of its example.
    pub fn provenance(&self, input: Provenance, examples: usize) -> Provenance {
        let (shape, Planes { count, axes: [height, width] }) =
            (self.output_shape(examples), self.planes);
        let planes = input.reshaped(&[examples, count, height.input * width.input]).reduced(2);
        planes.broadcast(&[examples, count, element_count(&shape[2..])]).reshaped(&shape)
    }

    /// Space for the choices of [`max`](Self::max), with a row for each example.
    pub fn new_choices(&self, device: Device, kind: MemoryKind, examples: usize) -> Result<Array> {
        let words = self.planes.count * self.planes.choice_words();
        Array::new(device, kind, DType::U32, &[examples, words])
    }

    pub fn max(
        &self,
        device: Device,
        input: View<'_>,
        signs: Option<View<'_>>,
        out: ViewMut<'_>,
        choices: Option<ViewMut<'_>>,
    ) -> Result<()> {
        let planes = self.planes_of(out.view());
        Ok(device.backend()?.max_pool(MaxPool { planes, input, signs, out, choices })?)
    }

    pub fn max_backward(
        &self,
        device: Device,
        gradient: View<'_>,
        choices: View<'_>,
        out: ViewMut<'_>,
        accumulate: bool,
    ) -> Result<()> {
        let planes = self.planes_of(gradient);
        let arguments = MaxPoolBackward { planes, gradient, choices, out, accumulate };
        Ok(device.backend()?.max_pool_backward(arguments)?)
    }
}

fn window_count(input: usize, window: SlidingWindow, ceil_mode: bool) -> usize {
    let overhang = if ceil_mode { window.stride - 1 } else { 0 };
    let Some(spare) = (input + 2 * window.padding + overhang).checked_sub(window.extent()) else {
        return 0;
    };
    let last = spare / window.stride;
    // As in PyTorch, no window starts after the input.
    if ceil_mode && last * window.stride >= input + window.padding { last } else { last + 1 }
}
