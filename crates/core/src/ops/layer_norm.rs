//! Layer normalisation. The tape keeps the input, and the output is recomputed from it when needed.

use tealight_kernels::{
    LayerNorm, LayerNormBackward, LayerNormWeightGradient, Normalized, Residual,
};

use super::dropout::Mask;
use super::{begin_op_on, op_device, row_count};
use crate::MemoryKind::{self, Activations, Scratch};
use crate::autograd::mixing::Provenance;
use crate::autograd::recomputable::Recomputable;
use crate::autograd::tape::Saved;
use crate::memory::array::Array;
use crate::{DType, Error, LayerName, Result, Tensor};

const NAME: &str = "layer_norm";

struct Norm {
    weight: Saved,
    bias: Saved,
    epsilon: f32,
}

impl Norm {
    /// Returns the output, and the statistics `[rows, 2]`.
    fn run(
        &self,
        kind: MemoryKind,
        input: &Array,
        residual: Option<Residual<'_>>,
    ) -> Result<(Array, Array)> {
        let dtype = residual.as_ref().map_or(input.dtype(), |residual| residual.sum.view().dtype());
        let mut output = input.new_empty(kind, dtype, input.shape())?;
        let mut statistics = input.new_empty(kind, DType::F32, &[row_count(input.shape()), 2])?;
        input.backend().layer_norm(LayerNorm {
            input: input.view(),
            residual,
            weight: self.weight.load()?.view(),
            bias: self.bias.load()?.view(),
            epsilon: self.epsilon,
            statistics: statistics.view_mut(),
            out: output.view_mut(),
        })?;
        Ok((output, statistics))
    }
}

impl Tensor {
    /// Normalises the last dimension to a mean of 0 and a variance of 1, then multiplies by
    /// `weight` and adds `bias`, both `[width]`. The statistics are float32 whatever the input.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// let (weight, bias) = (Tensor::new([1.0, 10.0], [2])?, Tensor::new([0.0, 0.5], [2])?);
    /// let output = Tensor::new([3.0, 7.0], [1, 2])?.layer_norm(&weight, &bias, 1e-12)?;
    /// assert_eq!(output.to_vec()?, [-1.0, 10.5]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn layer_norm(&self, weight: &Self, bias: &Self, epsilon: f32) -> Result<Self> {
        self.add_and_normalize(None, [weight, bias], epsilon)
    }

    /// `self.dropout(dropout)?.add(residual)?.layer_norm(..)` in one pass, for equal shapes. Two
    /// float types give float32.
    pub fn add_layer_norm(
        &self,
        dropout: f32,
        residual: &Self,
        weight: &Self,
        bias: &Self,
        epsilon: f32,
    ) -> Result<Self> {
        if self.shape() != residual.shape() {
            let (own, other) = (self.shape(), residual.shape());
            let problem = format!("cannot add a residual {other:?} to {own:?}: they must be alike");
            return Err(Error::shape(NAME, problem));
        }
        // The fused mask has a key for each index of the first dimension, so it needs a matrix.
        let (input, dropout) = match self.shape() {
            [_, _] => (self.clone(), dropout),
            _ => (self.dropout(dropout)?, 0.0),
        };
        input.add_and_normalize(Some((residual, dropout)), [weight, bias], epsilon)
    }

    fn add_and_normalize(
        &self,
        residual: Option<(&Self, f32)>,
        [weight, bias]: [&Self; 2],
        epsilon: f32,
    ) -> Result<Self> {
        let (&[width @ (1..)], true) = (weight.shape(), weight.shape() == bias.shape()) else {
            let (weight, bias) = (weight.shape(), bias.shape());
            let problem = format!(
                "takes a weight and a bias [width], with a width above 0, but was given \
                 {weight:?} and {bias:?}"
            );
            return Err(Error::shape(NAME, problem));
        };
        if !(epsilon > 0.0 && epsilon.is_finite()) {
            let expected = format!("above 0 in {}", LayerName::current());
            return Err(Error::setting("the epsilon", epsilon, expected));
        }
        self.floats(NAME)?.expect_width(NAME, width)?;
        let device = op_device(&[weight, self]);
        let typed = [(self, self.dtype()), (weight, DType::F32), (bias, DType::F32)];
        let typed =
            typed.into_iter().chain(residual.map(|(residual, _)| (residual, residual.dtype())));
        let (_span, op, operands) = begin_op_on(NAME, device, typed)?;
        let rows = self.rows().or(residual.and_then(|(residual, _)| residual.rows()));
        let mask = Mask::draw(residual.map_or(0.0, |(_, dropout)| dropout), device, || {
            rows.ok_or_else(|| Error::missing_rows("dropout"))
        })?;

        let masked_rows = rows.filter(|_| mask.is_some());
        let norm = Norm { weight: operands[1].save()?, bias: operands[2].save()?, epsilon };
        let input = operands[0].load()?;
        let (normalized, (output, statistics)) = match operands.get(3) {
            None => (operands[0].save()?, norm.run(Activations, &input, None)?),
            Some(residual) => {
                let values = residual.load()?;
                let dtype =
                    if values.dtype() == input.dtype() { input.dtype() } else { DType::F32 };
                let mut sum = input.new_empty(Activations, dtype, input.shape())?;
                let dropout = mask.as_ref().map(Mask::arguments);
                let residual = Residual { values: values.view(), dropout, sum: sum.view_mut() };
                let results = norm.run(Activations, &input, Some(residual))?;
                (Saved::Values(sum), results)
            }
        };

        let weight = norm.weight.clone();
        let recompute = move |rows: Array| Ok(norm.run(Scratch, &rows, None)?.0);
        let recomputable =
            op.is_recorded().then(|| Recomputable::new(&output, &normalized, recompute)).flatten();
        let output = op.finish(output, move |incoming, gradients| {
            let (input, backend) = (normalized.load()?, incoming.backend());
            let rows = Normalized { width, input: input.view(), statistics: statistics.view() };
            let incoming = incoming.reshaped(&[input.len() / width, width]);
            gradients.write(1, |out, accumulate| {
                let (gradient, out) = (incoming.view(), out.view_mut());
                let arguments = LayerNormWeightGradient { rows, gradient, out, accumulate };
                Ok(backend.layer_norm_weight_gradient(arguments)?)
            })?;
            gradients.write(2, |out, add| incoming.sum_rows_into(out.view_mut(), add))?;
            if !gradients.wants(0) && !gradients.wants(3) {
                return Ok(());
            }
            let mut gradient = incoming.writable(Scratch)?;
            backend.layer_norm_backward(LayerNormBackward {
                rows,
                weight: weight.load()?.view(),
                gradient: gradient.view_mut(),
            })?;
            drop((input, normalized));
            let mut masked = gradient.clone();
            if let Some(mask) = mask.filter(|_| gradients.wants(0)) {
                masked = gradient.new_empty(Scratch, gradient.dtype(), gradient.shape())?;
                mask.apply(Some(&gradient), &mut masked)?;
            }
            gradients.add(0, masked)?;
            gradients.add(3, gradient)
        })?;
        Ok(output.with_rows_unchecked(rows.cloned()).with_recomputable(recomputable).traced(|| {
            let [input, weight, bias] = [0, 1, 2].map(|index| operands[index].provenance(NAME));
            let sum = operands[3..]
                .iter()
                .fold(input, |sum, residual| sum.merged(residual.provenance(NAME)));
            let sum = masked_rows.into_iter().fold(sum, Provenance::with_random_numbers);
            sum.reduced_last().merged(weight).merged(bias)
        }))
    }
}
