//! A norm whose statistics are known, and the kernel calls of its two passes.

use std::sync::Arc;

use tealight_kernels::{
    Function, NormGradient, NormMap, NormShape, Normalize, NormalizeBackward, PlaneGradients,
    PlaneMoments, SetGradients, SetMoments, View, ViewMut,
};

use super::sets::{Part, Sets, Statistics};
use crate::DType::F32;
use crate::MemoryKind::{self, Activations, Scratch};
use crate::autograd::recomputable::Recomputable;
use crate::autograd::tape::{Gradients, Saved};
use crate::memory::array::Array;
use crate::{Device, Parameter, Result};

/// The places of the norm's weight and bias among an op's operands.
pub(super) const WEIGHT: usize = 1;
pub(super) const BIAS: usize = 2;

/// Each plane's moments, `[rows, channels, 2]`, unless the statistics are given.
pub(super) struct Moments(Option<Array>);

impl Moments {
    pub fn new(sets: &Sets<'_>, device: Device, [rows, channels, _]: [usize; 3]) -> Result<Self> {
        let is_needed = !matches!(sets.statistics, Statistics::Running(_));
        let moments = is_needed.then(|| Array::new(device, Scratch, F32, &[rows, channels, 2]));
        moments.transpose().map(Self)
    }

    /// `input` holds the rows of `part`.
    pub fn measure(&mut self, part: &Part, input: View<'_>) -> Result<()> {
        let Some(moments) = &mut self.0 else { return Ok(()) };
        let (backend, out) = (moments.backend(), moments.rows_mut(part.rows.clone()));
        Ok(backend.plane_moments(PlaneMoments { plane: part.shape.plane, input, out })?)
    }
}

pub(super) struct Fitted {
    pub parts: Vec<Part>,
    /// The matrix of all sets, as is the variance.
    mean: Array,
    variance: Array,
    /// Whether those two depend on the input.
    is_of_input: bool,
    epsilon: f32,
    weight: Saved,
    bias: Saved,
    function: Option<Function>,
}

/// Per set, what the statistics take out of the input's gradient. `None` if they are constants.
pub(super) struct Means(Option<[Array; 2]>);

impl Means {
    pub fn depend_on_input(&self) -> bool {
        self.0.is_some()
    }
}

impl Fitted {
    /// Merges the moments, and tells the running statistics of the result.
    pub fn new(
        Sets { parts, statistics, epsilon, observers }: Sets<'_>,
        Moments(moments): Moments,
        (device, [weight, bias]): (Device, [Saved; 2]),
        function: Option<Function>,
    ) -> Result<Self> {
        let [mean, variance] = match (&moments, statistics) {
            (None, Statistics::Running(running)) => {
                let load = |own: &Parameter| own.load()?.to_device(Scratch, device);
                let as_row = |own: Array| own.window(0, &[1, own.len()]);
                [load(&running.mean)?, load(&running.variance)?].map(as_row)
            }
            _ => new_pair(device, Activations, &matrix_of(&parts))?,
        };
        let is_of_input = moments.is_some();
        let mut own = Self { parts, mean, variance, is_of_input, epsilon, weight, bias, function };
        let Some(moments) = moments else { return Ok(own) };
        for Part { shape, rows, sets } in &own.parts {
            moments.backend().set_moments(SetMoments {
                shape: *shape,
                moments: moments.rows(rows.clone()),
                mean: own.mean.rows_mut(sets.clone()),
                variance: own.variance.rows_mut(sets.clone()),
            })?;
            let Some(running) = observers else { continue };
            let of_sets = |all: &Array| all.window(sets.start * shape.channels, &shape.sets());
            let unbiased = shape.set_len() as f64 / (shape.set_len() - 1) as f64;
            let (examples, momentum) = (shape.set_examples, running.momentum);
            running.mean.observe(&of_sets(&own.mean), 1.0, examples, momentum)?;
            running.variance.observe(&of_sets(&own.variance), unbiased, examples, momentum)?;
            running.batches.observe_batch()?;
        }
        Ok(own)
    }

