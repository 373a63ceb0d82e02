//! Running a few real examples together and one by one, for what tracing the ops cannot show.

use std::collections::BTreeMap;

use tealight_core::{Error, Mixing, Pass, Result, Tensor, Tracer};
use tealight_data::Batch;

use super::Purpose;
use crate::trainer::passes::Passes;

const MOST_EXAMPLES: usize = 8;

const OTHER_LOSS: &str = "examples have another loss or metric together than one by one, as when \
    the task divides by `batch.len()` or works out something of the whole batch on the host";
const OTHER_ANSWER: &str = "an example has another answer alone than beside others";

/// The loss and each metric by name.
type Sums = BTreeMap<&'static str, f64>;

impl<M> Passes<'_, M> {
    /// The few neighbours in `batch` that take least memory, among those that have a loss to compare.
    pub(super) fn examples_to_compare(&self, batch: &Batch, purpose: Purpose) -> Batch {
        self.lightest(batch, MOST_EXAMPLES.min(batch.len()), purpose)
    }

    /// Runs as many of `sample` together as one pass of at most `most` examples has room for, and at
    /// least two. Then it runs up to `singles` of them alone.
    pub(super) fn compare(
        &self,
        sample: &Batch,
        most: usize,
        purpose: Purpose,
        singles: usize,
    ) -> Result<Option<Mixing>> {
        let candidates = (2..=sample.len().min(most).max(2))
            .rev()
            .map(|count| self.lightest(sample, count, purpose));
        let fitting = candidates
            .into_iter()
            .find(|examples| examples.len() <= 2 || self.cuts.of(examples).len() == 1);
        let Some(together) = fitting.filter(|examples| self.has_result(examples, purpose)) else {
            return Ok(None);
        };
        let alone = (0..together.len()).map(|index| together.slice(index..index + 1));
        let alone = alone.filter(|example| self.has_result(example, purpose)).take(singles);
        let alone = Vec::from_iter(alone);
        let compare = |pass: Pass| match purpose {
            Purpose::Predicting => self.compare_answers(&pass, &together, &alone),
            _ => self.compare_sums(&pass, &together, &alone),
        };
        let found = match compare(self.pass_for(purpose).unrecorded()) {
            // The task takes gradients of its own.
            Err(Error::NothingToDifferentiate) => compare(self.pass_for(purpose)),
            found => found,
        };
        match found {
            Err(error @ (Error::OutOfMemory(_) | Error::InexactSplit { .. })) => Err(error),
            // The step will meet the same fault, and can say more about it.
            found => Ok(found.unwrap_or(None)),
        }
    }

    fn has_result(&self, examples: &Batch, purpose: Purpose) -> bool {
        purpose == Purpose::Predicting || self.targets_in(examples).is_ok_and(|count| count > 0)
    }

    fn lightest(&self, batch: &Batch, count: usize, purpose: Purpose) -> Batch {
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

    fn compare_answers(
        &self,
        pass: &Pass,
        together: &Batch,
        alone: &[Batch],
    ) -> Result<Option<Mixing>> {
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
                    all.slice(0, start - count..start)?.differs_from(&own)
                };
                if unless_out_of_memory(self.answer(pass, example).and_then(differs))?
                    .unwrap_or(true)
                {
                    return Ok(Some(Mixing::unnamed(OTHER_ANSWER)));
                }
            }
            Ok(None)
        })
    }

    fn compare_sums(
        &self,
        pass: &Pass,
        together: &Batch,
        alone: &[Batch],
    ) -> Result<Option<Mixing>> {
        let whole = match self.sums(pass, together)? {
            Ok(whole) => whole,
            Err(mixing) => return Ok(Some(mixing)),
        };
        let mut parts = Vec::new();
        for example in alone {
            match unless_out_of_memory(self.sums(pass, example))? {
                Some(Ok(sums)) => parts.push(sums),
                Some(Err(mixing)) => return Ok(Some(mixing)),
                None => {
                    return Ok(Some(Mixing::unnamed(
                        "the model or the task fails on one example alone",
                    )));
                }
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

    /// Real values may lead the code along other paths than a rehearsal's, so these are traced too.
    fn sums(&self, pass: &Pass, examples: &Batch) -> Result<Result<Sums, Mixing>> {
        let (tracer, mut sums) = (Tracer::default(), Sums::new());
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

/// How far a sum of this `size` may be off by rounding alone. A regression's errors are differences
/// of numbers as large as its targets, and keep the rounding of those.
fn rounding(size: f64, examples: &Batch) -> f64 {
    let targets = examples.targets().iter().filter_map(|field| field.as_floats()).flatten();
    let (count, largest) = targets.fold((0.0, 0.0), |(count, largest), &target| {
        (count + 1.0, f64::from(target).abs().max(largest))
    });
    1e-4 * size.max(0.1) + 1e-6 * largest * (count + 2.0 * (count * size).sqrt())
}

fn unless_out_of_memory<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error @ Error::OutOfMemory(_)) => Err(error),
        other => Ok(other.ok()),
    }
}
