//! Running work on this process's workers, and again under a leaner plan if memory runs out.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;

use tealight_core::internal::Replica;
use tealight_core::{Device, Error, Result};
use tealight_data::{Batch, Dataset};
use tealight_nn::{BatchStatistics, Module};

use super::{Trainer, Validation};
use crate::Workers;
use crate::distributed::{asks_for_retry, is_from_another_worker, most_severe};
use crate::planner::{Planner, PlannerState, RetryState, can_replan_after};
use crate::step::{Outcome, Passes, Purpose, WorkerStep};

/// What each worker of this process has of its own.
pub(super) struct WorkerState<'a, M> {
    pub passes: Passes<'a, M>,
    pub planning: PlannerState,
}

/// Who takes part in a piece of work.
#[derive(Clone, Copy, PartialEq)]
enum Participants {
    /// One worker of this process, without telling the others.
    One(usize),
    All,
}

impl<'a, M> Trainer<'a, M> {
    /// The first worker holds the options, and [`set_up_workers`](Self::set_up_workers) copies them.
    pub(super) fn first(&mut self) -> &mut WorkerState<'a, M> {
        &mut self.workers[0]
    }

    pub(super) fn passes(&self) -> &Passes<'a, M> {
        &self.workers[0].passes
    }

    /// Forgets what a change of devices or of processes has outdated.
    pub(super) fn reset_workers(mut self) -> Self {
        self.workers.truncate(1);
        self.parallel.group = None;
        self.first().passes.device =
            self.parallel.devices().first().copied().unwrap_or(Device::cpu());
        self.first().planning.holds_only_own_shard = false;
        if !self.parallel.has_only_had_one_worker() {
            self.first().planning.set_probes(None);
            self.first().planning.saved = None;
        }
        self
    }

    /// Leaves the other processes, and keeps the plan.
    #[doc(hidden)]
    pub fn go_on_alone(&mut self) {
        if self.parallel.processes.count() > 1 {
            self.parallel.listed = vec![self.passes().device];
            (self.parallel.processes, self.parallel.group) = (Workers::default(), None);
            self.first().passes.workers = 1;
        }
    }
}

impl<'a, M: Module> Trainer<'a, M> {
    /// Gives each device of this process a worker, with the options as they are now.
    pub(super) fn set_up_workers(&mut self) -> Result<()> {
        self.parallel.replicate(&self.optimizer)?;
        let mut earlier = self.workers.split_off(1).into_iter();
        self.first().passes.workers = self.parallel.count();
        self.batches.group = BatchStatistics::common_group(self.passes().model());
        self.first().passes.micro_batching.group = self.batches.group;
        let counts = (self.parallel.threads(), self.parallel.processes.count_on_machine());
        let budgets = &mut self.first().planning.budgets;
        (budgets.threads, budgets.processes) = counts;
        for &device in &self.parallel.devices()[1..] {
            let mut planning = earlier.next().map(|worker| worker.planning).unwrap_or_default();
            planning.copy_options(&self.workers[0].planning);
            let passes = Passes { device, ..self.workers[0].passes.clone() };
            self.workers.push(WorkerState { passes, planning });
        }
        Ok(())
    }

    /// Calls `work` with the planner of this process's worker `index`, in that worker's replica.
    pub(super) fn with_planner<T>(
        &mut self,
        index: usize,
        work: impl FnOnce(&mut Planner<'_, 'a, M>) -> T,
    ) -> T {
        let _replica = Replica::enter(index);
        let WorkerState { passes, planning } = &mut self.workers[index];
        // All work is planned before it runs, so this also tells the real passes.
        passes.step = self.fixed_step.unwrap_or(self.history.steps());
        work(&mut Planner {
            state: planning,
            index,
            passes,
            optimizer: &mut self.optimizer,
            parallel: &mut self.parallel,
            batches: self.batches,
            validation: self.validation.as_ref().and_then(Validation::data),
            callbacks: &self.callbacks,
            best: self.best.as_ref(),
            recoveries: &mut self.history.recoveries,
            is_verbose: self.shows_progress,
        })
    }

    /// Calls `plan` for each worker, in all processes. Of several refusals it returns the one that
    /// asks for most, so that the suggested budget is enough for all workers.
    pub(super) fn plan_in_all_workers(
        &mut self,
        mut plan: impl FnMut(&mut Self, usize) -> Result<()>,
    ) -> Result<()> {
        let failure = most_severe((0..self.workers.len()).filter_map(|index| {
            self.copy_cuts_to(index);
            plan(self, index).err()
        }));
        self.parallel.processes.agree("planning", failure.map_or(Ok(()), Err)).map(drop)
    }

    /// Gives a worker the cuts that the first one has found, since all must join batches at the same op.
    fn copy_cuts_to(&mut self, index: usize) {
        let (mixing, cuts) = (self.passes().mixing.clone(), self.passes().cuts.clone());
        let WorkerState { passes, planning } = &mut self.workers[index];
        let address = |cut: &Option<_>| cut.as_ref().map(Arc::as_ptr);
        if passes.cuts.iter().map(address).ne(cuts.iter().map(address)) {
            planning.forget_plan();
            (passes.mixing, passes.cuts) = (mixing, cuts);
        }
    }

