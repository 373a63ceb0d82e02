//! A convolution's checked sizes, and its three passes over any number of examples.

use tealight_kernels::{
    Conv, ConvGeometry, ConvInputGradient, ConvPass, ConvWeightGradient, Strided, StridedCopy,
    View, ViewMut,
};

use super::ConvOptions;
use crate::MemoryKind::Scratch;
use crate::autograd::mixing::Provenance;
use crate::memory::array::{Array, element_count};
use crate::ops::window::{Axes, extent_of, refuse_setting};
use crate::{DType, Device, Error, Result, Size2d, Tensor};

/// Which of the four convolutions an op is.
#[derive(Clone, Copy)]
pub(in crate::ops) struct ConvKind {
    pub name: &'static str,
    pub axes: Axes,
    pub is_transposed: bool,
}

/// The passes take views of any whole number of examples.
#[derive(Clone, Copy)]
pub(in crate::ops) struct ConvPlan {
    kind: ConvKind,
    /// For one example. A transposed convolution's input is the geometry's output.
    geometry: ConvGeometry,
}

impl ConvPlan {
    pub fn new(
        kind: ConvKind,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Result<Self> {
        let ConvKind { name, axes, is_transposed } = kind;
        input.expect_floats(name)?;
        let [examples, channels, height, width] = axes.input(name, input.shape())?;
        let (outputs, kernel) = weight_sizes(kind, input.shape(), weight.shape(), options.groups)?;
        if let Some(bias) = bias.map(Tensor::shape).filter(|&bias| bias != [outputs]) {
            let problem =
                format!("takes a bias for each of {outputs} channels, but was given {bias:?}");
            return Err(Error::shape(name, problem));
        }
        let geometry = ConvGeometry {
            groups: options.groups,
            stride: axes.setting("the stride", options.stride, 1)?,
            padding: axes.setting("the padding", options.padding.unwrap_or(0.into()), 0)?,
            dilation: axes.setting("the dilation", options.dilation, 1)?,
            ..ConvGeometry::new([1, channels, height, width], outputs, kernel)
        };
        let sized = if is_transposed { transposed } else { forward };
        let plan = Self { kind, geometry: sized(kind, geometry, options)? };
        let [_, channels, height, width] = plan.shapes()[1];
        axes.expect_in_limits(name, "an output", [examples, channels, height, width]).map(|()| plan)
    }

    /// Of one example's input and output.
    fn shapes(&self) -> [[usize; 4]; 2] {
        let (large, small) = (self.geometry.input_shape(), self.geometry.output_shape());
        if self.kind.is_transposed { [small, large] } else { [large, small] }
    }

    pub fn output_shape(&self, examples: usize) -> Vec<usize> {
        let [_, channels, height, width] = self.shapes()[1];
        self.kind.axes.narrow([examples, channels, height, width])
    }

    /// An output comes from its example's channels of one group, and from that group's weights.
    pub fn provenance(&self, input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Provenance {
        let (examples, groups) = (input.shape()[0], self.geometry.groups);
        let by_group = |operand: &Tensor, count, len: usize| {
            operand.provenance(self.kind.name).reshaped(&[count, groups, len / groups]).reduced(2)
        };
        let [input_len, output_len] = self.shapes().map(|shape| element_count(&shape));
        let weights =
            [weight].into_iter().chain(bias).map(|own| by_group(own, 1, own.element_count()));
        let merged = weights.fold(by_group(input, examples, input_len), Provenance::merged);
        let spread = merged.broadcast(&[examples, groups, output_len / groups]);
        spread.reshaped(&self.output_shape(examples))
    }

    pub fn forward(
        &self,
        device: Device,
        input: View<'_>,
        weight: View<'_>,
        bias: Option<View<'_>>,
        out: ViewMut<'_>,
    ) -> Result<()> {
        self.convolve(device, self.kind.is_transposed, [input, weight], bias, out, false)
    }

    pub fn input_gradient(
        &self,
        device: Device,
        gradient: View<'_>,
        weight: View<'_>,
        out: ViewMut<'_>,
        accumulate: bool,
    ) -> Result<()> {
        self.convolve(device, !self.kind.is_transposed, [gradient, weight], None, out, accumulate)
    }

    pub fn weight_gradient(
        &self,
        device: Device,
        input: View<'_>,
        gradient: View<'_>,
        out: ViewMut<'_>,
        accumulate: bool,
    ) -> Result<()> {
        // A weight that is no parameter may be of 16 bits, and the kernel sums only into float32.
        if out.view().dtype() != DType::F32 {
            let mut sums = Array::new(device, Scratch, DType::F32, &[out.view().len()])?;
            self.weight_gradient(device, input, gradient, sums.view_mut(), false)?;
            let (shape, source) = (sums.shape(), Strided { data: sums.view(), strides: &[1] });
            let arguments = StridedCopy { shape, source, out, out_strides: &[1], accumulate };
            return Ok(sums.backend().copy(arguments)?);
        }
        let [input, gradient] =
            if self.kind.is_transposed { [gradient, input] } else { [input, gradient] };
        let (geometry, mut scratch) = self.prepare(device, ConvPass::WeightGradient, input)?;
        let (backend, scratch) = (scratch.backend(), scratch.view_mut());
        let arguments = ConvWeightGradient { geometry, input, gradient, scratch, out, accumulate };
        Ok(backend.conv_weight_gradient(arguments)?)
    }

    /// From the geometry's input to its output, or the other way.
    fn convolve(
        &self,
        device: Device,
        is_reversed: bool,
        [source, weight]: [View<'_>; 2],
        bias: Option<View<'_>>,
        out: ViewMut<'_>,
        accumulate: bool,
    ) -> Result<()> {
        let (geometry, mut scratch) = match is_reversed {
            true => self.prepare(device, ConvPass::InputGradient, out.view())?,
            false => self.prepare(device, ConvPass::Forward, source)?,
        };
        let (backend, scratch) = (scratch.backend(), scratch.view_mut());
        if !is_reversed {
            let input = source;
            return Ok(backend.conv(Conv {
                geometry,
                input,
                weight,
                bias,
                scratch,
                out,
                accumulate,
            })?);
        }
        let gradient = source;
        let arguments =
            ConvInputGradient { geometry, gradient, weight, bias, scratch, out, accumulate };
        Ok(backend.conv_input_gradient(arguments)?)
    }

    /// The geometry for as many examples as `images` has of its input, and the pass's scratch space.
    fn prepare(
        &self,
        device: Device,
        pass: ConvPass,
        images: View<'_>,
    ) -> Result<(ConvGeometry, Array)> {
        let batch = images.len() / element_count(&self.geometry.input_shape());
        let geometry = ConvGeometry { batch, ..self.geometry };
        let len = device.backend()?.conv_scratch_len(&geometry, pass);
        Ok((geometry, Array::new(device, Scratch, DType::F32, &[len])?))
    }
}

/// Checks that the weight fits the input, and returns the output's channels and the kernel's size.
fn weight_sizes(
    ConvKind { name, axes, is_transposed }: ConvKind,
    input: &[usize],
    weight: &[usize],
    groups: usize,
) -> Result<(usize, [usize; 2])> {
    if groups == 0 {
        return Err(refuse_setting("the number of groups", groups, "above 0"));
    }
    let Some([first, second, height, width]) = axes.widen(weight).filter(|own| !own.contains(&0))
    else {
        let channels =
            if is_transposed { "inputs, outputs / groups" } else { "outputs, inputs / groups" };
        let problem = format!(
            "takes a weight [{channels}, {}], with no size of 0, but was given {weight:?}",
            axes.names()
        );
        return Err(Error::shape(name, problem));
    };
    let whole = second.saturating_mul(groups);
    let [inputs, outputs] = if is_transposed { [first, whole] } else { [whole, first] };
    if let Some(odd) = [input[1], first].iter().find(|count| !count.is_multiple_of(groups)) {
        return Err(Error::shape(
            name,
            format!("cannot split {odd} channels into {groups} groups"),
        ));
    }
    if input[1] != inputs {
        let problem = format!(
            "takes {inputs} channels for the weight {weight:?}, but was given {input:?}, which it \
             reads as [examples, channels, {}]",
            axes.names()
        );
        return Err(Error::shape(name, problem));
    }
    Ok((outputs, [height, width]))
}

/// Completes the geometry of a convolution that is not transposed.
fn forward(kind: ConvKind, geometry: ConvGeometry, options: ConvOptions) -> Result<ConvGeometry> {
    let extent = extent_of(geometry.kernel, geometry.dilation)?;
    if options.output_padding != 0.into() {
        let expected = "0 unless the convolution is transposed";
        return Err(refuse_setting("the output padding", options.output_padding, expected));
    }
    if options.padding.is_none() {
        if geometry.stride != [1, 1] {
            return Err(refuse_setting("the stride", options.stride, "1 with `same_padding`"));
        }
        let padding = extent.map(|extent| (extent - 1) / 2);
        return Ok(ConvGeometry { padding, output_size: geometry.input_size, ..geometry });
    }
    let fitted = geometry.fitted();
    if fitted.output_size.contains(&0) {
        return Err(kind
            .axes
            .refuse_window(kind.name, [extent, fitted.input_size, fitted.padding]));
    }
    Ok(fitted)
}

/// The geometry of the convolution that takes a transposed one's output to its input.
fn transposed(kind: ConvKind, own: ConvGeometry, options: ConvOptions) -> Result<ConvGeometry> {
    let (ConvKind { name, axes, .. }, extent) = (kind, extent_of(own.kernel, own.dilation)?);
    if options.padding.is_none() {
        return Err(refuse_setting("the padding", "same", "a number for a transposed convolution"));
    }
    let extra = axes.setting("the output padding", options.output_padding, 0)?;
    if (0..2).any(|axis| extra[axis] >= own.stride[axis].max(own.dilation[axis])) {
        let expected = "below the stride or the dilation";
        return Err(refuse_setting("the output padding", options.output_padding, expected));
    }
    let uncut = [0, 1].map(|at| (own.input_size[at] - 1) * own.stride[at] + extent[at] + extra[at]);
    let size = [0, 1].map(|axis| uncut[axis].saturating_sub(2 * own.padding[axis]));
    if size.contains(&0) {
        let (uncut, padding) = (axes.show(uncut), options.padding.unwrap_or(Size2d::from(0)));
        let problem =
            format!("has nothing left of an output of {uncut} after a padding of {padding}");
        return Err(Error::shape(name, problem));
    }
    Ok(ConvGeometry {
        input_channels: own.output_channels,
        output_channels: own.input_channels,
        input_size: size,
        output_size: own.input_size,
        ..own
    })
}
