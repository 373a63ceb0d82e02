//! Whether a batch may be split, into micro-batches or among workers.
//!
//! A dry run first [traces](tracing) the examples through the ops. Ops cannot show everything, such
//! as a number that the task computes on the host. So if batches are in fact split, real passes are
//! [compared](comparison) too. After that, the step itself traces every pass of a split batch.
//!
//! A batch that mixes may still be split up to [a cut](cuts), which is compared in the same way.

mod comparison;
mod cuts;
mod groups;
mod room;
mod tracing;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use tealight_core::internal::{Cut, DryRun, Mixing, ParameterExt};
use tealight_core::{Parameter, Result};
use tealight_data::{Batch, Dataset};
use tealight_nn::Module;

use super::Planner;
use super::probes::first_full_batch;
use crate::step::{BatchSize, Purpose, refuse_micro_batches, refuse_workers};

/// Two parts of two examples each show all that ops can.
const FEWEST_TRACED: usize = 4;
/// Enough for examples that differ in label, in length and in having a target.
const MOST_COMPARED: usize = 32;
const NO_CUT: &str = "no earlier part of the pass can run by itself";
const NO_USEFUL_CUT: &str = "too little of the pass can run before that";
const PURPOSES: [Purpose; 3] = [Purpose::Training, Purpose::Evaluating, Purpose::Predicting];

/// What a comparison has found: why a split would change the result, or `None` if it would not.
type Finding = Result<Option<Mixing>>;

#[derive(Default)]
pub(crate) struct SplitChecks {
    by_purpose: [Option<Check>; 3],
    /// The options that the checks were made under.
    settings: String,
}

struct Check {
    /// That of the data set.
    fingerprint: u64,
    /// A whole batch until it is traced, and then the few examples that are compared.
    sample: Batch,
    /// Whether the user's micro-batch size splits that batch.
    is_split_by_user: bool,
    /// The step and the run's length at the latest trace.
    traced_at: Option<(usize, Option<usize>)>,
    is_compared: bool,
    /// The cuts that are left to try, the latest last. `None` until they are searched for.
    cuts: Option<Vec<Cut>>,
}

impl<M: Module> Planner<'_, '_, M> {
    /// Forgets what was found under other options.
    pub(super) fn forget_stale_checks(&mut self, settings: &str) {
        if self.state.split_checks.settings != settings {
            self.state.split_checks =
                SplitChecks { settings: settings.into(), ..Default::default() };
            (self.passes.mixing, self.passes.cuts) = Default::default();
        }
    }

    /// Keeps a batch of `data` for the checks, unless they cover that data already.
    pub(super) fn take_sample(
        &mut self,
        data: &Dataset,
        current: Option<&Batch>,
        purpose: Purpose,
    ) -> Result<()> {
        let is_covered =
            self.check(purpose).is_some_and(|check| check.fingerprint == data.fingerprint());
        let is_single =
            matches!(self.batches.size, BatchSize::Examples(1)) || data.len() == Some(1);
        if is_covered || is_single || (self.state.is_off && !self.is_asked_to_split(purpose)) {
            return Ok(());
        }
        // The current batch differs after a resume, and under MPI it is only this process's share.
        let is_typical = self.parallel.processes.count() == 1
            && (purpose != Purpose::Training || data.len().is_none());
        let sample = match current.filter(|_| is_typical) {
            Some(batch) => Some(batch.clone()),
            None => first_full_batch(data, self.batching_for(purpose))?,
        };
        let Some(sample) = sample.filter(|sample| !sample.is_empty()) else { return Ok(()) };
        self.state.split_checks.by_purpose[purpose as usize] = Some(Check {
            fingerprint: data.fingerprint(),
            is_split_by_user: self
                .passes
                .micro_batching_for(purpose)
                .without_plan()
                .split(&sample)
                .len()
                > 1,
            sample,
            traced_at: None,
            is_compared: false,
            cuts: None,
        });
        self.passes.mixing[purpose as usize] = None;
        self.passes.cuts[purpose as usize] = None;
        Ok(())
    }

