//! Running a few real examples together and one by one, for what tracing the ops cannot show.

use super::Finding;
use std::collections::BTreeMap;

use tealight_core::internal::{Mixing, Tracer, measure, results_differ, unrecorded_pass};
use tealight_core::{Error, Parameter, Pass, Result, Tensor};
use tealight_data::Batch;

use crate::step::{Passes, Purpose};

const OTHER_LOSS: &str = "examples have another loss or metric together than one by one, as when \
    the task divides by `batch.len()`, works out something of the whole batch on the host, or pads \
    to the batch's longest example before dropout or an unmasked sum";
const OTHER_GRADIENT: &str = "examples have another gradient together than one by one, as when a \
    number that is read from the whole batch's results weighs the loss";
const FAILS_ALONE: &str = "the model or the task fails on one example alone";
const OTHER_ANSWER: &str = "an example has another answer alone than beside others";

/// The loss and each metric by name.
type Sums = BTreeMap<&'static str, f64>;

impl<M> Passes<'_, M> {
    /// The smallest comparison, for which every plan has room.
    pub(super) fn lightest_pair(&self, sample: &Batch, purpose: Purpose) -> Batch {
        self.lightest(sample, 2, purpose)
    }

    /// Runs the examples together, and then up to `singles` of them alone.
    pub(super) fn compare(&self, together: &Batch, purpose: Purpose, singles: usize) -> Finding {
        if !self.has_result(together, purpose) {
            return Ok(None);
        }
        if let Some(cut) = &self.cuts[purpose as usize] {
            return unless_step_fails_too(self.compare_at_cut(cut, together, purpose));
        }
        let alone = self.singles(together, purpose, singles);
        let compare = |pass: Pass| match purpose {
            Purpose::Predicting => self.compare_answers(&pass, together, &alone),
            _ => self.compare_sums(&pass, together, &alone),
        };
        let found = match compare(unrecorded_pass(self.pass_for(purpose))) {
            // The task takes gradients of its own.
            Err(Error::NothingToDifferentiate) => compare(self.pass_for(purpose)),
            found => found,
        };
        unless_step_fails_too(found)
    }

    /// Compares the norm of each parameter's gradient. The caller must clear the gradients.
    pub(super) fn compare_gradients(
        &self,
        together: &Batch,
        parameters: &[Parameter],
        singles: usize,
    ) -> Finding {
        /// Far above rounding, also where a gradient is what is left of terms that cancel.
        const OF_ITSELF: f64 = 3e-3;
        const OF_ALL: f64 = 2e-4;
        let pass = self.pass_for(Purpose::Training);
        let norms = |parts: &[Batch]| -> Result<(Vec<f64>, f64)> {
            parameters.iter().for_each(Parameter::clear_gradient);
            let mut size = 0.0;
            for part in parts {
                let score = Tracer::default().run(|| self.score(&pass, part))?;
                score.loss().backward()?;
                size += f64::from(score.loss().to_scalar()?).abs();
            }
            Ok((gradient_norms(parameters)?, size))
        };
        let compare = || {
            let (whole, size) = norms(std::slice::from_ref(together))?;
            let apart = match &self.cuts[Purpose::Training as usize] {
                Some(cut) => {
                    parameters.iter().for_each(Parameter::clear_gradient);
                    self.backward_through(cut, &pass, together)?;
                    gradient_norms(parameters)?
                }
                None => norms(&self.singles(together, Purpose::Training, singles))?.0,
            };
            let all = whole.iter().map(|norm| norm * norm).sum::<f64>().sqrt();
            let differs = |(whole, apart): (&f64, f64)| {
                (whole - apart).abs() > OF_ITSELF * whole + OF_ALL * all
            };
            // The gradient of a loss that is all but zero is mostly rounding.
            let is_reliable = rounding(size, together) < OF_ALL * size;
            Ok((is_reliable && whole.iter().zip(apart).any(differs))
                .then(|| Mixing::unnamed(OTHER_GRADIENT)))
        };
        match self.has_result(together, Purpose::Training) {
            true => unless_step_fails_too(compare()),
            false => Ok(None),
        }
    }

    /// Checks that `target_count` is a sum over examples, because workers add up their own counts.
    pub(super) fn compare_counts(&self, together: &Batch) -> Option<Mixing> {
        let single = |index| self.targets_in(&together.slice(index..index + 1)).ok();
        let apart: usize = (0..together.len()).map(single).sum::<Option<_>>()?;
        (self.targets_in(together).ok()? != apart).then(|| {
            Mixing::unnamed("the task's `target_count` is not a sum over examples. It may be 0")
        })
    }

    fn singles(&self, together: &Batch, purpose: Purpose, most: usize) -> Vec<Batch> {
        let alone = (0..together.len()).map(|index| together.slice(index..index + 1));
        alone.filter(|example| self.has_result(example, purpose)).take(most).collect()
    }

    fn has_result(&self, examples: &Batch, purpose: Purpose) -> bool {
        purpose == Purpose::Predicting || self.targets_in(examples).is_ok_and(|count| count > 0)
    }

    /// The `count` adjacent examples in `batch` that take least memory and have losses to compare.
    pub(super) fn lightest(&self, batch: &Batch, count: usize, purpose: Purpose) -> Batch {
        let lengths = Vec::from_iter(batch.lengths());
        let has_result = Vec::from_iter(
            (0..batch.len()).map(|at| self.has_result(&batch.slice(at..at + 1), purpose)),
        );
        let cost = |&first: &usize| {
            let results = has_result[first..][..count].iter().filter(|&&has| has).count();
            (2 - results.min(2), lengths[first..][..count].iter().sum::<usize>())
        };
        let first = (0..=batch.len() - count).min_by_key(cost).unwrap_or(0);
        batch.slice(first..first + count)
    }

    fn compare_answers(&self, pass: &Pass, together: &Batch, alone: &[Batch]) -> Finding {
        let tracer = Tracer::default();
        tracer.run(|| {
            let (all, mut start) = (self.answer(pass, together)?, 0);
            if let Err(mixing) = tracer.answers(&all) {
                return Ok(Some(mixing));
            }
            for example in alone {
                let differs = |own: Tensor| {
                    let count = own.shape().first().copied().unwrap_or(0);
                    start += count;
                    results_differ(&all.slice(0, start - count..start)?, &own)
                };
                let differs = unless_out_of_memory(self.answer(pass, example).and_then(differs))?;
                if differs.unwrap_or(true) {
                    return Ok(Some(Mixing::unnamed(OTHER_ANSWER)));
                }
            }
            Ok(None)
        })
    }

    fn compare_sums(&self, pass: &Pass, together: &Batch, alone: &[Batch]) -> Finding {
        let of_whole = Tracer::default();
        let whole = match self.sums(&of_whole, pass, together)? {
            Ok(whole) => whole,
            Err(mixing) => return Ok(Some(mixing)),
        };
        let mut parts = Vec::new();
        for example in alone {
            let tracer = Tracer::default();
            match unless_out_of_memory(self.sums(&tracer, pass, example))? {
                Some(Ok(sums)) => match tracer.host_factor_not_in(&of_whole) {
                    None => parts.push(sums),
                    found => return Ok(found),
                },
                Some(Err(mixing)) => return Ok(Some(mixing)),
                None => return Ok(Some(Mixing::unnamed(FAILS_ALONE))),
            }
        }
        let differs = |(name, &whole): (&&str, &f64)| {
            let own = || parts.iter().filter_map(|sums| sums.get(name).copied());
            let (apart, size) = (own().sum::<f64>(), own().map(f64::abs).sum());
            whole.is_finite()
                && (!apart.is_finite() || (whole - apart).abs() > rounding(size, together))
        };
        Ok(whole.iter().any(differs).then(|| Mixing::unnamed(OTHER_LOSS)))
    }

    /// Real values may lead the code along other paths than a dry run's, so these are traced too.
    fn sums(&self, tracer: &Tracer, pass: &Pass, examples: &Batch) -> Result<Result<Sums, Mixing>> {
        let mut sums = Sums::new();
        tracer.run(|| {
            for (name, sum) in self.score(pass, examples)?.sums {
                if let Err(mixing) = tracer.total([&sum]) {
                    return Ok(Err(mixing));
                }
                *sums.entry(name).or_default() += f64::from(sum.detach()?.sum_all()?.to_scalar()?);
            }
            Ok(Ok(sums))
        })
    }
}

