//! A convolution, a norm, an activation and a max pool as one op, which never holds the
//! convolution's whole output or its gradient.
//!
//! The norm and the activation map each channel monotonically, in the direction of its weight's
//! sign. So the pool can choose before the statistics are known, and only the chosen values are
//! kept. They are all that the backward pass's sums need, since no other position has a gradient.
//! For the rest, it runs the convolution again, a few examples at a time.

use std::sync::Arc;

use tealight_kernels::Reduction;

use super::fitted::{Fitted, Means, Moments};
use super::norm::ChannelNorm;
use super::sets::Part;
use crate::DType::F32;
use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::tape::{Gradients, Opened, Saved};
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::ops::convolution::{CONV2D, ConvPlan, load_conv_weight};
use crate::ops::pooling::PoolPlan;
use crate::ops::window::Axes;
use crate::ops::{begin_op_on, op_device};
use crate::{Activation, ConvOptions, DType, Device, PoolOptions, Result, Rows, Tensor};

const NAME: &str = "conv_norm_pool";
const INPUT: usize = 0;
const CONV_WEIGHT: usize = 3;
const CONV_BIAS: usize = 4;

/// So much of the convolution's output stays in a CPU's last cache between the passes over it.
const CPU_CHUNK_ELEMENTS: usize = 1 << 21;
/// On a GPU, fewer launches matter more.
const GPU_CHUNK_ELEMENTS: usize = 1 << 23;

/// The operands of a `conv2d` but its input.
#[allow(missing_docs, reason = "they are that op's")]
pub struct ConvOperands {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    pub options: ConvOptions,
}

/// The convolution and the pooling, on a few examples at a time.
struct Chunked {
    conv: ConvPlan,
    pool: PoolPlan,
    weight: Saved,
    bias: Option<Saved>,
    device: Device,
    dtype: DType,
}

impl ChannelNorm<'_> {
    /// `max_pool2d` of this norm of `conv2d`. `None` if the three must run one after another, which
    /// is also how each gets to refuse its own bad shapes.
    pub fn apply_between(
        &self,
        input: &Tensor,
        conv: &ConvOperands,
        pool: PoolOptions,
    ) -> Result<Option<Tensor>> {
        let plans = || {
            let conv = ConvPlan::new(CONV2D, input, &conv.weight, conv.bias.as_ref(), conv.options)
                .ok()?;
            Some((conv, PoolPlan::sliding(NAME, Axes::Two, &conv.output_shape(1), pool).ok()?))
        };
        // With dilation a window may lie wholly in the padding, and have nothing to choose.
        let can_pool_first = self.residual.is_none()
            && self.activation.is_none_or(keeps_order)
            && !pool.is_dilated()
            && input.element_count() > 0;
        plans()
            .filter(|_| can_pool_first)
            .map(|plans| self.pool_first(input, conv, plans))
            .transpose()
    }

    fn pool_first(
        &self,
        input: &Tensor,
        of_conv: &ConvOperands,
        (conv, pool): (ConvPlan, PoolPlan),
    ) -> Result<Tensor> {
        let examples = input.shape()[0];
        let sizes = self.sizes(&conv.output_shape(examples))?;
        let rows = input.rows().cloned().unwrap_or_else(|| Rows::examples(examples));
        let sets = self.statistics.sets(sizes, &rows, self.epsilon)?;
        let (device, dtype) =
            (op_device(&[&of_conv.weight, input]), Scope::current().precision.dtype());
        let typed =
            [(input, dtype), (&self.weight, F32), (&self.bias, F32), (&of_conv.weight, dtype)];
        let typed = typed.into_iter().chain(of_conv.bias.as_ref().zip(Some(F32)));
        let (_span, op, operands) = begin_op_on(NAME, device, typed)?;
        let provenance = Scope::is_traced().then(|| {
            let convolved = conv.provenance(input, &of_conv.weight, of_conv.bias.as_ref());
            let convolved = convolved.taken_by(self.statistics.name());
            pool.provenance(self.provenance(convolved, sizes, &rows), examples)
        });
        let (weight, bias) =
            (operands[CONV_WEIGHT].save()?, operands.get(CONV_BIAS).map(Tensor::save));
        let chunked = Chunked { conv, pool, weight, bias: bias.transpose()?, device, dtype };
        let (images, weights) =
            (operands[INPUT].save()?, [operands[1].save()?, operands[2].save()?]);

        let is_conv_wanted = [INPUT, CONV_WEIGHT, CONV_BIAS].into_iter().any(|own| op.wants(own));
        let mut choices =
            is_conv_wanted.then(|| pool.new_choices(device, Activations, examples)).transpose()?;
        let mut chosen = Array::new(device, Activations, dtype, &pool.output_shape(examples))?;
        let mut moments = Moments::new(&sets, device, sizes)?;
        let (loaded, signs) = (chunked.load(&images)?, weights[0].load()?);
        for chunk in chunked.chunks(&sets.parts) {
            let convolved = chunked.convolve(&loaded, &chunk)?;
            moments.measure(&chunk, convolved.view())?;
            let choices = choices.as_mut().map(|all| all.rows_mut(chunk.rows.clone()));
            pool.max(
                device,
                convolved.view(),
                Some(signs.view()),
                chosen.rows_mut(chunk.rows),
                choices,
            )?;
        }
        drop(loaded);

        let function = self.activation.map(Activation::function);
        let fitted = Arc::new(Fitted::new(sets, moments, (device, weights), function)?);
        let saved = op.is_recorded().then(|| Saved::Values(chosen.clone()));
        let output = fitted.output(Activations, chosen, None)?;
        let recomputable = saved.as_ref().and_then(|saved| fitted.recomputable(&output, saved));
        let for_conv = choices.map(|choices| (images, choices));
        let output = op.finish(output, move |incoming, gradients| {
            let Some(chosen) = saved.map(|saved| saved.load()).transpose()? else { return Ok(()) };
            let (incoming, means) = fitted.begin_backward(&chosen, None, incoming, gradients)?;
            drop(chosen);
            let Some((images, choices)) = for_conv else { return Ok(()) };
            chunked.backward((&fitted, &means), &images, [incoming, choices], gradients)
        })?;
        let output = output.with_recomputable(recomputable);
        Ok(provenance.into_iter().fold(output, |output, provenance| output.traced(|| provenance)))
    }
}

