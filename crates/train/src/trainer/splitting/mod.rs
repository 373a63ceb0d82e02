//! Whether a batch may be split, into micro-batches or among workers.
//!
//! A rehearsal first [traces](tracing) the examples through the ops. What ops cannot show, such as a
//! number that the task works out on the host, is then left to a [comparison](comparison) of real
//! passes, which is made only if batches are in fact split. The passes of split batches are
//! [watched](watching) for the rest of the run.

mod comparison;
mod room;
mod tracing;
mod watching;

use std::{ops::Range, sync::Arc};

use tealight_core::{
    Error, Result,
    internal::{DryRun, Mixing, Replica},
};
use tealight_data::{Batch, Dataset};
use tealight_nn::Module;

pub(super) use watching::PlanMixes;

use super::{Trainer, Validation, batches::BatchSize};
use crate::Task;

/// Two parts of two examples each show all that ops can.
const FEWEST_TRACED: usize = 4;

/// What a batch is run for. A model may mix examples for one purpose and not for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Training,
    Evaluating,
    Predicting,
}

impl Purpose {
    const ALL: [Self; 3] = [Self::Training, Self::Evaluating, Self::Predicting];
}

/// The checks so far, one for each purpose.
pub(super) struct Splitting<'a, M> {
    checks: [Option<Check>; 3],
    /// What they were made under.
    subject: Option<(String, Arc<dyn Task<M> + 'a>)>,
}

impl<M> Default for Splitting<'_, M> {
    fn default() -> Self {
        Self { checks: Default::default(), subject: None }
    }
}

struct Check {
    /// The fingerprint of the data.
    data: u64,
    /// A whole batch until it is traced, and then the few examples that are compared.
    sample: Batch,
    /// Whether the user's micro-batches cut that batch.
    is_cut: bool,
    is_traced: bool,
    is_compared: bool,
}

