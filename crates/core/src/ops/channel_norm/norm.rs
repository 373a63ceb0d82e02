//! The norm, a residual and an activation as one op. The tape keeps the input. Without a residual,
//! the output is recomputed from it when needed.

use std::sync::Arc;

use super::fitted::{Fitted, Moments};
use super::sets::Statistics;
use crate::DType::F32;
use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::mixing::Provenance;
use crate::context::scope::Scope;
use crate::memory::array::element_count;
use crate::ops::activation::sigmoid_origin;
use crate::ops::{begin_op_on, op_device};
use crate::{Activation, Error, LayerName, Result, Rows, Tensor};

const INPUT: usize = 0;
const RESIDUAL: usize = 3;

/// `activation(x̂ × weight + bias + residual)` for an input `[rows, channels, ..]`.
#[allow(missing_docs, reason = "the formula names them")]
pub struct ChannelNorm<'a> {
    pub statistics: Statistics<'a>,
    /// `[channels]`, as is the bias.
    pub weight: Tensor,
    pub bias: Tensor,
    pub epsilon: f32,
    pub residual: Option<&'a Tensor>,
    pub activation: Option<Activation>,
}

impl ChannelNorm<'_> {
    /// The output takes the input's memory, if neither the tape nor anything else holds that.
    pub fn apply(self, input: Tensor) -> Result<Tensor> {
        let (name, function) = (self.statistics.name(), self.activation.map(Activation::function));
        // Such a derivative would need the residual to be kept.
        let needs_sum = |own: &Activation| {
            self.residual.is_some() && !own.function().differentiates_from_output()
        };
        if let Some(activation) = self.activation.filter(needs_sum) {
            return Self { activation: None, ..self }.apply(input)?.activate(activation);
        }
        let sizes = self.sizes(input.shape())?;
        let known_rows = input.rows().or(self.residual.and_then(Tensor::rows)).cloned();
        let rows = known_rows.clone().unwrap_or_else(|| Rows::examples(sizes[0]));
        let sets = self.statistics.sets(sizes, &rows, self.epsilon)?;
        let device = op_device(&[&self.weight, &input]);
        let typed = [(&input, input.dtype()), (&self.weight, F32), (&self.bias, F32)];
        let residual = self.residual.map(|residual| (residual, residual.dtype()));
        let (_span, op, operands) = begin_op_on(name, device, typed.into_iter().chain(residual))?;
        let op = op.with_rows(known_rows);
        let provenance = Scope::is_traced().then(|| {
            let own = self.provenance(input.provenance(name), sizes, &rows).reshaped(input.shape());
            self.residual.iter().fold(own, |own, residual| own.merged(residual.provenance(name)))
        });
        let saved = op.is_recorded().then(|| operands[INPUT].save()).transpose()?;
        let (values, weights) =
            (operands[INPUT].load()?, [operands[1].save()?, operands[2].save()?]);
        let residual = operands.get(RESIDUAL).map(Tensor::load).transpose()?;
        drop((input, operands));

        let mut moments = Moments::new(&sets, device, sizes)?;
        sets.parts
            .iter()
            .try_for_each(|part| moments.measure(part, values.rows(part.rows.clone())))?;
        let fitted = Arc::new(Fitted::new(sets, moments, (device, weights), function)?);
        let output = fitted.output(Activations, values, residual.as_ref())?;

        let source = saved.as_ref().filter(|_| residual.is_none());
        let recomputable = source.and_then(|saved| fitted.recomputable(&output, saved));
        let activated = residual.and(function).map(|_| output.clone());
        let output = op.finish(output, move |incoming, gradients| {
            let Some(input) = saved.map(|saved| saved.load()).transpose()? else { return Ok(()) };
            let (incoming, means) =
                fitted.begin_backward(&input, activated, incoming, gradients)?;
            let for_residual = gradients.wants(RESIDUAL).then(|| incoming.clone());
            if gradients.wants(INPUT) {
                let (mut out, operands) = match (input.is_writable(), incoming.is_writable()) {
                    (_, true) => (incoming, [Some(input), None]),
                    (true, false) => (input, [None, Some(incoming)]),
                    (false, false) => {
                        let out = input.new_empty(Scratch, input.dtype(), input.shape())?;
                        (out, [Some(input), Some(incoming)])
                    }
                };
                for part in &fitted.parts {
                    let views =
                        operands.each_ref().map(|own| Some(own.as_ref()?.rows(part.rows.clone())));
                    fitted.input_gradient(part, &means, views, out.rows_mut(part.rows.clone()))?;
                }
                drop(operands);
                gradients.add(INPUT, out)?;
            }
            for_residual.map_or(Ok(()), |gradient| gradients.add(RESIDUAL, gradient))
        })?;
        let output = output
            .with_recomputable(recomputable)
            .with_probabilities(function.and_then(sigmoid_origin));
        Ok(provenance.into_iter().fold(output, |output, provenance| output.traced(|| provenance)))
    }

    /// Checks the shapes and settings, and returns the input's sizes as `[rows, channels, plane]`.
    pub(super) fn sizes(&self, input: &[usize]) -> Result<[usize; 3]> {
        let (weight, bias) = (self.weight.shape(), self.bias.shape());
        let refuse = |problem: String| Err(Error::shape(self.statistics.name(), problem));
        let (&[channels @ (1..)], true) = (weight, weight == bias) else {
            return refuse(format!(
                "takes a weight and a bias [channels], with a channel or more, but was given \
                 {weight:?} and {bias:?}"
            ));
        };
        let sizes = match *input {
            [rows, found, ref rest @ ..] if found == channels && !rest.contains(&0) => {
                [rows, channels, element_count(rest)]
            }
            _ => {
                return refuse(format!(
                    "takes [examples, {channels}, ..], with the channels second and no later size \
                     of 0, but was given {input:?}"
                ));
            }
        };
        if let Some(other) = self.residual.map(Tensor::shape).filter(|&other| other != input) {
            return refuse(format!(
                "cannot add a residual {other:?} to {input:?}: they must be alike"
            ));
        }
        self.check_settings(channels).map(|()| sizes)
    }

    fn check_settings(&self, channels: usize) -> Result<()> {
        let refuse = |setting, value: &dyn std::fmt::Display, expected: &str| {
            Err(Error::setting(setting, value, format!("{expected} in {}", LayerName::current())))
        };
        match self.statistics {
            _ if !(self.epsilon > 0.0 && self.epsilon.is_finite()) => {
                refuse("the epsilon", &self.epsilon, "above 0")
            }
            Statistics::ChannelGroups(groups) if !channels.is_multiple_of(groups) => {
                let expected = format!("a divisor of the {channels} channels");
                refuse("the number of groups", &groups, &expected)
            }
            Statistics::ExampleGroups(0, _) => refuse("the examples in a group", &0, "at least 1"),
            Statistics::Batch(Some(running)) | Statistics::ExampleGroups(_, running)
                if !(0.0..=1.0).contains(&running.momentum) =>
            {
                refuse("the momentum", &running.momentum, "from 0 to 1")
            }
            _ => Ok(()),
        }
    }

    /// What the norm's result depends on, as `sizes`.
    pub(super) fn provenance(
        &self,
        input: Provenance,
        sizes: [usize; 3],
        rows: &Rows,
    ) -> Provenance {
        let of_channels =
            |own: &Tensor| own.provenance(self.statistics.name()).reshaped(&[sizes[1], 1]);
        let normalized = self.statistics.provenance(input, sizes, rows);
        normalized.merged(of_channels(&self.weight)).merged(of_channels(&self.bias))
    }
}