    /// Traces the samples that are new. Refuses a split that the user has asked for and that would
    /// change the result, and drops a plan that has one.
    pub(super) fn trace_samples(&mut self) -> Result<()> {
        for purpose in PURPOSES {
            let run_steps = self.passes.run_steps;
            let is_outdated = |check: &&Check| {
                check.traced_at.is_none_or(|(_, then)| then != run_steps && self.reads_step())
            };
            if let Some(sample) =
                self.check(purpose).filter(is_outdated).map(|check| check.sample.clone())
            {
                let whole = sample.repeated(FEWEST_TRACED.div_ceil(sample.len()))?;
                let found = self.at_several_steps(|planner| Ok(planner.trace(&whole, purpose)))?;
                let least = if sample.len() == 1 { &whole } else { &sample };
                let sample = self.passes.lightest(least, MOST_COMPARED.min(least.len()), purpose);
                let traced_at = Some((self.passes.step, run_steps));
                let is_built_in = self.passes.task.is_built_in();
                let check = &mut self.state.split_checks.by_purpose[purpose as usize];
                *check = check.take().map(|check| Check {
                    sample,
                    traced_at,
                    is_compared: is_built_in,
                    cuts: None,
                    ..check
                });
                self.set_mixing(purpose, found);
            }
            self.expect_no_inexact_split(purpose)?;
        }
        Ok(())
    }

    /// Traces code that depends on the step again before each split step, since it may mix only in some.
    pub(super) fn check_this_step(&mut self, purpose: Purpose) -> Result<()> {
        let step = self.passes.step;
        let is_due = self.reads_step()
            && self.is_split(purpose)
            && self.passes.mixing[purpose as usize].is_none();
        let check =
            self.state.split_checks.by_purpose[purpose as usize].as_mut().filter(|_| is_due);
        let Some(Check { sample, traced_at: Some((then, _)), .. }) = check else { return Ok(()) };
        if std::mem::replace(then, step) != step {
            let whole = sample.repeated(FEWEST_TRACED.div_ceil(sample.len()))?;
            if let found @ Some(_) = self.trace(&whole, purpose) {
                self.set_mixing(purpose, found);
            }
        }
        Ok(())
    }

    fn trace(&self, whole: &Batch, purpose: Purpose) -> Option<Mixing> {
        let _dry_run = DryRun::begin();
        let miscounted = || self.is_shared(purpose).then(|| self.passes.compare_counts(whole))?;
        self.passes.trace(whole, purpose).or_else(miscounted)
    }

    /// The first finding of `check` at this step or, if the code depends on the step, at the run's first,
    /// middle or last. An annealed term has no effect at first, and must be found all the same.
    fn at_several_steps(&mut self, check: impl Fn(&Self) -> Finding) -> Finding {
        let now = self.passes.step;
        let last = self.passes.run_steps.map_or(now, |steps| steps.saturating_sub(1));
        let mut found = check(self);
        for step in BTreeSet::from([0, last / 2, last]) {
            if matches!(found, Ok(None)) && step != now && self.reads_step() {
                self.passes.step = step;
                found = check(self);
            }
        }
        self.passes.step = now;
        found
    }

    fn reads_step(&self) -> bool {
        self.passes.reads_step.load(Ordering::Relaxed)
    }