/// Whether a larger input gives a larger output, or else one without a gradient.
fn keeps_order(activation: Activation) -> bool {
    match activation {
        Activation::LeakyRelu(slope) | Activation::Elu(slope) => slope >= 0.0,
        other => matches!(other, Activation::Relu | Activation::Tanh | Activation::Softplus),
    }
}

/// The convolution's input, weight and bias.
type Loaded = (Array, Array, Option<Array>);

impl Chunked {
    fn chunks(&self, parts: &[Part]) -> Vec<Part> {
        let elements = if self.device.is_cpu() { CPU_CHUNK_ELEMENTS } else { GPU_CHUNK_ELEMENTS };
        let most = |part: &Part| (elements / (part.shape.channels * part.shape.plane)).max(1);
        parts.iter().flat_map(|part| part.chunks(most(part))).collect()
    }

    fn load(&self, images: &Saved) -> Result<Loaded> {
        let bias = self.bias.as_ref().map(Saved::load).transpose()?;
        Ok((images.load_as(self.dtype)?, load_conv_weight(&self.weight, self.dtype)?, bias))
    }

    fn new_chunk(&self, chunk: &Part) -> Result<Array> {
        Array::new(self.device, Scratch, self.dtype, &self.conv.output_shape(chunk.rows.len()))
    }

    fn convolve(&self, (images, weight, bias): &Loaded, chunk: &Part) -> Result<Array> {
        let (mut out, images) = (self.new_chunk(chunk)?, images.rows(chunk.rows.clone()));
        self.conv.forward(
            self.device,
            images,
            weight.view(),
            bias.as_ref().map(Array::view),
            out.view_mut(),
        )?;
        Ok(out)
    }

    /// `incoming` is the gradient of the norm's result at the chosen positions.
    fn backward(
        &self,
        (fitted, means): (&Fitted, &Means),
        images: &Saved,
        [incoming, choices]: [Array; 2],
        gradients: &mut Gradients<'_>,
    ) -> Result<()> {
        let (Self { conv, pool, device, .. }, loaded) = (self, self.load(images)?);
        let (images, weight, _) = &loaded;
        let mut for_images = gradients.open(INPUT)?;
        for chunk in self.chunks(&fitted.parts) {
            let rows = || chunk.rows.clone();
            let convolved =
                means.depend_on_input().then(|| self.convolve(&loaded, &chunk)).transpose()?;
            let mut gradient = self.new_chunk(&chunk)?;
            pool.max_backward(
                *device,
                incoming.rows(rows()),
                choices.rows(rows()),
                gradient.view_mut(),
                false,
            )?;
            let operands = [convolved.as_ref().map(Array::view), None];
            fitted.input_gradient(&chunk, means, operands, gradient.view_mut())?;
            drop(convolved);

            gradients.write(CONV_WEIGHT, |out, add| {
                conv.weight_gradient(
                    *device,
                    images.rows(rows()),
                    gradient.view(),
                    out.view_mut(),
                    add,
                )
            })?;
            gradients.write(CONV_BIAS, |out, add| {
                let planes = [chunk.shape.examples * chunk.shape.channels, chunk.shape.plane, 1];
                let sums = gradient.reduce(Scratch, Reduction::Sum, planes)?;
                sums.reshaped(&gradient.shape()[..2]).sum_rows_into(out.view_mut(), add)
            })?;
            if let Some(Opened { array, accumulate, .. }) = &mut for_images {
                conv.input_gradient(
                    *device,
                    gradient.view(),
                    weight.view(),
                    array.rows_mut(rows()),
                    *accumulate,
                )?;
            }
        }
        gradients.close(for_images)
    }
}