impl Tensor {
    /// Normalises each channel of `[examples, channels, ..]` over all examples and positions, then
    /// multiplies by `weight` and adds `bias`, both `[channels]`. The statistics are float32
    /// whatever the input. For running statistics, use the layer `BatchNorm`.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// let (weight, bias) = (Tensor::new([10.0], [1])?, Tensor::new([0.5], [1])?);
    /// let output = Tensor::new([3.0, 7.0], [2, 1])?.batch_norm(&weight, &bias, 1e-12)?;
    /// assert_eq!(output.to_vec()?, [-9.5, 10.5]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn batch_norm(&self, weight: &Self, bias: &Self, epsilon: f32) -> Result<Self> {
        self.channel_norm(Statistics::Batch(None), weight, bias, epsilon)
    }

    /// Divides the channels of `[examples, channels, ..]` into `groups`, and normalises each group
    /// of each example. Then it multiplies by `weight` and adds `bias`, both `[channels]`.
    pub fn group_norm(
        &self,
        groups: usize,
        weight: &Self,
        bias: &Self,
        epsilon: f32,
    ) -> Result<Self> {
        self.channel_norm(Statistics::ChannelGroups(groups), weight, bias, epsilon)
    }

    fn channel_norm(
        &self,
        statistics: Statistics<'_>,
        weight: &Self,
        bias: &Self,
        epsilon: f32,
    ) -> Result<Self> {
        let (weight, bias) = (weight.clone(), bias.clone());
        ChannelNorm { statistics, weight, bias, epsilon, residual: None, activation: None }
            .apply(self.clone())
    }
}
