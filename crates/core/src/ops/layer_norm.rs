//! Layer and RMS normalisation. The tape keeps the input, and the output is recomputed from it when needed.

use tealight_kernels::{
    LayerNorm, LayerNormBackward, LayerNormWeightGradient, Normalized, Residual,
};

use super::dropout::Mask;
use super::epilogue::product_gradient;
use super::{Epilogue, begin_op_on, op_device};
use crate::MemoryKind::{self, Activations, Scratch};
use crate::autograd::mixing::Provenance;
use crate::autograd::recomputable::Recomputable;
use crate::autograd::tape::{Opened, Saved};
use crate::memory::array::Array;
use crate::{DType, Error, LayerName, Result, Tensor};

const NAME: &str = "layer_norm";
const RMS_NAME: &str = "rms_norm";

struct Norm {
    weight: Saved,
    /// `None` for an RMS norm.
    bias: Option<Saved>,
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
        let (weight, bias) =
            (self.weight.load()?, self.bias.as_ref().map(Saved::load).transpose()?);
        let mut statistics = input.new_empty(kind, DType::F32, &[input.len() / weight.len(), 2])?;
        input.backend().layer_norm(LayerNorm {
            input: input.view(),
            residual,
            weight: weight.view(),
            bias: bias.as_ref().map(Array::view),
            epsilon: self.epsilon,
            statistics: statistics.view_mut(),
            out: output.view_mut(),
        })?;
        Ok((output, statistics))
    }
}

/// What is added to a norm's input: `dropout(input + bias) + residual`.
#[derive(Clone, Copy)]
struct Addends<'a> {
    residual: &'a Tensor,
    bias: Option<&'a Tensor>,
    dropout: f32,
}

