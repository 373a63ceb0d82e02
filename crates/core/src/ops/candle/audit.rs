//! Finds a gradient that candle gets wrong, or drops only in part.
//!
//! In `x + layer_norm(x)` the input does get a gradient, through the sum, and candle's graph keeps
//! no trace of the op that lost the rest. Only comparing with finite differences shows it.

use std::iter::zip;
use std::sync::atomic::Ordering::Relaxed;

use candle_core::{DType, Tensor, Var};

use super::{CandleCache, CandleCall, expect_none_dropped};
use crate::context::dry_run;
use crate::context::random::Key;
use crate::{Error, LayerName, Result};

/// Comparisons for each operand, each at another point and in another direction.
const TRIALS: u64 = 8;
/// Failed trials that make an error. With a right gradient, fewer than 3 in 1,000 trials fail.
const FAILURES: usize = 3;
/// The step, relative to each element: well above rounding, and crossing few of ReLU's kinks.
const STEP: f32 = 1e-3;
/// The share of a change by which a prediction may miss where the function is linear.
const TOLERANCE: f64 = 0.01;
/// Changes below this share of the result are rounding.
const ROUNDING: f64 = 4e-6;
/// Two runs may differ by this share, because some of candle's sums on a card have no fixed order.
const REORDERING: f64 = 2e-5;
/// How much of an input is enough to check.
const FEWEST_ROWS: usize = 8;
const FEWEST_ELEMENTS: usize = 4096;
/// Bounds the cost for inputs whose shape keeps changing.
const MOST_SHAPES: usize = 16;

impl CandleCall<'_> {
    /// Refuses a computation that gives another result each time. One comparison is enough.
    pub fn check_repeatable(&self) -> Result<()> {
        if dry_run::is_running() || self.cache.is_repeatable.load(Relaxed) {
            return Ok(());
        }
        let (_, operands) = self.prepare()?;
        let run = || floats(&(self.computation)(&operands)?);
        let (first, second) = (run()?, run()?);
        let change = norm(zip(&first, &second).map(|(first, second)| first - second));
        if first.len() != second.len() || change > REORDERING * norm(first.iter().copied()) {
            return Err(Error::NotRepeatable { layer: LayerName::current() });
        }
        self.cache.is_repeatable.fetch_or(!first.is_empty(), Relaxed);
        Ok(())
    }

    /// Checks the gradients that have not been checked yet, at the cost of sixteen calls for each.
    /// For a new shape, the first operand is checked again, as its gradient passes through most ops.
    pub fn audit(&self) -> Result<()> {
        if dry_run::is_running() {
            return Ok(());
        }
        let op = self.op()?;
        let wanted = Vec::from_iter((0..self.operands.len()).filter(|&index| op.wants(index)));
        let shape = self.operands[0].1.shape().get(1..).unwrap_or_default();
        let has_several = self.operands[0].1.shape().first().is_some_and(|&rows| rows > 1);
        let CandleCache { audited_operands, audited_shapes, .. } = self.cache;
        let is_new_shape = {
            let shapes = audited_shapes.lock();
            shapes.len() < MOST_SHAPES && !shapes.contains(shape)
        };
        let is_due = |index: &usize| {
            (is_new_shape && *index == wanted[0])
                || !audited_operands.lock().contains(&(*index, has_several))
        };
        let due = Vec::from_iter(wanted.iter().copied().filter(is_due));
        if due.is_empty() {
            return Ok(());
        }

        let operands = self.on_first_rows(self.prepare()?.1)?;
        let mut failures = vec![0; operands.len()];
        for trial in 0..TRIALS {
            let Some(failed) = self.trial(Key::new(trial), &operands, &wanted, &due)? else {
                return Ok(());
            };
            failed.into_iter().for_each(|index| failures[index] += 1);
        }
        let wrong = due.iter().filter(|&&index| failures[index] >= FAILURES);
        expect_none_dropped(wrong.map(|&index| &self.operands[index].0))?;
        audited_operands.lock().extend(due.into_iter().map(|index| (index, has_several)));
        audited_shapes.lock().extend(is_new_shape.then(|| shape.to_vec()));
        Ok(())
    }

    /// Cuts the inputs to a few rows, which are enough to check, unless the computation refuses them.
    fn on_first_rows(&self, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let (input, mut fewer) = (&operands[0], operands.clone());
        let Some(&rows) = input.dims().first() else { return Ok(operands) };
        let enough = FEWEST_ROWS.max(FEWEST_ELEMENTS * rows / input.elem_count().max(1));
        if rows <= enough || (self.may_index_inputs() && !self.device.is_cpu()) {
            return Ok(operands);
        }
        for input in &mut fewer[..self.inputs] {
            *input = input.detach().narrow(0, 0, enough)?;
        }
        Ok(if (self.computation)(&fewer).is_ok() { fewer } else { operands })
    }

    /// The operands in `due` whose gradient mispredicts a small step. `None` if the result has no floats.
    fn trial(
        &self,
        key: Key,
        operands: &[Tensor],
        wanted: &[usize],
        due: &[usize],
    ) -> Result<Option<Vec<usize>>> {
        let mut operands = operands.to_vec();
        for &index in wanted {
            let values = nearby(key.named("point").with(index as u64), &floats(&operands[index])?);
            operands[index] = Var::from_tensor(&like(&operands[index], values)?)?.into_inner();
        }
        let result = (self.computation)(&operands)?;
        if !result.dtype().is_float() || result.elem_count() == 0 {
            return Ok(None);
        }
        let (middle, signs) = (floats(&result)?, key.named("signs"));
        let sign = |place: usize| (signs.uniform(place as u32) - 0.5).signum();
        let signs = Vec::from_iter((0..middle.len()).map(sign));
        let gradients = result.mul(&like(&result, signs.clone())?)?.sum_all()?.backward()?;
        drop(result);

        let mut failed = Vec::new();
        for &index in due {
            let operand = &operands[index];
            let Some(gradient) = gradients.get(operand) else {
                failed.push(index);
                continue;
            };
            let (values, key) = (floats(operand)?, key.named("direction").with(index as u64));
            let step = |(place, value): (u32, &f32)| STEP * value * key.normal(place);
            let direction = Vec::from_iter(zip(0.., &values).map(step));
            let moved = |sign: f32| {
                let values = zip(&values, &direction).map(|(value, step)| value + sign * step);
                let mut operands = operands.clone();
                operands[index] = like(operand, values.collect())?;
                floats(&(self.computation)(&operands)?)
            };
            let predicted = dot(floats(gradient)?, &direction);
            if mispredicts(predicted, &signs, [&moved(-1.0)?, &middle, &moved(1.0)?]) {
                failed.push(index);
            }
        }
        Ok(Some(failed))
    }
}

