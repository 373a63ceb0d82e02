//! Whether a candle computation mixes examples. Its ops cannot be traced, so it is run on random
//! examples, together and apart. The weights are random too, so that no gate of zero hides a branch.

use std::iter::zip;

use candle_core::Tensor;

use super::{CandleCall, remembered};
use crate::autograd::mixing::Provenance;
use crate::context::random::Key;
use crate::memory::array::element_count;
use crate::{Device, Pass, Result};

const NAME: &str = "candle code";
/// The numbers of examples in the two parts that are run apart.
const PARTS: [usize; 2] = [1, 2];
const WHOLE: usize = PARTS[0] + PARTS[1];

#[derive(Clone, Copy)]
pub(super) enum Behaviour {
    /// Each example has its own indices in this dimension of the result.
    PerExample(usize),
    Sums,
    Mixes,
}

impl CandleCall<'_> {
    /// What an output of this shape is made from.
    pub(super) fn provenance(&self, output_shape: &[usize]) -> Provenance {
        let all =
            Vec::from_iter(self.operands.iter().map(|(_, own)| own.provenance(NAME).mapped()));
        let shape = |index: usize| self.operands[index].1.shape();
        let all_in_one = || {
            let whole = |(index, own): (usize, &Provenance)| {
                own.clone().reshaped(&[element_count(shape(index))]).reduced(0)
            };
            all.iter().enumerate().map(whole).reduce(Provenance::merged).expect("there is an input")
        };
        let (inputs, weights) = all.split_at(self.inputs);
        if self.statistics > 0 && Pass::is_training() {
            inputs.iter().for_each(Provenance::note_statistic);
        }
        let dimensions = Vec::from_iter(inputs.iter().map(Provenance::example_dimensions));
        if dimensions.iter().any(|own| own.len() != 1)
            || weights.iter().any(|own| own.source.is_of_examples())
        {
            return all_in_one();
        }
        let dimensions = Vec::from_iter(dimensions.into_iter().map(|own| own.start));
        let count = shape(0)[dimensions[0]];
        if dimensions.iter().enumerate().any(|(index, &at)| shape(index)[at] != count) {
            return all_in_one();
        }
        let key = (self.shapes_with(|index| Some(dimensions[index]), 0), Pass::is_training());
        let probe = || self.behaviour(&dimensions).unwrap_or(Behaviour::Mixes);
        let around = |shape: &[usize], at: usize, inner: usize| {
            [element_count(&shape[..at]), count, inner * element_count(&shape[at + 1..])]
        };
        let of_examples = || {
            let of_input = |(index, own): (usize, &Provenance)| {
                own.clone()
                    .reshaped(&around(shape(index), dimensions[index], 1))
                    .reduced(2)
                    .reduced(0)
            };
            let all = inputs.iter().enumerate().map(of_input);
            all.reduce(Provenance::merged).expect("there is an input")
        };
        match remembered(&self.cache.behaviours, key, probe) {
            Behaviour::PerExample(at)
                if output_shape.get(at).is_some_and(|size| size.is_multiple_of(count)) =>
            {
                of_examples().broadcast(&around(output_shape, at, output_shape[at] / count))
            }
            Behaviour::Sums => of_examples().summed_all(),
            _ => all_in_one(),
        }
    }

    /// `dimensions` has the dimension of each input's examples.
    fn behaviour(&self, dimensions: &[usize]) -> Result<Behaviour> {
        let shapes = self.shapes_with(|index| Some(dimensions[index]), WHOLE);
        let random = |(index, shape): (usize, &Vec<usize>)| self.random_operand(index, shape);
        let operands: Vec<Tensor> = shapes.iter().enumerate().map(random).collect::<Result<_>>()?;
        let together = (self.computation)(&operands)?;
        let part = |start, len| {
            let mut fewer = operands.clone();
            for (input, &dimension) in zip(&mut fewer, dimensions) {
                *input = input.narrow(dimension, start, len)?.contiguous()?;
            }
            (self.computation)(&fewer)
        };
        let parts = [part(0, PARTS[0])?, part(PARTS[0], PARTS[1])?];
        let growing =
            together.dims().iter().zip(parts[0].dims()).position(|(whole, part)| whole != part);
        let (apart, behaviour) = match growing {
            Some(at) => (Tensor::cat(&parts, at)?, Behaviour::PerExample(at)),
            None => (parts[0].add(&parts[1])?, Behaviour::Sums),
        };
        let values = |result: &Tensor| {
            result.flatten_all()?.to_dtype(candle_core::DType::F32)?.to_vec1::<f32>()
        };
        let (is_alike, together, apart) =
            (together.dims() == apart.dims(), values(&together)?, values(&apart)?);
        let largest = together.iter().fold(0.0, |largest, value| value.abs().max(largest));
        let differs =
            together.iter().zip(apart).any(|(one, other)| (one - other).abs() > 1e-4 * largest);
        Ok(if is_alike && !differs { behaviour } else { Behaviour::Mixes })
    }

    /// Positive where a logarithm or a root may follow, and small enough to saturate nothing.
    fn random_operand(&self, index: usize, shape: &[usize]) -> Result<Tensor> {
        let (operand, key) = (&self.operands[index].1, Key::new(index as u64));
        let device = if self.may_index_inputs() { Device::cpu() } else { self.device };
        let (counters, device) = (0..element_count(shape) as u32, device.to_candle()?);
        if !operand.dtype().is_float() {
            let ids = Vec::from_iter(counters.map(|at| u32::from(key.uniform(at) > 0.5)));
            return Ok(Tensor::from_vec(ids, shape, &device)?);
        }
        let spread = (element_count(shape.get(1..).unwrap_or_default()) as f32).sqrt().recip();
        let value = |at| {
            if index < self.inputs || shape.len() < 2 {
                key.uniform(at)
            } else {
                spread * key.normal(at)
            }
        };
        Ok(Tensor::from_vec(Vec::from_iter(counters.map(value)), shape, &device)?)
    }
}