    /// Calls `run` with each part, and its map for a tensor with planes of this size.
    fn for_parts(
        &self,
        parts: &[Part],
        plane: usize,
        mut run: impl FnMut(&Part, NormMap<'_>) -> tealight_kernels::Result<()>,
    ) -> Result<()> {
        let (weight, bias) = (self.weight.load()?, self.bias.load()?);
        for part in parts {
            let [mean, variance] =
                [&self.mean, &self.variance].map(|own| own.rows(part.sets.clone()));
            let (shape, epsilon) = (NormShape { plane, ..part.shape }, self.epsilon);
            run(
                part,
                NormMap {
                    shape,
                    mean,
                    variance,
                    epsilon,
                    weight: weight.view(),
                    bias: bias.view(),
                },
            )?;
        }
        Ok(())
    }

    /// The output, in place if nothing else holds the input.
    pub fn output(
        &self,
        kind: MemoryKind,
        input: Array,
        residual: Option<&Array>,
    ) -> Result<Array> {
        let is_mixed = residual.is_some_and(|residual| residual.dtype() != input.dtype());
        let dtype = if is_mixed { F32 } else { input.dtype() };
        let (mut out, input) = match input.is_writable() && input.dtype() == dtype {
            true => (input, None),
            false => (input.new_empty(kind, dtype, input.shape())?, Some(input)),
        };
        let backend = out.backend();
        self.for_parts(&self.parts, plane_of(&out), |Part { rows, .. }, map| {
            let [input, residual] =
                [input.as_ref(), residual].map(|own| Some(own?.rows(rows.clone())));
            let (function, out) = (self.function, out.rows_mut(rows.clone()));
            backend.normalize(Normalize { map, input, residual, function, out })
        })?;
        Ok(out)
    }

    /// Lets the tape keep `input` in place of its `output`, which has no residual.
    pub fn recomputable(self: &Arc<Self>, output: &Array, input: &Saved) -> Option<Recomputable> {
        let fitted = self.clone();
        Recomputable::new(output, input, move |input| fitted.output(Scratch, input, None))
    }

    /// Takes the gradient back through the activation, and gives the weight and the bias theirs.
    /// `input` and `incoming` may hold only those positions of each plane that have a gradient.
    pub fn begin_backward(
        &self,
        input: &Array,
        output: Option<Array>,
        incoming: Array,
        gradients: &mut Gradients<'_>,
    ) -> Result<(Array, Means)> {
        let (device, backend) = (input.device(), input.backend());
        let mut incoming =
            if self.function.is_some() { incoming.writable(Scratch)? } else { incoming };
        let mut sums = new_pair(device, Scratch, &input.shape()[..2])?;
        self.for_parts(&self.parts, plane_of(input), |Part { rows, .. }, map| {
            let gradient = match self.function {
                None => NormGradient::Plain(incoming.rows(rows.clone())),
                Some(function) => NormGradient::Activated {
                    function,
                    output: output.as_ref().map(|output| output.rows(rows.clone())),
                    gradient: incoming.rows_mut(rows.clone()),
                },
            };
            let sums = sums.each_mut().map(|own| own.rows_mut(rows.clone()));
            backend.plane_gradients(PlaneGradients {
                map,
                input: input.rows(rows.clone()),
                gradient,
                sums,
            })
        })?;
        drop(output);
        gradients.write(WEIGHT, |out, add| sums[1].sum_rows_into(out.view_mut(), add))?;
        gradients.write(BIAS, |out, add| sums[0].sum_rows_into(out.view_mut(), add))?;
        if !self.is_of_input {
            return Ok((incoming, Means(None)));
        }
        let (mut means, weight) =
            (new_pair(device, Scratch, self.mean.shape())?, self.weight.load()?);
        for Part { shape, rows, sets } in &self.parts {
            backend.set_gradients(SetGradients {
                shape: *shape,
                weight: weight.view(),
                sums: sums.each_ref().map(|own| own.rows(rows.clone())),
                means: means.each_mut().map(|own| own.rows_mut(sets.clone())),
            })?;
        }
        Ok((incoming, Means(Some(means))))
    }

    /// The gradient of the rows of `part`, which the views hold. An operand that is `None` is in `out`.
    pub fn input_gradient(
        &self,
        part: &Part,
        Means(means): &Means,
        [input, gradient]: [Option<View<'_>>; 2],
        mut out: ViewMut<'_>,
    ) -> Result<()> {
        let means = means.as_ref().map(|all| all.each_ref().map(|own| own.rows(part.sets.clone())));
        self.for_parts(std::slice::from_ref(part), part.shape.plane, |_, map| {
            let arguments = NormalizeBackward { map, means, input, gradient, out: out.reborrow() };
            self.mean.backend().normalize_backward(arguments)
        })
    }
}

fn matrix_of(parts: &[Part]) -> [usize; 2] {
    parts.last().map_or([0, 0], |last| [last.sets.end, last.shape.sets()[1]])
}

fn plane_of(array: &Array) -> usize {
    array.shape()[2..].iter().product()
}

fn new_pair(device: Device, kind: MemoryKind, shape: &[usize]) -> Result<[Array; 2]> {
    Ok([Array::new(device, kind, F32, shape)?, Array::new(device, kind, F32, shape)?])
}
