//! Convolutions. The tape keeps the input only if the weight wants a gradient.

mod options;
mod plan;

pub use options::ConvOptions;
pub(super) use plan::{ConvKind, ConvPlan};
use tealight_kernels::Reduction;

use super::window::Axes;
use super::{begin_op_on, op_device};
use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::tape::Saved;
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::{DType, MemoryKind, Result, Tensor};

pub(super) const CONV2D: ConvKind =
    ConvKind { name: "conv2d", axes: Axes::Two, is_transposed: false };

/// The weight for a convolution of `dtype`. In float32, the CPU reads one that is in its file as it
/// is stored.
pub(super) fn load_conv_weight(weight: &Saved, dtype: DType) -> Result<Array> {
    match weight {
        Saved::Parameter(parameter, _) if weight.slice_height(dtype).is_some() => {
            let stored = weight.load_for_product(0..parameter.shape()[0], dtype)?;
            if dtype == DType::F32 { Ok(stored) } else { stored.cast(MemoryKind::Scratch, dtype) }
        }
        _ => weight.load_as(dtype),
    }
}

impl Tensor {
    /// PyTorch's convolution of `[examples, inputs, height, width]` to `[examples, outputs, ..]`.
    /// `weight` is `[outputs, inputs / groups, height, width]`, and `bias` is `[outputs]`.
    ///
    /// The operands take the pass's precision, and the sums are float32.
    ///
    /// ```
    /// # use tealight_core::{ConvOptions, Tensor};
    /// let image = Tensor::new([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [1, 1, 2, 3])?;
    /// let sums = image.conv2d(&Tensor::new([1.0; 4], [1, 1, 2, 2])?, None, ConvOptions::new())?;
    /// assert_eq!((sums.shape(), sums.to_vec()?), (&[1, 1, 1, 2][..], vec![12.0, 16.0]));
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn conv2d(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions) -> Result<Self> {
        self.convolve(CONV2D, weight, bias, options)
    }

    /// [`conv2d`](Self::conv2d) for `[examples, inputs, length]`, with a weight
    /// `[outputs, inputs / groups, length]`.
    pub fn conv1d(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions) -> Result<Self> {
        self.convolve(ConvKind { name: "conv1d", axes: Axes::One, ..CONV2D }, weight, bias, options)
    }

    /// The transpose of [`conv2d`](Self::conv2d), whose stride enlarges the image. `weight` is
    /// `[inputs, outputs / groups, height, width]`. Each side becomes
    /// `(side − 1) × stride − 2 × padding + dilation × (kernel − 1) + output_padding + 1`.
    pub fn conv_transpose2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: ConvOptions,
    ) -> Result<Self> {
        let kind = ConvKind { name: "conv_transpose2d", axes: Axes::Two, is_transposed: true };
        self.convolve(kind, weight, bias, options)
    }

    /// [`conv_transpose2d`](Self::conv_transpose2d) for `[examples, inputs, length]`, with a weight
    /// `[inputs, outputs / groups, length]`.
    pub fn conv_transpose1d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: ConvOptions,
    ) -> Result<Self> {
        let kind = ConvKind { name: "conv_transpose1d", axes: Axes::One, is_transposed: true };
        self.convolve(kind, weight, bias, options)
    }

    fn convolve(
        &self,
        kind: ConvKind,
        weight: &Self,
        bias: Option<&Self>,
        options: ConvOptions,
    ) -> Result<Self> {
        let plan = ConvPlan::new(kind, self, weight, bias, options)?;
        let (device, dtype) = (op_device(&[weight, self]), Scope::current().precision.dtype());
        let typed = [(self, dtype), (weight, dtype)].into_iter().chain(bias.zip(Some(DType::F32)));
        let (_span, op, operands) = begin_op_on(kind.name, device, typed)?;
        let (input, weight) = (operands[0].save()?, operands[1].save()?);

        let shape = plan.output_shape(self.shape()[0]);
        let mut output = Array::new(device, Activations, dtype, &shape)?;
        plan.forward(
            device,
            input.load_as(dtype)?.view(),
            load_conv_weight(&weight, dtype)?.view(),
            operands.get(2).map(Self::load).transpose()?.as_ref().map(Array::view),
            output.view_mut(),
        )?;

        let (input, weight) = (op.wants(1).then_some(input), op.wants(0).then_some(weight));
        let output = op.finish(output, move |incoming, gradients| {
            // The weight's gradient comes first, so that the input's can reuse the input's memory.
            if let Some(saved) = input {
                let input = saved.load_as(dtype)?;
                gradients.write(1, |out, add| {
                    plan.weight_gradient(device, input.view(), incoming.view(), out.view_mut(), add)
                })?;
            }
            if let Some(saved) = weight {
                let weight = load_conv_weight(&saved, dtype)?;
                gradients.write(0, |out, add| {
                    plan.input_gradient(device, incoming.view(), weight.view(), out.view_mut(), add)
                })?;
            }
            gradients.write(2, |out, add| {
                let planes = [shape[0] * shape[1], shape[2..].iter().product(), 1];
                let sums = incoming.reduce(Scratch, Reduction::Sum, planes)?;
                sums.reshaped(&shape[..2]).sum_rows_into(out.view_mut(), add)
            })
        })?;
        Ok(output.traced(|| plan.provenance(self, &operands[1], bias)))
    }
}
