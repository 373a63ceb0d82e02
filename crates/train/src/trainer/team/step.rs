//! One worker's part in a batch that several share.
//!
//! Each stage ends with all workers hearing how it went for all. So one's failure is everybody's,
//! and comes before the commit point.

use std::cell::Cell;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tealight_core::{
    Error, ErrorKind, Parameter, Result,
    internal::{GradientSync, commit},
};

use super::together::WorkerStep;
use crate::{
    Metrics, Score, Step,
    distributed::agree,
    metrics::Number,
    trainer::{
        passes::{Outcome, add_up},
        splitting::Purpose,
    },
};

/// What a worker says before the first pass.
#[derive(Serialize, Deserialize)]
struct Opening {
    examples: usize,
    tokens: usize,
    targets: usize,
    is_sharded: bool,
    stale: Vec<usize>,
    frozen: Vec<usize>,
}

impl<M> WorkerStep<'_, '_, M> {
    pub fn train(mut self, number: u64, is_sharded: bool) -> Result<Outcome> {
        self.optimizer.clear_gradients();
        self.try_to_train(number, is_sharded).inspect_err(|_| self.optimizer.clear_gradients())
    }

    pub fn evaluate(self, step: usize) -> Result<Outcome> {
        let (exchange, whole, _) = self.open("evaluating", &self.optimizer.parameters, false)?;
        drop(exchange);
        let own = self.passes.evaluate(self.share, step).map(|own| own.metrics);
        Ok(Outcome { metrics: sum(&self.agree("evaluating a batch", own)?), ..whole })
    }

    fn try_to_train(&mut self, number: u64, is_sharded: bool) -> Result<Outcome> {
        let parameters = self.optimizer.parameters.clone();
        let (mut exchange, whole, own_targets) = self.open("training", &parameters, is_sharded)?;
        let targets = whole.metrics.targets() as usize;
        if targets == 0 {
            return Ok(whole);
        }

        let scores = self.backward(&mut exchange, number, targets);
        let holdings = exchange.send_rest(scores.is_ok())?;
        let (scores, sound) = keep(scores);
        let holdings =
            self.agree("summing gradients", sound.and(exchange.failure()).map(|()| holdings))?;
        let learning = exchange.finish_gradients(holdings)?;

        let measured = exchange.failure().and_then(|()| {
            let (metrics, squares) = add_up(own_targets, scores.unwrap_or_default(), &parameters)?;
            if own_targets > 0 {
                self.passes.expect_finite(&metrics, self.share, number, self.optimizer)?;
            }
            Ok((metrics, Vec::from_iter(squares.into_iter().map(Number))))
        });
        let (metrics, squares): (Vec<_>, Vec<_>) =
            self.agree("measuring gradients", measured)?.into_iter().unzip();
        let squares = Vec::from_iter(
            (0..parameters.len()).map(|index| squares[exchange.owner_rank(index)][index].0),
        );

        let step = self.update(&mut exchange, &parameters, &squares, &learning)?;
        Ok(Outcome { metrics: sum(&metrics), step: Some(step), ..whole })
    }

    /// Passes the commit point with all workers, or with none.
    fn update(
        &mut self,
        exchange: &mut GradientSync<'_>,
        parameters: &[Parameter],
        squares: &[f64],
        learning: &[usize],
    ) -> Result<Step> {
        let (link, all_are_ready) = (self.worker.link(), Cell::new(None));
        let vote = |own: Result<()>| {
            let votes = agree(link, "updating", own);
            all_are_ready.set(Some(votes.is_ok()));
            votes.map(drop)
        };
        let step = self.optimizer.step_by(squares, learning, |changes, scale| {
            let committed = exchange
                .prepare_updates()
                .and_then(|()| commit(changes, scale, parameters, || vote(Ok(()))));
            if all_are_ready.get().is_some() { committed } else { vote(committed) }
        });
        if all_are_ready.get() != Some(true) {
            return step;
        }
        // The others wait for this worker's calls even if its disk has just failed.
        exchange.spread_updates()?;
        step.and_then(|step| exchange.failure().map(|()| step)).map_err(|error| match error {
            // As it is, it would have the step made a second time.
            Error::OutOfMemory(_) => {
                ErrorKind::OutOfMemory.error(format!("the update broke off: {error}"))
            }
            other => other,
        })
    }

    /// Counts the whole batch, and has all start from the same weights. Also gives this share's targets.
    fn open<'p>(
        &self,
        topic: &str,
        parameters: &'p [Parameter],
        is_sharded: bool,
    ) -> Result<(GradientSync<'p>, Outcome, usize)>
    where
        Self: 'p,
    {
        let (exchange, opened) = keep(GradientSync::open(self.worker, parameters, is_sharded));
        let own = opened.and_then(|()| {
            Ok(Opening {
                examples: self.share.len(),
                tokens: self.share.tokens(),
                targets: self.passes.targets_in(self.share)?,
                is_sharded,
                stale: exchange.iter().flat_map(GradientSync::stale).collect(),
                frozen: (0..parameters.len())
                    .filter(|&index| parameters[index].is_frozen())
                    .collect(),
            })
        });
        let all = self.agree(topic, own)?;
        let mut exchange = exchange.ok_or(Error::WorkerLeft)?;
        if all.iter().any(|other| other.frozen != all[0].frozen) {
            return Err(ErrorKind::Workers
                .error("the workers have frozen different parameters. Freeze the same in all"));
        }

        let mut stale = Vec::from_iter(all.iter().flat_map(|other| other.stale.iter().copied()));
        stale.sort_unstable();
        stale.dedup();
        if !stale.is_empty() {
            self.agree("making room for weights", exchange.prepare_renewal(&stale))?;
            exchange.renew(&stale)?;
            self.agree("copying weights", exchange.failure())?;
        }
        let was_sharded = is_sharded;
        let is_sharded = all.iter().any(|other| other.is_sharded);
        if is_sharded && !was_sharded {
            exchange.shard();
        }
        let total = |count: fn(&Opening) -> usize| all.iter().map(count).sum();
        let whole = Outcome {
            examples: total(|own| own.examples),
            tokens: total(|own| own.tokens),
            metrics: Metrics::of(total(|own| own.targets), []),
            step: None,
            is_sharded,
        };
        Ok((exchange, whole, all[self.worker.link().rank()].targets))
    }

    /// The passes over this share. Gradients leave during the last.
    fn backward(
        &self,
        exchange: &mut GradientSync<'_>,
        number: u64,
        targets: usize,
    ) -> Result<Vec<Score>> {
        let (pass, scale) = (self.passes.training(number), self.optimizer.gradient_seed(targets));
        exchange.begin_pass();
        self.passes.scores(&pass, self.share, Purpose::Training, |score, is_last| match is_last {
            true => exchange.backward(score.loss(), scale),
            false => score.loss().backward_scaled(scale).map(|()| exchange.begin_pass()),
        })
    }

    fn agree<T: Serialize + DeserializeOwned>(
        &self,
        topic: &str,
        own: Result<T>,
    ) -> Result<Vec<T>> {
        agree(self.worker.link(), topic, own)
    }
}

/// Parts a value from its error, which the others must hear of first.
fn keep<T>(outcome: Result<T>) -> (Option<T>, Result<()>) {
    match outcome {
        Ok(value) => (Some(value), Ok(())),
        Err(error) => (None, Err(error)),
    }
}

fn sum(parts: &[Metrics]) -> Metrics {
    parts.iter().fold(Metrics::default(), |mut total, part| {
        total.add(part);
        total
    })
}
