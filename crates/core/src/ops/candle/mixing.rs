//! Whether a candle computation mixes examples. Its ops cannot be traced, so it is run on random
//! examples, together and apart. The weights are random too, so that no gate of zero hides a branch.

use candle_core::Tensor;

use super::CandleCall;
use crate::autograd::mixing::Provenance;
use crate::context::random::Key;
use crate::memory::array::element_count;
use crate::{Pass, Result};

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
        let (input, operand) = (self.operands[0].1.provenance(NAME).mapped(), &self.operands[0].1);
        let weights = self.operands[1..].iter().map(|(_, own)| own.provenance(NAME).summed_all());
        let all_in_one = || {
            let input = input.clone().reshaped(&[operand.element_count()]).reduced(0);
            weights.clone().fold(input, Provenance::merged)
        };
        let dimensions = input.example_dimensions();
        if self.statistics > 0 && Pass::is_training() {
            input.note_statistic();
        }
        if dimensions.len() != 1 {
            return all_in_one();
        }
        let (dimension, mut shape) = (dimensions.start, operand.shape().to_vec());
        let count = std::mem::take(&mut shape[dimension]);
        let behaviour = *(self.cache.behaviours.lock())
            .entry((shape.clone(), Pass::is_training()))
            .or_insert_with(|| self.behaviour(&shape, dimension).unwrap_or(Behaviour::Mixes));
        match behaviour {
            Behaviour::PerExample(at)
                if output_shape.get(at).is_some_and(|size| size.is_multiple_of(count)) =>
            {
                let around = |shape: &[usize], at: usize, inner: usize| {
                    [element_count(&shape[..at]), count, inner * element_count(&shape[at + 1..])]
                };
                let of_examples =
                    input.reshaped(&around(operand.shape(), dimension, 1)).reduced(2).reduced(0);
                of_examples.broadcast(&around(output_shape, at, output_shape[at] / count))
            }
            Behaviour::Sums => input.summed_all(),
            _ => all_in_one(),
        }
    }

    fn behaviour(&self, shape: &[usize], dimension: usize) -> Result<Behaviour> {
        let mut whole_shape = shape.to_vec();
        whole_shape[dimension] = WHOLE;
        let random = |index| self.random_operand(index, &whole_shape);
        let mut operands: Vec<Tensor> =
            (0..self.operands.len()).map(random).collect::<Result<_>>()?;
        let (input, together) = (operands[0].clone(), (self.computation)(&operands)?);
        let mut part = |start, len| {
            operands[0] = input.narrow(dimension, start, len)?.contiguous()?;
            (self.computation)(&operands)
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
    fn random_operand(&self, index: usize, input_shape: &[usize]) -> Result<Tensor> {
        let (operand, key) = (&self.operands[index].1, Key::new(index as u64));
        let shape = if index == 0 { input_shape } else { operand.shape() };
        let (counters, device) = (0..element_count(shape) as u32, self.device.to_candle()?);
        if !operand.dtype().is_float() {
            let ids = Vec::from_iter(counters.map(|at| u32::from(key.uniform(at) > 0.5)));
            return Ok(Tensor::from_vec(ids, shape, &device)?);
        }
        let spread = (element_count(shape.get(1..).unwrap_or_default()) as f32).sqrt().recip();
        let value = |at| {
            if index == 0 || shape.len() < 2 { key.uniform(at) } else { spread * key.normal(at) }
        };
        Ok(Tensor::from_vec(Vec::from_iter(counters.map(value)), shape, &device)?)
    }
}