impl<M: Module> Trainer<'_, M> {
    /// Forgets what was found under other options, or for another task.
    pub(super) fn forget_stale_checks(&mut self, settings: &str) {
        let task = &self.passes.task;
        let is_same = |(then, own): &(String, _)| then == settings && Arc::ptr_eq(own, task);
        if Replica::current() == 0 && !self.splitting.subject.as_ref().is_some_and(is_same) {
            let subject = Some((settings.into(), task.clone()));
            self.splitting = Splitting { subject, ..Splitting::default() };
            self.passes.mixing = Default::default();
        }
    }

    /// Sets a batch of `data` aside for the checks, unless they cover that data already.
    pub(super) fn take_sample(
        &mut self,
        data: &Dataset,
        at_hand: Option<&Batch>,
        purpose: Purpose,
    ) -> Result<()> {
        if let (Purpose::Training, Some(Validation::Data(validation))) = (purpose, &self.validation)
        {
            self.take_sample(&validation.clone(), None, Purpose::Evaluating)?;
        }
        let is_covered = |check: &Check| check.data == data.fingerprint();
        let is_single =
            matches!(self.batches.size, BatchSize::Examples(1)) || data.len() == Some(1);
        let is_never_split = self.planning.is_off && !self.is_asked_to_split(purpose);
        if is_single
            || is_never_split
            || self.splitting.checks[purpose as usize].as_ref().is_some_and(is_covered)
        {
            return Ok(());
        }
        // The batch at hand differs after a resume, and under MPI it is only this process's share.
        let is_typical = self.team.processes.count() == 1
            && (purpose != Purpose::Training || data.len().is_none());
        let batching = match purpose {
            Purpose::Training => self.batches.for_training(self.passes.seed),
            _ => self.batches.in_order(),
        };
        let sample = match at_hand.filter(|_| is_typical) {
            Some(batch) => Some(batch.clone()),
            None => {
                let first_two = data.batches(&batching.prefetch(0), 0, 0)?.take(2);
                first_two.collect::<Result<Vec<_>, _>>()?.into_iter().rev().max_by_key(Batch::len)
            }
        };
        let Some(sample) = sample.filter(|sample| !sample.is_empty()) else { return Ok(()) };
        let is_cut = self.passes.cuts.without_plan().of(&sample).len() > 1;
        let check = Check {
            data: data.fingerprint(),
            sample,
            is_cut,
            is_traced: false,
            is_compared: false,
        };
        self.splitting.checks[purpose as usize] = Some(check);
        self.passes.mixing[purpose as usize] = None;
        Ok(())
    }

    /// Traces the samples that are new. Refuses a split that the user has asked for and that would
    /// change the result, and drops a plan that has one.
    pub(super) fn trace_samples(&mut self) -> Result<()> {
        // Other workers can only be told what the first one finds, which is a refusal.
        for purpose in Purpose::ALL.into_iter().filter(|_| Replica::current() == 0) {
            let Some(check) = &mut self.splitting.checks[purpose as usize] else { continue };
            if !std::mem::replace(&mut check.is_traced, true) {
                let whole = check.sample.repeated(FEWEST_TRACED.div_ceil(check.sample.len()))?;
                let found = {
                    let _rehearsal = DryRun::begin();
                    let is_counted_apart = self.team.count() > 1 && purpose != Purpose::Predicting;
                    let miscounted =
                        || is_counted_apart.then(|| self.passes.compare_counts(&whole))?;
                    self.passes.trace(&whole, purpose).or_else(miscounted)
                };
                let least = if check.sample.len() == 1 { &whole } else { &check.sample };
                check.sample = self.passes.examples_to_compare(least, purpose);
                self.heed(purpose, found);
            }
            self.expect_no_inexact_split(purpose)?;
        }
        Ok(())
    }

    /// The same by comparing real passes, for the purposes whose batches are split.
    pub(super) fn compare_samples(&mut self) -> Result<()> {
        for purpose in Purpose::ALL.into_iter().filter(|_| Replica::current() == 0) {
            let is_due = |check: &&Check| !check.is_compared && self.is_split(purpose);
            let Some(check) = self.splitting.checks[purpose as usize].as_ref().filter(is_due)
            else {
                continue;
            };
            self.settle_weights()?;
            let found = self.compare_as_far_as_fits(&check.sample, purpose);
            // Running statistics that these passes proposed must not reach the first step.
            self.optimizer.clear_gradients();
            self.heed(purpose, found?);
            self.splitting.checks[purpose as usize]
                .iter_mut()
                .for_each(|check| check.is_compared = true);
            self.expect_no_inexact_split(purpose)?;
        }
        Ok(())
    }

    /// Takes the memory that [`compare_samples`](Self::compare_samples) would.
    pub(super) fn rehearse_comparison(&self, purpose: Purpose) -> Result<()> {
        let check = self.splitting.checks[purpose as usize].as_ref();
        if let Some(check) = check.filter(|_| Replica::current() == 0 && self.is_split(purpose)) {
            self.passes.compare(&self.passes.lightest_pair(&check.sample, purpose), purpose, 1)?;
            self.optimizer.clear_gradients();
        }
        Ok(())
    }

    pub(super) fn heed(&mut self, purpose: Purpose, found: Option<Mixing>) {
        if found.is_some() && self.passes.cuts.planned_tokens.is_some() {
            self.planning.in_effect = None;
        }
        self.passes.mixing[purpose as usize] = found;
    }

    fn expect_no_inexact_split(&self, purpose: Purpose) -> Result<()> {
        let is_cut =
            self.splitting.checks[purpose as usize].as_ref().is_some_and(|check| check.is_cut);
        match &self.passes.mixing[purpose as usize] {
            Some(mixing) if self.is_shared(purpose) => {
                Err(refuse_workers(mixing, self.team.count()))
            }
            Some(mixing) if is_cut => Err(refuse_micro_batches(mixing)),
            _ => Ok(()),
        }
    }

    fn is_shared(&self, purpose: Purpose) -> bool {
        self.team.count() > 1 && purpose != Purpose::Predicting
    }

    fn is_asked_to_split(&self, purpose: Purpose) -> bool {
        let cuts = &self.passes.cuts;
        let holds_batch =
            |most| matches!(self.batches.size, BatchSize::Examples(size) if size <= most);
        self.is_shared(purpose)
            || cuts.tokens.is_some()
            || cuts.examples.is_some_and(|most| !holds_batch(most))
    }

    fn is_split(&self, purpose: Purpose) -> bool {
        let is_planned = self.passes.cuts.planned_tokens.is_some();
        self.passes.mixing[purpose as usize].is_none()
            && (is_planned || self.is_asked_to_split(purpose))
    }
}

pub(super) fn refuse_micro_batches(mixing: &Mixing) -> Error {
    mixing.refusal(
        "micro-batches",
        "Leave the micro-batch size out, and the planner saves memory in ways that keep batches whole",
    )
}

fn refuse_workers(mixing: &Mixing, workers: usize) -> Error {
    let split = format!("sharing batches among {workers} workers");
    mixing.refusal(split, "Train on one device, or pin layers to several")
}

/// The places of a part's examples in the whole batch.
pub(super) fn examples_of(part: &Batch) -> Range<usize> {
    part.first_example()..part.first_example() + part.len()
}
