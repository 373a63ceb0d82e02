//! Running the model on one batch, a micro-batch at a time.

use std::sync::Arc;

use tealight_core::{
    Device, Error, Parameter, Pass, Precision, Result, Tensor,
    internal::{Mixing, Tracer, measure, trainer_pass},
};
use tealight_data::{Batch, IdLimits};

use super::{
    cuts::Cuts,
    splitting::{Purpose, examples_of, refuse_micro_batches},
};
use crate::{Metrics, Optimizer, Score, Step, Task, TrainError};

pub(super) struct Passes<'a, M> {
    pub model: &'a M,
    pub task: Arc<dyn Task<M> + 'a>,
    pub device: Device,
    pub precision: Precision,
    pub seed: u64,
    pub cuts: Cuts,
    /// The tokens of the heaviest batch that has been planned for.
    pub most_tokens: Option<usize>,
    /// For each purpose, what keeps its batches whole.
    pub mixing: [Option<Mixing>; 3],
    /// How many share each batch.
    pub workers: usize,
}

/// What came of a whole batch, over all workers.
pub(super) struct Outcome {
    pub examples: usize,
    pub tokens: usize,
    pub metrics: Metrics,
    /// `None` for an evaluation, and for a batch without targets.
    pub step: Option<Step>,
    /// Whether any worker's plan has the optimizer's state in shards.
    pub is_sharded: bool,
}

impl Outcome {
    fn of(batch: &Batch, metrics: Metrics, step: Option<Step>) -> Self {
        Self { examples: batch.len(), tokens: batch.tokens(), metrics, step, is_sharded: false }
    }
}

impl<M> Clone for Passes<'_, M> {
    fn clone(&self) -> Self {
        Self { task: self.task.clone(), mixing: self.mixing.clone(), ..*self }
    }
}

