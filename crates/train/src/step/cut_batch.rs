//! Running a batch whose examples mix: in parts up to the [`Cut`], and whole from there on (GradCache).

use std::ops::Range;

use tealight_core::internal::{
    Boundary, Cut, CutMissed, Endpoint, Reservation, Tracer, repeated_pass, unrecorded_pass,
};
use tealight_core::{Error, Parameter, Pass, Result, Tensor};
use tealight_data::Batch;

use super::{Passes, Purpose};
use crate::Score;
use crate::distributed::{BatchInfo, gather_words};

/// One worker's side of such a batch.
pub(crate) struct CutBatch<'b, 'a, M> {
    passes: &'b Passes<'a, M>,
    cut: &'b Cut,
    purpose: Purpose,
    share: &'b Batch,
    /// The examples of each micro-batch, counted from the share's first.
    parts: Vec<Range<usize>>,
    /// The other workers, and the examples of all.
    shared: Option<(&'b Endpoint, Batch, Reservation)>,
    /// Whether the parts are traced, to find blocks that have begun to mix examples.
    is_checked: bool,
}

/// What crosses the cut in this worker, and then in all workers.
pub(super) struct Gathered(Boundary, Option<(Vec<Vec<u32>>, Reservation)>);

impl<'a, M> Passes<'a, M> {
    /// `None` unless the examples mix and the batch is split. Workers send each other their examples.
    pub(super) fn cut_batch<'b>(
        &'b self,
        share: &'b Batch,
        purpose: Purpose,
        endpoint: Option<&'b Endpoint>,
    ) -> Result<Option<CutBatch<'b, 'a, M>>> {
        let Some(cut) = &self.cuts[purpose as usize] else { return Ok(None) };
        let (parts, mut shared) = (self.micro_batching_for(purpose).split(share), None);
        if let Some(endpoint) = endpoint {
            let own = if share.is_empty() { Vec::new() } else { share.to_words() };
            let (all, room) = gather_words(endpoint, "gathering examples", Ok(own))?;
            shared = Batch::from_words(&all)?.map(|whole| (endpoint, whole, room));
        }
        let is_split = shared.is_some() || parts.len() > 1;
        let batch = CutBatch { passes: self, cut, purpose, share, parts, shared, is_checked: true };
        Ok(is_split.then_some(batch))
    }

    /// For trying a cut, on parts of so many examples.
    pub fn trial<'b>(
        &'b self,
        cut: &'b Cut,
        share: &'b Batch,
        purpose: Purpose,
        examples: usize,
    ) -> CutBatch<'b, 'a, M> {
        let part = |start| start..share.len().min(start + examples);
        let parts = (0..share.len()).step_by(examples).map(part).collect();
        CutBatch { passes: self, cut, purpose, share, parts, shared: None, is_checked: false }
    }

    /// The loss and the metrics, or the answers.
    pub fn results(&self, pass: &Pass, part: &Batch, purpose: Purpose) -> Result<Vec<Tensor>> {
        Ok(match purpose {
            Purpose::Predicting => vec![self.answer(pass, part)?],
            _ => self.score(pass, part)?.sums.into_iter().map(|(_, sum)| sum).collect(),
        })
    }
}

impl<M> CutBatch<'_, '_, M> {
    fn whole(&self) -> &Batch {
        self.shared.as_ref().map_or(self.share, |(_, whole, _)| whole)
    }

    fn rank(&self) -> usize {
        self.shared.as_ref().map_or(0, |(endpoint, ..)| endpoint.transport().rank())
    }

    /// Every worker runs the whole batch after the cut, and only the first one's run counts.
    pub(super) fn own_targets(&self) -> Result<usize> {
        if self.rank() == 0 { self.passes.targets_in(self.whole()) } else { Ok(0) }
    }

    /// The totals with the whole batch's targets, which a further worker's dry run is not told.
    pub(super) fn totals(&self, batch: BatchInfo) -> Result<BatchInfo> {
        Ok(BatchInfo { targets: self.passes.targets_in(self.whole())?, ..batch })
    }