    /// Sizes each worker's next plan for `data`, unless the present plan covers it.
    pub(super) fn size_plans_for(
        &mut self,
        data: &Dataset,
        batch: &Batch,
        purpose: Purpose,
    ) -> Result<()> {
        let probes = self.with_planner(0, |planner| planner.new_probes(data, batch, purpose))?;
        if probes.is_some() {
            self.workers.iter_mut().for_each(|worker| worker.planning.set_probes(probes.clone()));
        }
        Ok(())
    }

    /// One update, from this process's share of a batch.
    pub(super) fn train_on(&mut self, batch: &Batch) -> Result<Outcome> {
        let number = self.position.batches_seen;
        let outcome = self.step_on(batch, Purpose::Training, |step| step.train(number))?;
        if outcome.batch.is_sharded {
            self.parallel.is_sharded = true;
            (0..self.workers.len()).for_each(|index| {
                self.with_planner(index, |planner| planner.keep_only_own_shard())
            });
        }
        Ok(outcome)
    }

    /// Runs `work` as this process's worker `index`, without the others. `batch` is what it runs on.
    pub(super) fn run_alone<T>(
        &mut self,
        index: usize,
        batch: Option<(&Batch, Purpose)>,
        mut work: impl FnMut(&Passes<'a, M>) -> Result<T>,
    ) -> Result<T> {
        self.retrying(Participants::One(index), vec![RetryState::new(batch)], |trainer| {
            let _replica = Replica::enter(index);
            Ok(vec![work(&trainer.workers[index].passes)])
        })
    }

    /// Runs `work` in all workers, each on its part of this process's share of a batch.
    pub(super) fn step_on(
        &mut self,
        batch: &Batch,
        purpose: Purpose,
        work: impl Fn(WorkerStep<'_, 'a, M>) -> Result<Outcome> + Sync,
    ) -> Result<Outcome> {
        let threads = self.workers.len();
        let group = self.passes().micro_batching_for(purpose).group;
        let shares = (0..threads).map(|index| batch.share_of_groups(group, index, threads));
        let shares = Vec::from_iter(shares);
        let retries = shares.iter().map(|share| RetryState::new(Some((share, purpose)))).collect();
        self.retrying(Participants::All, retries, |trainer| trainer.run_workers(&shares, &work))
    }

    /// Plans, makes an `attempt`, and repeats both while workers fail in a way that another plan can
    /// mend. An attempt gives each participant's result, and changes nothing if one has failed.
    fn retrying<T>(
        &mut self,
        participants: Participants,
        mut retries: Vec<RetryState<'_>>,
        mut attempt: impl FnMut(&mut Self) -> Result<Vec<Result<T>>>,
    ) -> Result<T> {
        loop {
            let mut plan = |trainer: &mut Self, index, retry: usize| {
                trainer.with_planner(index, |planner| planner.plan_attempt(&mut retries[retry]))
            };
            match participants {
                Participants::One(index) => plan(self, index, 0)?,
                Participants::All => {
                    self.plan_in_all_workers(|trainer, index| plan(trainer, index, index))?
                }
            }

            let mut results = attempt(self)?;
            if results.iter().all(Result::is_ok) {
                self.first().planning.report_missing_plan();
                return results.swap_remove(0);
            }
            let mut errors = Vec::from_iter(results.into_iter().map(Result::err));
            let is_fatal = |error: &mut Error| !can_replan_after(error) && !asks_for_retry(error);
            let fatal = errors.iter_mut().filter_map(|error| error.take_if(is_fatal));
            if let Some(error) = fatal.min_by_key(is_from_another_worker) {
                self.workers.iter_mut().for_each(|worker| worker.planning.budgets.ceilings.clear());
                return Err(error);
            }
            for (retry, error) in retries.iter_mut().zip(errors) {
                retry.failure = error.filter(can_replan_after);
            }
        }
    }

    /// Runs the first worker on this thread, and each further one on a thread of its own.
    fn run_workers(
        &mut self,
        shares: &[Batch],
        work: &(impl Fn(WorkerStep<'_, 'a, M>) -> Result<Outcome> + Sync),
    ) -> Result<Vec<Result<Outcome>>> {
        let Self { workers, optimizer, parallel, .. } = self;
        let mut endpoints = parallel.group.iter().flat_map(|group| group.endpoints());
        let is_sharded = parallel.is_sharded && parallel.count() > 1;
        let passes = Vec::from_iter(workers.iter().map(|worker| &worker.passes));
        // It owns the endpoint. Dropping that, in a panic too, wakes the workers that wait for it.
        let run = |index: usize, optimizer: &mut _, endpoint: Option<_>| {
            let _replica = Replica::enter(index);
            let (passes, share, endpoint) = (passes[index], &shares[index], endpoint.as_ref());
            work(WorkerStep { passes, optimizer, share, endpoint, is_sharded })
        };
        thread::scope(|scope| {
            let (first, mut threads) = (endpoints.next(), Vec::new());
            for (index, endpoint) in (1..).zip(endpoints) {
                let mut optimizer = optimizer.replica();
                let thread = thread::Builder::new().name(format!("worker-{index}"));
                let work = move || run(index, &mut optimizer, Some(endpoint));
                threads.push(thread.spawn_scoped(scope, work)?);
            }
            let own = run(0, optimizer, first);
            let others = threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
            Ok([own].into_iter().chain(others).collect())
        })
    }
}
