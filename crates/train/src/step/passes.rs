//! Running the model on one batch, a micro-batch at a time.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tealight_core::internal::{
    Cut, Mixing, Tracer, noting_step_reads, trainer_pass, unrecorded_pass,
};
use tealight_core::{Device, Error, Pass, Precision, Result, Tensor};
use tealight_data::{Batch, IdLimits};

use super::micro_batching::MicroBatching;
use super::refuse_micro_batches;
use super::scores::Scores;
use crate::{Score, Task, TrainError};

/// What a batch is run for. A model may mix examples for one purpose and not for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Training,
    Evaluating,
    Predicting,
}

/// A model that is borrowed or owned.
pub(crate) type ModelRef<'a, M> = Arc<dyn Deref<Target = M> + Send + Sync + 'a>;

/// How one worker runs the model.
pub(crate) struct Passes<'a, M> {
    pub model: ModelRef<'a, M>,
    pub task: Arc<dyn Task<M> + 'a>,
    pub device: Device,
    pub precision: Precision,
    pub seed: u64,
    /// The updates so far, and those of the whole run if that is known.
    pub step: usize,
    pub run_steps: Option<usize>,
    /// Whether the model or the task has ever asked for the step.
    pub reads_step: Arc<AtomicBool>,
    pub micro_batching: MicroBatching,
    /// Whether the plan has room to keep the weights' 16-bit copies through a training step.
    pub narrows_weights: bool,
    /// The tokens of the heaviest batch that has been planned for.
    pub most_tokens: Option<usize>,
    /// For each purpose, the reason why its batches cannot be split from end to end.
    pub mixing: [Option<Mixing>; 3],
    /// For each purpose that mixes examples, the point up to which its batches can be split.
    pub cuts: [Option<Arc<Cut>>; 3],
    /// The number of workers that share each batch.
    pub workers: usize,
}

impl<M> Clone for Passes<'_, M> {
    fn clone(&self) -> Self {
        let (model, task) = (self.model.clone(), self.task.clone());
        let (mixing, cuts) = (self.mixing.clone(), self.cuts.clone());
        Self { model, task, mixing, cuts, reads_step: self.reads_step.clone(), ..*self }
    }
}

