//! The batches that a plan is sized for, and their rehearsal.

use tealight_core::{
    Parameter, Result,
    internal::{DryRun, ParameterExt},
};
use tealight_data::{Batch, Batching, Dataset};
use tealight_nn::Module;

use super::{Trainer, Validation, splitting::Purpose};
use crate::planner::{Choices, ParameterFootprint, Rehearsed, SearchSpace, seconds_for};

#[derive(Clone)]
pub(super) struct Probes {
    pub purpose: Purpose,
    /// The fingerprint of the data.
    pub data: u64,
    /// A real batch, by which plans are timed.
    pub typical: Batch,
    /// The longest examples together, of the validation data too, and batches that have proved
    /// heavier still.
    pub heavy: Vec<(Batch, Purpose)>,
}

impl Probes {
    fn all(&self) -> impl Iterator<Item = &Batch> {
        [&self.typical].into_iter().chain(self.heavy.iter().map(|(batch, _)| batch))
    }

    pub fn is_training(&self) -> bool {
        self.purpose == Purpose::Training
    }

    pub fn most_tokens(&self) -> usize {
        self.all().map(Batch::tokens).max().unwrap_or(0)
    }

    pub fn batch_bytes(&self) -> usize {
        let bytes = |batch: &Batch| {
            let fields = batch.inputs().iter().chain(batch.targets());
            fields
                .map(|field| 4 * field.row_count() * field.row_shape().iter().product::<usize>())
                .sum()
        };
        self.all().map(bytes).max().unwrap_or(0)
    }
}

impl<M: Module> Trainer<'_, M> {
    pub(super) fn probes_of(
        &self,
        data: &Dataset,
        at_hand: &Batch,
        purpose: Purpose,
    ) -> Result<Probes> {
        let is_training = purpose == Purpose::Training;
        // The first worker's share is the largest, and never empty.
        let largest = |batching: Batching| batching.share(0, self.team.count()).prefetch(0);
        let batching = largest(if is_training {
            self.batches.for_training(self.passes.seed)
        } else {
            self.batches.in_order()
        });
        let at_hand = at_hand.share(0, self.team.threads());
        // The batch at hand may be an epoch's remainder, and differs after a resume. So may one of these.
        let first_two = match (is_training && data.len().is_some()) || at_hand.is_empty() {
            true => data.batches(&batching, 0, 0)?.take(2).collect(),
            false => Ok(Vec::new()),
        };
        let typical = first_two?.into_iter().rev().max_by_key(Batch::len).unwrap_or(at_hand);
        let longest = |data: &Dataset| data.longest_batch(&largest(self.batches.in_order()));
        let evaluated = match &self.validation {
            Some(Validation::Data(data)) if is_training => longest(data)?,
            _ => None,
        };
        let heavy = longest(data)?.filter(|longest| longest.lengths().ne(typical.lengths()));
        let heavy = [heavy.zip(Some(purpose)), evaluated.zip(Some(Purpose::Evaluating))];
        let heavy = heavy.into_iter().flatten().collect();
        Ok(Probes { purpose, data: data.fingerprint(), typical, heavy })
    }

    pub(super) fn freedom(&self, probes: &Probes) -> SearchSpace {
        SearchSpace {
            typical_lengths: probes.typical.lengths().collect(),
            most_tokens: probes.most_tokens(),
            may_cut: self.passes.cuts.is_free(),
            mixing: self.passes.mixing[probes.purpose as usize].clone(),
            is_training: probes.is_training(),
        }
    }

    /// Goes through all that a run does, `rounds` times. A second round shows the pool as it settles.
    pub(super) fn rehearse(
        &mut self,
        probes: &Probes,
        choices: &Choices,
        rounds: usize,
    ) -> Result<Rehearsed> {
        let (rehearsal, counters) = (DryRun::begin(), self.optimizer.counters.clone());
        let rehearsed = self.go_through(&rehearsal, probes, choices, rounds);
        (self.optimizer.counters, self.passes.cuts.overfills) = (counters, false);
        rehearsed
    }

    fn go_through(
        &mut self,
        rehearsal: &DryRun,
        probes: &Probes,
        choices: &Choices,
        rounds: usize,
    ) -> Result<Rehearsed> {
        self.arrange(choices);
        let is_trained = |parameter: &Parameter| {
            !parameter.is_frozen() && (probes.is_training() || self.optimizer.updates() > 0)
        };
        let (is_sharded, rank) = (choices.is_sharded || self.team.is_sharded, self.team.rank());
        let [shards, possible_shards] = [is_sharded, true]
            .map(|is_sharded| self.team.shards(&self.optimizer.parameters, is_sharded));
        let kept = |index: usize| match shards.is_kept_by(index, rank) {
            true => self.optimizer.moments[index].clone(),
            false => Vec::new(),
        };
        let moments = Vec::from_iter(
            self.optimizer
                .parameters
                .iter()
                .enumerate()
                .map(|(index, own)| is_trained(own).then(|| kept(index))),
        );
        let (parameters, copies) = (self.passes.model.named_parameters(), self.copies());
        let all = || {
            self.optimizer
                .parameters
                .iter()
                .chain(moments.iter().flatten().flatten())
                .chain(&copies)
        };
        let all = Vec::from_iter(all().filter(|own| !own.is_borrowed()).cloned());
        all.iter().try_for_each(Parameter::materialize)?;
        self.rehearse_comparison(probes.purpose)?;

        let rehearse = |trainer: &mut Self, batch, purpose| match purpose {
            Purpose::Training => trainer.rehearse_training(batch, is_sharded),
            Purpose::Evaluating => trainer.passes.evaluate(batch, 0).map(drop),
            Purpose::Predicting => trainer.passes.predict(batch, |_, _| Ok(())),
        };
        let mut seconds = 0.0;
        for _ in 0..rounds {
            rehearsal.take_cost();
            self.passes.cuts.overfills = false;
            rehearse(self, &probes.typical, probes.purpose)?;
            seconds = seconds_for(&rehearsal.take_cost());
            self.passes.cuts.overfills = true;
            probes.heavy.iter().try_for_each(|(batch, purpose)| rehearse(self, batch, *purpose))?;
        }
        // As saving does.
        all.iter().try_for_each(|parameter| parameter.read_pieces(|_| Ok(())))?;

        let holding = |(index, (name, own)): (usize, (String, Parameter))| {
            let mut held = ParameterFootprint::of(name, &own, moments[index].as_deref());
            held.is_for_another = !possible_shards.is_kept_by(index, rank);
            held
        };
        Ok(Rehearsed {
            choices: Choices { is_sharded: is_sharded && self.team.count() > 1, ..choices.clone() },
            may_shard: probes.is_training() && self.team.count() > 1 && !is_sharded,
            footprints: rehearsal.footprints(),
            seconds,
            notes: rehearsal.notes(),
            holdings: parameters.into_iter().enumerate().map(holding).collect(),
            copy_bytes: copies.iter().map(Parameter::bytes).sum(),
        })
    }
}