fn gradient_norms(parameters: &[Parameter]) -> Result<Vec<f64>> {
    Ok(measure(parameters, &[])?.squares.into_iter().map(f64::sqrt).collect())
}

/// How far a sum of this `size` may be off by rounding alone. A regression's errors are differences
/// of numbers as large as its targets, and keep the rounding of those.
fn rounding(size: f64, examples: &Batch) -> f64 {
    let targets = examples.targets().iter().filter_map(|field| field.as_floats()).flatten();
    let (count, largest) = targets.fold((0.0, 0.0), |(count, largest), &target| {
        (count + 1.0, f64::from(target).abs().max(largest))
    });
    let of_targets = 1e-6 * largest * (count + 2.0 * (count * size).sqrt());
    // The loss may have rescaled the targets, or may not read them.
    (3e-5 * size).max(1e-5) + of_targets.min(0.02 * size)
}

/// Drops an error that the step will meet too, since the step can say more about it.
fn unless_step_fails_too(found: Finding) -> Finding {
    match found {
        Err(error @ (Error::OutOfMemory(_) | Error::InexactSplit { .. })) => Err(error),
        found => Ok(found.unwrap_or(None)),
    }
}

fn unless_out_of_memory<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error @ Error::OutOfMemory(_)) => Err(error),
        other => Ok(other.ok()),
    }
}