    /// Runs each part up to the cut, keeping nothing for a backward pass.
    pub fn boundary(&self, pass: &Pass) -> Result<Boundary> {
        let (pass, mut boundary) = (unrecorded_pass(pass.clone()), Boundary::new(self.cut));
        for part in &self.parts {
            let run = || self.run_part(&pass, part);
            let tracer = Tracer::of_step().filter(|_| self.is_checked && part.len() > 1);
            boundary.push(&tracer.map_or_else(run, |tracer| tracer.run(run))?)?;
        }
        Ok(boundary)
    }

    /// The [`boundary`](Self::boundary) in all workers. If this fails, it does so in all of them.
    pub(super) fn gather(&self, pass: &Pass) -> Result<Gathered> {
        let own = self.boundary(pass);
        let Some((endpoint, ..)) = &self.shared else { return Ok(Gathered(own?, None)) };
        let mut kept = None;
        let words = own.and_then(|own| kept.insert(own).to_words());
        let all = gather_words(endpoint, "gathering at the first op that mixes", words)?;
        Ok(Gathered(kept.ok_or(Error::WorkerLeft)?, Some(all)))
    }

    fn joined(&self, Gathered(mut boundary, others): Gathered) -> Result<Boundary> {
        others.iter().try_for_each(|(all, _)| boundary.add_workers(all, self.rank()))?;
        Ok(boundary)
    }

    /// Runs the whole batch from the cut on.
    pub fn results(&self, pass: &Pass, boundary: &mut Boundary) -> Result<Vec<Tensor>> {
        self.run_rest(boundary, || self.passes.results(pass, self.whole(), self.purpose))
    }

    /// This worker's scores, without gradients.
    pub(super) fn evaluate(&self, pass: &Pass, gathered: Gathered) -> Result<Vec<Score>> {
        if self.own_targets()? == 0 {
            return Ok(Vec::new());
        }
        let mut boundary = self.joined(gathered)?;
        Ok(vec![self.run_rest(&mut boundary, || self.passes.score(pass, self.whole()))?])
    }

    /// This worker's scores. `backward` is given the whole batch's loss, and then a loss for each
    /// part that holds the seed already, with whether that part is the last.
    pub(super) fn train(
        &self,
        pass: &Pass,
        gathered: Gathered,
        parameters: &[Parameter],
        mut backward: impl FnMut(&Tensor, bool) -> Result<()>,
    ) -> Result<Vec<Score>> {
        let mut boundary = self.joined(gathered)?;
        let rest = if self.rank() == 0 { pass.clone() } else { repeated_pass(pass.clone()) };
        let score = self.run_rest(&mut boundary, || self.passes.score(&rest, self.whole()))?;
        backward(score.loss(), false)?;
        let scores = Vec::from_iter(Some(score.detached()?).filter(|_| self.rank() == 0));
        if self.rank() > 0 {
            parameters.iter().for_each(Parameter::clear_gradient);
        }
        self.backward_parts(pass, &boundary, backward).map(|()| scores)
    }

    /// Runs each part again, and backward from the cut. The losses ignore the seed of their backward pass.
    pub fn backward_parts(
        &self,
        pass: &Pass,
        boundary: &Boundary,
        mut backward: impl FnMut(&Tensor, bool) -> Result<()>,
    ) -> Result<()> {
        let pass = &repeated_pass(pass.clone());
        for (index, part) in self.parts.iter().enumerate().filter(|_| boundary.has_gradient()) {
            let loss = boundary.loss_of_part(index, &self.run_part(pass, part)?);
            if let Some(loss) = loss.map_err(|error| self.explained(error))? {
                backward(&loss, index + 1 == self.parts.len())?;
            }
        }
        Ok(())
    }

    fn run_part(&self, pass: &Pass, examples: &Range<usize>) -> Result<Vec<Tensor>> {
        let part = self.share.slice(examples.clone());
        let tensors = self.cut.run_before(|| self.passes.results(pass, &part, self.purpose));
        tensors.map_err(|error| self.explained(error))
    }

    fn run_rest<T>(&self, boundary: &mut Boundary, pass: impl FnOnce() -> Result<T>) -> Result<T> {
        self.cut.run_after(boundary, pass).map_err(|error| self.explained(error))
    }

    fn explained(&self, error: Error) -> Error {
        let mixing = self.passes.mixing[self.purpose as usize].clone();
        match mixing.zip(error.downcast_ref::<CutMissed>()) {
            Some((mixing, missed)) => {
                self.passes.inexact_split(mixing.and(missed), self.shared.is_some())
            }
            None => error,
        }
    }
}