impl<M> Passes<'_, M> {
    /// One update. A batch without targets makes none, and after an error nothing has changed.
    pub fn train(&self, batch: &Batch, number: u64, optimizer: &mut Optimizer) -> Result<Outcome> {
        let targets = self.targets_in(batch)?;
        if targets == 0 {
            return Ok(Outcome::of(batch, Metrics::default(), None));
        }
        // Weights that an evaluation left visiting go home, so that every step starts alike.
        optimizer.clear_gradients();
        let pass = self.training(number);
        let mut attempt = || {
            let scores = self.scores(&pass, batch, Purpose::Training, |score, _| {
                optimizer.backward(score.loss(), targets)
            })?;
            let (metrics, squares) = add_up(targets, scores, &optimizer.parameters)?;
            self.expect_finite(&metrics, batch, number, optimizer)?;
            Ok(Outcome::of(batch, metrics, Some(optimizer.step_with(&squares)?)))
        };
        attempt().inspect_err(|_| optimizer.clear_gradients())
    }

    /// Refuses a training loss that is not a number, and finds where that began.
    pub fn expect_finite(
        &self,
        metrics: &Metrics,
        batch: &Batch,
        number: u64,
        optimizer: &Optimizer,
    ) -> Result<()> {
        if metrics.loss().is_finite() {
            return Ok(());
        }
        optimizer.clear_gradients();
        Err(self.explain_nan(
            &self.training(number),
            batch,
            Purpose::Training,
            optimizer.updates() + 1,
        ))
    }

    /// `step` is the run's number of updates, for an error to name.
    pub fn evaluate(&self, batch: &Batch, step: usize) -> Result<Outcome> {
        let pass = self.inference();
        let (metrics, _) = add_up(
            self.targets_in(batch)?,
            self.scores(&pass, batch, Purpose::Evaluating, |_, _| Ok(()))?,
            &[],
        )?;
        match metrics.targets() == 0 || metrics.loss().is_finite() {
            true => Ok(Outcome::of(batch, metrics, None)),
            false => Err(self.explain_nan(&pass, batch, Purpose::Evaluating, step)),
        }
    }

    /// `receive` is given each micro-batch's answers, and its number of examples.
    pub fn predict(
        &self,
        batch: &Batch,
        mut receive: impl FnMut(Tensor, usize) -> Result<()>,
    ) -> Result<()> {
        let pass = self.inference();
        self.micro_batches(batch, Purpose::Predicting)?.try_for_each(|part| {
            let is_split = part.len() < batch.len();
            let check = |tracer: &Tracer, answers: &Tensor| tracer.answers(answers).map(drop);
            receive(self.watching(is_split, || self.answer(&pass, &part), check)?, part.len())
        })
    }

    pub fn answer(&self, pass: &Pass, part: &Batch) -> Result<Tensor> {
        pass.clone().examples(examples_of(part)).run(|| self.task.predict(self.model, part))
    }

    pub fn score(&self, pass: &Pass, part: &Batch) -> Result<Score> {
        pass.clone().examples(examples_of(part)).run(|| self.task.score(self.model, part))
    }

    /// Tries the model on the largest ids of the data, so that a fault shows now and not hours in.
    pub fn probe(&self, batch: &Batch, limits: &IdLimits) -> Result<()> {
        let sample = batch.slice(0..1).with_largest_ids(limits);
        self.scores(&self.inference(), &sample, Purpose::Evaluating, |_, _| Ok(())).map(drop)
    }

    pub fn inference(&self) -> Pass {
        self.configured(Pass::inference()).token_limit(self.cuts.token_limit().or(self.most_tokens))
    }

    pub fn training(&self, number: u64) -> Pass {
        trainer_pass(self.configured(Pass::training(self.seed, number)))
    }

    /// The pass of a first batch.
    pub fn pass_for(&self, purpose: Purpose) -> Pass {
        if purpose == Purpose::Training { self.training(0) } else { self.inference() }
    }

    fn configured(&self, pass: Pass) -> Pass {
        pass.device(self.device).precision(self.precision)
    }

    /// A worker's share may be empty, which a task need not expect.
    pub fn targets_in(&self, batch: &Batch) -> Result<usize> {
        if batch.is_empty() { Ok(0) } else { self.task.target_count(batch) }
    }

    fn micro_batches(
        &self,
        batch: &Batch,
        purpose: Purpose,
    ) -> Result<impl Iterator<Item = Batch>> {
        let mixing = self.mixing[purpose as usize].as_ref();
        let parts = mixing.map_or(self.cuts, |_| self.cuts.without_plan()).of(batch);
        match mixing.filter(|_| parts.len() > 1) {
            Some(mixing) => Err(refuse_micro_batches(mixing)),
            None => Ok(parts.into_iter().map(|examples| batch.slice(examples))),
        }
    }

    /// Scores each micro-batch that has targets. Before the next, `then` is shown the score and
    /// whether it is the last.
    pub fn scores(
        &self,
        pass: &Pass,
        batch: &Batch,
        purpose: Purpose,
        mut then: impl FnMut(&Score, bool) -> Result<()>,
    ) -> Result<Vec<Score>> {
        let if_wanted = |part| self.targets_in(&part).map(|count| (count > 0).then_some(part));
        let parts =
            self.micro_batches(batch, purpose)?.map(if_wanted).filter_map(Result::transpose);
        let (mut scores, mut parts) = (Vec::new(), parts.peekable());
        while let Some(part) = parts.next() {
            let part = part?;
            let check = |tracer: &Tracer, score: &Score| {
                tracer.total(score.sums.iter().map(|(_, sum)| sum)).map(drop)
            };
            let is_split = part.len() < batch.len() || (self.workers > 1 && batch.len() > 1);
            let score = self.watching(is_split, || self.score(pass, &part), check)?;
            then(&score, parts.peek().is_none())?;
            scores.push(score.detached()?);
        }
        Ok(scores)
    }

    /// Runs the batch again, slowly, to find the first op that went wrong.
    fn explain_nan(&self, pass: &Pass, batch: &Batch, purpose: Purpose, step: usize) -> Error {
        let loss = if purpose == Purpose::Training { "loss" } else { "evaluation loss" };
        let mut cause = format!("the {loss} is not a finite number");
        let floats =
            batch.inputs().iter().chain(batch.targets()).filter_map(|field| field.as_floats());
        let has_bad_data = floats.flatten().any(|value| !value.is_finite());
        if let Err(first @ Error::NotFinite { .. }) =
            self.scores(&pass.clone().checking_for_nan(), batch, purpose, |_, _| Ok(()))
        {
            cause += &format!(", starting in {first}");
        }
        let advice = match self.precision {
            _ if has_bad_data => "The batch itself holds NaN or infinity: clean the data",
            Precision::MixedF16 => {
                "Lower the learning rate, or use bf16 or f32 for that layer or for the model"
            }
            _ => "Lower the learning rate, or clip the gradients",
        };
        TrainError::NotFinite { step, cause, advice }.into()
    }
}

/// Fetches the sums and the gradients' squares together, so that a step waits for a GPU once.
pub(super) fn add_up(
    targets: usize,
    scores: Vec<Score>,
    parameters: &[Parameter],
) -> Result<(Metrics, Vec<f64>)> {
    let (names, tensors): (Vec<_>, Vec<_>) =
        scores.into_iter().flat_map(|score| score.sums).unzip();
    let measured = measure(parameters, &tensors)?;
    Ok((Metrics::of(targets, names.into_iter().zip(measured.totals)), measured.squares))
}
