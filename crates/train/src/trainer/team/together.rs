//! Having all workers do something to their share of a batch.

use std::{panic::resume_unwind, thread};

use tealight_core::{
    Error, Result,
    internal::{Replica, Worker},
};
use tealight_data::Batch;
use tealight_nn::Module;

use crate::{
    Optimizer, TrainError,
    distributed::asks_for_retry,
    trainer::{
        Trainer,
        passes::{Outcome, Passes},
        recovery::RetryState,
        splitting::Purpose,
    },
};

/// What one worker needs for a batch.
pub(super) struct WorkerStep<'t, 'a, M> {
    pub passes: &'t Passes<'a, M>,
    pub worker: &'t Worker,
    pub share: &'t Batch,
    pub optimizer: &'t mut Optimizer,
}

impl<'a, M: Module> Trainer<'a, M> {
    /// One update, from this process's part of a batch.
    pub(in crate::trainer) fn train_on(&mut self, batch: &Batch) -> Result<Outcome> {
        let number = self.position.batches_seen;
        if self.team.count() == 1 {
            return self.recovering(Some((batch, Purpose::Training)), |trainer| {
                trainer.passes.train(batch, number, &mut trainer.optimizer)
            });
        }
        let outcome = self
            .together(batch, Purpose::Training, |own, is_sharded| own.train(number, is_sharded))?;
        if outcome.is_sharded && !self.team.holds_only_own_moments {
            (self.team.is_sharded, self.team.holds_only_own_moments) = (true, true);
            self.as_each_worker(|trainer| {
                trainer.forget_others_moments();
                Ok(())
            })?;
        }
        Ok(outcome)
    }

    /// The metrics of a whole batch, from this process's part of it.
    pub(in crate::trainer) fn evaluate_on(&mut self, batch: &Batch) -> Result<Outcome> {
        let step = self.history.steps();
        match self.team.count() {
            1 => self.recovering(Some((batch, Purpose::Evaluating)), |trainer| {
                trainer.passes.evaluate(batch, step)
            }),
            _ => self.together(batch, Purpose::Evaluating, |own, _| own.evaluate(step)),
        }
    }

    /// As [`recovering`](Self::recovering): a worker that runs out of memory plans again, and all
    /// start over.
    fn together(
        &mut self,
        batch: &Batch,
        purpose: Purpose,
        work: impl Fn(WorkerStep<'_, 'a, M>, bool) -> Result<Outcome> + Sync,
    ) -> Result<Outcome> {
        let threads = self.team.threads();
        let shares = Vec::from_iter((0..threads).map(|index| batch.share(index, threads)));
        let mut setbacks = Vec::from_iter(shares.iter().map(|_| RetryState::default()));
        let mut failures = Vec::from_iter(shares.iter().map(|_| None));
        loop {
            self.plan_each_worker(|trainer| {
                let index = Replica::current();
                let batch = Some((&shares[index], purpose));
                trainer.plan_after(failures[index].take(), batch, &mut setbacks[index])
            })?;

            let mut outcomes = self.on_all_threads(&shares, &work)?;
            if outcomes.iter().all(Result::is_ok) {
                self.report_missing_plan();
                return outcomes.swap_remove(0);
            }
            let mut errors = Vec::from_iter(outcomes.into_iter().map(Result::err));
            let is_fatal =
                |error: &Error| !matches!(error, Error::OutOfMemory(_)) && !asks_for_retry(error);
            let is_hearsay = |error: &Error| {
                matches!(
                    (error, error.downcast_ref()),
                    (Error::WorkerLeft, _) | (_, Some(TrainError::WorkerFailed { .. }))
                )
            };
            let fatal =
                errors.iter_mut().filter_map(|error| error.take_if(|error| is_fatal(error)));
            if let Some(error) = fatal.min_by_key(is_hearsay) {
                return Err(error);
            }
            failures = errors
                .into_iter()
                .map(|error| error.filter(|error| !asks_for_retry(error)))
                .collect();
        }
    }

    fn on_all_threads(
        &mut self,
        shares: &[Batch],
        work: &(impl Fn(WorkerStep<'_, 'a, M>, bool) -> Result<Outcome> + Sync),
    ) -> Result<Vec<Result<Outcome>>> {
        let Self { passes, optimizer, team, .. } = self;
        let mut workers = team.crew.as_ref().ok_or(Error::WorkerLeft)?.workers().into_iter();
        let (first, is_sharded) = (workers.next().ok_or(Error::WorkerLeft)?, team.is_sharded);
        thread::scope(|scope| {
            let mut others = Vec::new();
            // Each thread owns its worker, so that the others hear of it however it ends.
            let first = first;
            for (index, (seat, worker)) in (1..).zip(team.seats.iter().zip(workers)) {
                let (passes, mut optimizer) = (&seat.passes, optimizer.twin());
                let thread = thread::Builder::new().name(format!("worker-{index}"));
                others.push(thread.spawn_scoped(scope, move || {
                    let _replica = Replica::enter(index);
                    work(
                        WorkerStep {
                            passes,
                            worker: &worker,
                            share: &shares[index],
                            optimizer: &mut optimizer,
                        },
                        is_sharded,
                    )
                })?);
            }
            let own = work(
                WorkerStep { passes, worker: &first, share: &shares[0], optimizer },
                is_sharded,
            );
            drop(first);
            let others = others
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
            Ok([own].into_iter().chain(others).collect())
        })
    }

    /// A training step as a rehearsal does it.
    pub(in crate::trainer) fn rehearse_training(
        &mut self,
        share: &Batch,
        is_sharded: bool,
    ) -> Result<()> {
        let Self { passes, optimizer, team, .. } = self;
        match team.crew.as_ref().map(|crew| crew.understudy(Replica::current())) {
            Some(worker) => {
                WorkerStep { passes, worker: &worker, share, optimizer }.train(0, is_sharded)
            }
            None => passes.train(share, 0, optimizer),
        }
        .map(drop)
    }
}