/// Compares the predicted change of `result · signs` with the central difference.
///
/// A kink, a jump or rounding inside the step spoils the central difference by as much as it bends
/// the line through the three results. So the bend is the standard deviation of a right prediction's
/// error. A result that is not finite, or does not change, says nothing about the gradient.
fn mispredicts(predicted: f64, signs: &[f32], [before, middle, after]: [&[f32]; 3]) -> bool {
    let changes = || zip(before, after).map(|(before, after)| (after - before) / 2.0);
    let bends = zip(middle, zip(before, after))
        .map(|(middle, (before, after))| ((before - middle) + (after - middle)) / 2.0);
    let (change, rounding) = (norm(changes()), ROUNDING * norm(middle.iter().copied()));
    let error = (predicted - dot(changes(), signs)).abs();
    change > 0.0 && error.is_finite() && error > 3.0 * norm(bends) + TOLERANCE * change + rounding
}

/// Zero biases and flat images sit exactly on kinks and ties, so each element is moved. Shrinking
/// keeps it inside the domain of functions such as `log`, `sqrt` and `log(1 - x)`.
fn nearby(key: Key, values: &[f32]) -> Vec<f32> {
    let size = (norm(values.iter().copied()) / (values.len() as f64).sqrt()) as f32;
    let size = if size > 0.0 { size } else { 1.0 };
    let moved = |(place, &value): (u32, &f32)| {
        let share = 0.02 + 0.2 * key.uniform(place);
        if value == 0.0 { share * size } else { (1.0 - share) * value }
    };
    zip(0.., values).map(moved).collect()
}

fn floats(tensor: &Tensor) -> Result<Vec<f32>> {
    tealight_kernels::check_candle(tensor)?;
    Ok(tensor.detach().to_dtype(DType::F32)?.flatten_all()?.to_vec1()?)
}

fn like(tensor: &Tensor, values: Vec<f32>) -> Result<Tensor> {
    Ok(Tensor::from_vec(values, tensor.shape(), tensor.device())?.to_dtype(tensor.dtype())?)
}

fn dot(left: impl IntoIterator<Item = f32>, right: &[f32]) -> f64 {
    zip(left, right).map(|(left, &right)| f64::from(left) * f64::from(right)).sum()
}

fn norm(values: impl Iterator<Item = f32>) -> f64 {
    values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}