    /// Compares real passes, for the purposes whose batches are split. A finding has the same effect
    /// as in [`trace_samples`](Self::trace_samples).
    pub(super) fn compare_samples(&mut self) -> Result<()> {
        for purpose in PURPOSES {
            while let Some(check) =
                self.check(purpose).filter(|check| !check.is_compared && self.is_split(purpose))
            {
                let sample = check.sample.clone();
                self.optimizer.parameters.iter().try_for_each(Parameter::materialize)?;
                let found = self
                    .at_several_steps(|planner| planner.compare_as_far_as_fits(&sample, purpose));
                // Running statistics that these passes proposed must not reach the first step.
                self.optimizer.clear_gradients();
                let (found, check) =
                    (found?, &mut self.state.split_checks.by_purpose[purpose as usize]);
                check.iter_mut().for_each(|check| check.is_compared = true);
                match (found, &self.passes.cuts[purpose as usize]) {
                    (None, _) => {}
                    (found, None) => self.set_mixing(purpose, found),
                    (Some(_), Some(_)) => {
                        self.take_next_cut(purpose);
                        self.state.active = None;
                    }
                }
                self.expect_no_inexact_split(purpose)?;
            }
        }
        Ok(())
    }

    /// Counts the memory that [`compare_samples`](Self::compare_samples) will take.
    pub(super) fn dry_run_comparison(&self, purpose: Purpose) -> Result<()> {
        if let Some(check) = self.check(purpose).filter(|_| self.is_split(purpose)) {
            self.passes.compare(&self.passes.lightest_pair(&check.sample, purpose), purpose, 1)?;
            self.optimizer.clear_gradients();
        }
        Ok(())
    }

    /// Records whether a purpose mixes examples. If so, a plan with micro-batches is dropped.
    /// If the purpose had a cut, that has failed in a step, and no other is tried.
    pub(super) fn set_mixing(&mut self, purpose: Purpose, found: Option<Mixing>) {
        if found.is_some() && self.passes.micro_batching.planned_tokens.is_some() {
            self.state.active = None;
        }
        self.passes.mixing[purpose as usize] = found;
        self.passes.cuts[purpose as usize] = None;
        if self.is_asked_to_split(purpose) {
            self.find_cut(purpose);
            // A plan was made for passes that the cut now replaces.
            self.state.active.take_if(|_| self.passes.cuts[purpose as usize].is_some());
        }
    }

    /// A refusal also forgets its check, so that it does not stop calls for other purposes.
    fn expect_no_inexact_split(&mut self, purpose: Purpose) -> Result<()> {
        let is_split_by_user = self.check(purpose).is_some_and(|check| check.is_split_by_user);
        let is_refused = self.passes.cuts[purpose as usize].is_none()
            && (is_split_by_user || self.is_shared(purpose));
        let Some(mixing) = self.passes.mixing[purpose as usize].take_if(|_| is_refused) else {
            return Ok(());
        };
        self.state.split_checks.by_purpose[purpose as usize] = None;
        let reason = if mixing.is_batch_norm() { NO_USEFUL_CUT } else { NO_CUT };
        Err(match self.is_shared(purpose) {
            true => refuse_workers(&mixing.and(reason), self.parallel.count()),
            false => refuse_micro_batches(&mixing.and(reason)),
        })
    }

    fn check(&self, purpose: Purpose) -> Option<&Check> {
        self.state.split_checks.by_purpose[purpose as usize].as_ref()
    }

    fn is_shared(&self, purpose: Purpose) -> bool {
        self.parallel.count() > 1 && purpose != Purpose::Predicting
    }

    fn is_asked_to_split(&self, purpose: Purpose) -> bool {
        let micro_batching = &self.passes.micro_batching;
        let holds_batch =
            |most| matches!(self.batches.size, BatchSize::Examples(size) if size <= most);
        self.is_shared(purpose)
            || micro_batching.tokens.is_some()
            || micro_batching.examples.is_some_and(|most| !holds_batch(most))
    }

    fn is_split(&self, purpose: Purpose) -> bool {
        let is_planned = self.passes.micro_batching.planned_tokens.is_some();
        (self.passes.mixing[purpose as usize].is_none()
            || self.passes.cuts[purpose as usize].is_some())
            && (is_planned || self.is_asked_to_split(purpose))
    }
}