impl Epilogue<'_> {
    /// [`apply`](Self::apply) and then [`Tensor::layer_norm`], in one pass if there is a residual of
    /// the product's shape and no activation.
    pub fn apply_and_normalize(
        self,
        product: Tensor,
        weight: &Tensor,
        bias: &Tensor,
        epsilon: f32,
    ) -> Result<Tensor> {
        let (Some(residual), None) = (self.residual, self.activation) else {
            return self.apply(product)?.layer_norm(weight, bias, epsilon);
        };
        if product.shape() != residual.shape() {
            let (own, other) = (product.shape(), residual.shape());
            let problem = format!("cannot add a residual {other:?} to {own:?}: they must be alike");
            return Err(Error::shape(NAME, problem));
        }
        // The fused mask has a key for each index of the first dimension, so it needs a matrix.
        let (input, addends) = if product.shape().len() == 2 || self.dropout == 0.0 {
            (product, Addends { residual, bias: self.bias, dropout: self.dropout })
        } else {
            let dropped = Self { residual: None, ..self }.apply(product)?;
            (dropped, Addends { residual, bias: None, dropout: 0.0 })
        };
        input.add_and_normalize(Some(addends), weight, Some(bias), epsilon)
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
        self.add_and_normalize(None, weight, Some(bias), epsilon)
    }

    /// Divides the last dimension by its root mean square, `√(mean(x²) + epsilon)`, then multiplies
    /// by `weight`, which is `[width]`. The arithmetic is float32 whatever the input.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// let weight = Tensor::new([1.0, 10.0], [2])?;
    /// assert_eq!(Tensor::new([4.0, -4.0], [1, 2])?.rms_norm(&weight, 1e-12)?.to_vec()?, [1.0, -10.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn rms_norm(&self, weight: &Self, epsilon: f32) -> Result<Self> {
        if let &[width] = weight.shape() {
            self.floats(RMS_NAME)?.expect_width(RMS_NAME, width)?;
        }
        self.rms_norm_heads(weight, epsilon)
    }

    /// [`rms_norm`](Self::rms_norm) of each head of `[.., heads × head_width]`, with one `weight`
    /// `[head_width]` for all of them.
    pub fn rms_norm_heads(&self, weight: &Self, epsilon: f32) -> Result<Self> {
        self.add_and_normalize(None, weight, None, epsilon)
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
        let epilogue = Epilogue { dropout, residual: Some(residual), ..Epilogue::default() };
        epilogue.apply_and_normalize(self.clone(), weight, bias, epsilon)
    }

    fn add_and_normalize(
        &self,
        addends: Option<Addends<'_>>,
        weight: &Self,
        bias: Option<&Self>,
        epsilon: f32,
    ) -> Result<Self> {
        let (name, is_centred) = (if bias.is_some() { NAME } else { RMS_NAME }, bias.is_some());
        let width = self.norm_width(weight, bias)?;
        if !(epsilon > 0.0 && epsilon.is_finite()) {
            let expected = format!("above 0 in {}", LayerName::current());
            return Err(Error::setting("the epsilon", epsilon, expected));
        }
        let device = op_device(&[weight, self]);
        let typed = [(self, self.dtype()), (weight, DType::F32)]
            .into_iter()
            .chain(bias.zip(Some(DType::F32)));
        let (residual, input_bias) =
            (addends.map(|own| own.residual), addends.and_then(|own| own.bias));
        let typed = typed.chain(residual.map(|residual| (residual, residual.dtype())));
        let typed = typed.chain(input_bias.zip(Some(DType::F32)));
        let (_span, op, operands) = begin_op_on(name, device, typed)?;
        let rows = self.rows().or(residual.and_then(Self::rows));
        let mask = Mask::draw(addends.map_or(0.0, |own| own.dropout), device, || {
            rows.ok_or_else(|| Error::missing_rows("dropout"))
        })?;

        let masked_rows = rows.filter(|_| mask.is_some());
        let bias = operands.get(2).map(Self::save).transpose()?;
        let norm = Norm { weight: operands[1].save()?, bias, epsilon };
        let input = operands[0].load()?;
        let (normalized, (output, statistics)) = match operands.get(3) {
            None => (operands[0].save()?, norm.run(Activations, &input, None)?),
            Some(residual) => {
                let values = residual.load()?;
                let dtype =
                    if values.dtype() == input.dtype() { input.dtype() } else { DType::F32 };
                let mut sum = input.new_empty(Activations, dtype, input.shape())?;
                let dropout = mask.as_ref().map(Mask::arguments);
                let input_bias = operands.get(4).map(Self::load).transpose()?;
                let bias = input_bias.as_ref().map(Array::view);
                let residual =
                    Residual { values: values.view(), bias, dropout, sum: sum.view_mut() };
                let results = norm.run(Activations, &input, Some(residual))?;
                (Saved::Values(sum), results)
            }
        };

        let (weight, input_type) = (norm.weight.clone(), input.dtype());
        // A card adds the gradient of a residual that passes the norm by, which saves it a kernel.
        let takes_addend = !device.is_cpu() && residual.is_none();
        let recompute = move |rows: Array| Ok(norm.run(Scratch, &rows, None)?.0);
        let recomputable =
            op.is_recorded().then(|| Recomputable::new(&output, &normalized, recompute)).flatten();
        let output = op.finish(output, move |incoming, gradients| {
            let (input, backend) = (normalized.load()?, incoming.backend());
            let rows = Normalized { width, input: input.view(), statistics: statistics.view() };
            let incoming = incoming.reshaped(&[input.len() / width, width]);
            if let Some(mut for_weight) = gradients.open(1)? {
                let mut for_bias = gradients.open(2)?;
                backend.layer_norm_weight_gradient(LayerNormWeightGradient {
                    rows,
                    gradient: incoming.view(),
                    out: for_weight.array.view_mut(),
                    accumulate: for_weight.accumulate,
                    bias: for_bias.as_mut().map(Opened::sums),
                })?;
                [Some(for_weight), for_bias]
                    .into_iter()
                    .try_for_each(|own| gradients.close(own))?;
            } else {
                gradients.write(2, |out, add| incoming.sum_rows_into(out.view_mut(), add))?;
            }
            if ![0, 3, 4].into_iter().any(|input| gradients.wants(input)) {
                return Ok(());
            }
            let addend = takes_addend.then(|| gradients.take(0)).flatten();
            let mut gradient = incoming.writable(Scratch)?;
            backend.layer_norm_backward(LayerNormBackward {
                rows,
                weight: weight.load()?.view(),
                is_centred,
                gradient: gradient.view_mut(),
                addend: addend.as_ref().map(Array::view),
            })?;
            drop((input, normalized, addend));
            let mut masked = gradient.clone();
            if gradients.wants(4) {
                masked =
                    product_gradient(masked, input_type, None, mask.as_ref(), &[4], gradients)?;
            } else if let Some(mask) = mask.filter(|_| gradients.wants(0)) {
                masked = gradient.new_empty(Scratch, gradient.dtype(), gradient.shape())?;
                mask.apply(Some(&gradient), &mut masked)?;
            }
            gradients.add(0, masked)?;
            gradients.add(3, gradient)
        })?;
        Ok(output.with_rows_unchecked(rows.cloned()).with_recomputable(recomputable).traced(|| {
            let own = |operand: &Self| operand.provenance(name);
            let sum = operands.iter().skip(3).map(own).fold(own(&operands[0]), Provenance::merged);
            let sum = masked_rows.into_iter().fold(sum, Provenance::with_random_numbers);
            let heads = sum.reshaped(&[self.element_count() / width, width]);
            let parameters = operands.iter().skip(1).take(2).map(own);
            parameters.fold(heads.reduced_last(), Provenance::merged).reshaped(self.shape())
        }))
    }

    /// Checks the shapes, and returns the number of features that are normalised together.
    fn norm_width(&self, weight: &Self, bias: Option<&Self>) -> Result<usize> {
        let (own, weight) = (self.shape(), weight.shape());
        match (weight, bias.map(Self::shape)) {
            (&[width @ (1..)], Some(bias)) if bias == weight => {
                self.floats(NAME)?.expect_width(NAME, width).map(|()| width)
            }
            (_, Some(bias)) => {
                let problem = format!(
                    "takes a weight and a bias [width], with a width above 0, but was given \
                     {weight:?} and {bias:?}"
                );
                Err(Error::shape(NAME, problem))
            }
            (&[width @ (1..)], None) if own.last().is_some_and(|last| last % width == 0) => {
                Ok(width)
            }
            (_, None) => {
                let problem = format!(
                    "takes a weight [width], with a width above 0 that divides the last dimension, \
                     but was given {weight:?} for {own:?}"
                );
                Err(Error::shape(RMS_NAME, problem))
            }
        }
    }
}