impl<M> Passes<'_, M> {
    pub fn model(&self) -> &M {
        &self.model
    }

    /// `receive` is given each micro-batch's answers, and its number of examples.
    pub fn predict(
        &self,
        batch: &Batch,
        mut receive: impl FnMut(Tensor, usize) -> Result<()>,
    ) -> Result<()> {
        let pass = self.inference();
        if let Some(cut) = self.cut_batch(batch, Purpose::Predicting, None)? {
            return receive(cut.results(&pass, &mut cut.boundary(&pass)?)?.remove(0), batch.len());
        }
        self.micro_batches(batch, Purpose::Predicting)?.try_for_each(|part| {
            let is_split = part.len() < batch.len();
            let check = |tracer: &Tracer, answers: &Tensor| tracer.answers(answers).map(drop);
            let answers = self.traced_if_split(is_split, || self.answer(&pass, &part), check)?;
            receive(answers, part.len())
        })
    }

    pub fn answer(&self, pass: &Pass, part: &Batch) -> Result<Tensor> {
        pass.clone().examples(examples_of(part)).run(|| self.task.predict(self.model(), part))
    }

    pub fn score(&self, pass: &Pass, part: &Batch) -> Result<Score> {
        pass.clone().examples(examples_of(part)).run(|| self.task.score(self.model(), part))
    }

    /// Tries the model on the data's largest ids, so that a table which is too small fails at once.
    pub fn probe(&self, batch: &Batch, limits: &IdLimits) -> Result<()> {
        let run = |sample: &Batch| {
            self.scores(&self.inference(), sample, Purpose::Evaluating, |_, _| Ok(())).map(drop)
        };
        let first = batch.slice(0..1);
        match run(&first.with_largest_ids(limits)) {
            // Indices into an example's own rows, such as a graph's edges, may not fit another example.
            Err(Error::Shape { .. }) => run(&first),
            outcome => outcome,
        }
    }

    pub fn inference(&self) -> Pass {
        self.configured(Pass::inference())
            .token_limit(self.micro_batching.token_limit().or(self.most_tokens))
    }

    pub fn training(&self, number: u64) -> Pass {
        trainer_pass(self.configured(Pass::training(self.seed, number)))
    }

    /// The pass that a run's first batch would have.
    pub fn pass_for(&self, purpose: Purpose) -> Pass {
        if purpose == Purpose::Training { self.training(0) } else { self.inference() }
    }

    fn configured(&self, pass: Pass) -> Pass {
        let pass = pass.device(self.device).precision(self.precision);
        noting_step_reads(pass.step(self.step, self.run_steps), &self.reads_step)
    }

    /// The task is not asked about an empty batch, which a worker's share may be.
    pub fn targets_in(&self, batch: &Batch) -> Result<usize> {
        if batch.is_empty() { Ok(0) } else { self.task.target_count(batch) }
    }

    /// Only training has groups to keep whole.
    pub fn micro_batching_for(&self, purpose: Purpose) -> MicroBatching {
        let group = self.micro_batching.group.filter(|_| purpose == Purpose::Training);
        MicroBatching { group, ..self.micro_batching }
    }

    fn micro_batches(
        &self,
        batch: &Batch,
        purpose: Purpose,
    ) -> Result<impl Iterator<Item = Batch>> {
        let mixing = self.mixing[purpose as usize].as_ref();
        let micro_batching = self.micro_batching_for(purpose);
        let parts = mixing.map_or(micro_batching, |_| micro_batching.without_plan()).split(batch);
        match mixing.filter(|_| parts.len() > 1) {
            Some(mixing) => Err(refuse_micro_batches(mixing)),
            None => Ok(parts.into_iter().map(|examples| batch.slice(examples))),
        }
    }

    /// Scores each micro-batch that has targets. `then` gets each score before the next pass,
    /// and whether it is the last.
    pub fn scores(
        &self,
        pass: &Pass,
        batch: &Batch,
        purpose: Purpose,
        mut then: impl FnMut(&Score, bool) -> Result<()>,
    ) -> Result<Scores> {
        let if_wanted = |part| self.targets_in(&part).map(|count| (count > 0).then_some(part));
        if self.micro_batching_for(purpose).group.is_some() {
            self.run_parts_without_targets(pass, batch)?;
        }
        let parts =
            self.micro_batches(batch, purpose)?.map(if_wanted).filter_map(Result::transpose);
        let (mut scores, mut parts) = (Scores::default(), parts.peekable());
        while let Some(part) = parts.next() {
            let part = part?;
            let check = |tracer: &Tracer, score: &Score| {
                tracer.total(score.sums.iter().map(|(_, sum)| sum)).map(drop)
            };
            let is_split = part.len() < batch.len() || (self.workers > 1 && batch.len() > 1);
            let score = self.traced_if_split(is_split, || self.score(pass, &part), check)?;
            then(&score, parts.peek().is_none())?;
            scores.push(score)?;
        }
        Ok(scores)
    }

    /// Groups without targets count in batch norm's running statistics, as they would unsplit.
    fn run_parts_without_targets(&self, pass: &Pass, batch: &Batch) -> Result<()> {
        self.micro_batches(batch, Purpose::Training)?.try_for_each(|part| {
            match self.targets_in(&part)? {
                0 => self.score(&unrecorded_pass(pass.clone()), &part).map(drop),
                _ => Ok(()),
            }
        })
    }

    /// Runs the batch again, slowly, to find the first op that went wrong.
    pub(super) fn explain_nan(
        &self,
        pass: &Pass,
        batch: &Batch,
        purpose: Purpose,
        step: usize,
    ) -> Error {
        let loss = if purpose == Purpose::Training { "loss" } else { "evaluation loss" };
        let mut cause = format!("the {loss} is not a finite number");
        let floats =
            batch.inputs().iter().chain(batch.targets()).filter_map(|field| field.as_floats());
        let has_bad_data = floats.flatten().any(|value| !value.is_finite());
        let pass = pass.clone().checking_for_nan();
        let again = || match self.cut_batch(batch, purpose, None)? {
            Some(cut) => cut.evaluate(&pass, cut.gather(&pass)?).map(Scores::from),
            None => self.scores(&pass, batch, purpose, |_, _| Ok(())),
        };
        if let Err(first @ Error::NotFinite { .. }) = again() {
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

/// The positions of a part's examples in the whole batch.
pub(crate) fn examples_of(part: &Batch) -> Range<usize> {
    part.first_example()..part.first_example() + part.len()
}
