//! Finding the memory and time of some choices, by running the real steps on devices that only count.

use tealight_core::internal::{Cost, DryRun, ParameterExt};
use tealight_core::{Parameter, Result};
use tealight_data::Batch;
use tealight_nn::Module;

use super::choices::Candidate;
use super::offload_order::ParameterFootprint;
use super::speed::{mixing_gain_seconds, seconds_for};
use super::{Choices, Planner, Probes};
use crate::step::{Purpose, WorkerStep};

impl<M: Module> Planner<'_, '_, M> {
    /// Goes through all that a run does, `rounds` times. A second round shows the pool's steady state.
    pub(super) fn dry_run(
        &mut self,
        probes: &Probes,
        choices: &Choices,
        rounds: usize,
    ) -> Result<Candidate> {
        let (dry_run, counters) = (DryRun::begin(), self.optimizer.counters.clone());
        let candidate = self.run_probes(&dry_run, probes, choices, rounds);
        (self.optimizer.counters, self.passes.micro_batching.overfills) = (counters, false);
        candidate
    }

    fn run_probes(
        &mut self,
        dry_run: &DryRun,
        probes: &Probes,
        choices: &Choices,
        rounds: usize,
    ) -> Result<Candidate> {
        self.apply(choices);
        let (rank, has_others) = (self.parallel.rank(self.index), self.parallel.count() > 1);
        let is_sharded = choices.is_sharded || self.parallel.is_sharded;
        let [shards, possible_shards] = [is_sharded, true]
            .map(|is_sharded| self.parallel.shards(&self.optimizer.parameters, is_sharded));
        let has_updates = probes.is_training() || self.optimizer.updates() > 0;
        // `None` for a parameter that is not trained.
        let held_moments = |(index, own): (usize, &Parameter)| {
            let held =
                shards.is_held_by(index, rank).then(|| self.optimizer.moments[index].clone());
            (has_updates && !own.is_frozen()).then(|| held.unwrap_or_default())
        };
        let moments =
            Vec::from_iter(self.optimizer.parameters.iter().enumerate().map(held_moments));
        let held_average = |index: usize| {
            let average = self.optimizer.average_of(index)?;
            let is_held = moments[index].is_some() || self.optimizer.counters.is_averaged[index];
            is_held.then(|| average.clone())
        };
        let averages = Vec::from_iter((0..moments.len()).map(held_average));
        let (named, copies) =
            (self.passes.model.named_parameters(), self.weight_copies(self.index));
        let all = self.optimizer.parameters.iter().chain(moments.iter().flatten().flatten());
        let all = all.chain(averages.iter().flatten());
        let all = Vec::from_iter(all.chain(&copies).filter(|own| !own.is_borrowed()).cloned());
        all.iter().try_for_each(Parameter::materialize)?;
        self.dry_run_comparison(probes.purpose)?;

        let (mut cost, updates) = (Cost::default(), self.optimizer.updates());
        for _ in 0..rounds {
            dry_run.take_cost();
            self.passes.micro_batching.overfills = false;
            self.run_probe(&probes.typical, probes.purpose, is_sharded, updates)?;
            cost = dry_run.take_cost();
            self.passes.micro_batching.overfills = true;
            for (batch, purpose) in &probes.heavy {
                self.run_probe(batch, *purpose, is_sharded, updates)?;
            }
        }
        // Saving a checkpoint reads them like this.
        let mut saved = all.iter().filter(|parameter| !parameter.is_in_file());
        saved.try_for_each(|parameter| parameter.read_pieces(|_| Ok(())))?;

        let footprint = |(index, (name, own)): (usize, (String, Parameter))| {
            let is_in_own_shard = possible_shards.is_held_by(index, rank);
            ParameterFootprint::of(name, &own, moments[index].as_deref(), is_in_own_shard)
                .with_average(averages[index].as_ref())
                .with_proposals(self.optimizer.has_custom_rule(index) && moments[index].is_some())
        };
        Ok(Candidate {
            choices: Choices { is_sharded: is_sharded && has_others, ..choices.clone() },
            may_shard: probes.is_training() && has_others && !is_sharded,
            is_cut: self.passes.cuts[probes.purpose as usize].is_some(),
            footprints: dry_run.footprints(),
            seconds: seconds_for(&cost, self.passes.precision),
            mixing_gain_seconds: mixing_gain_seconds(&cost, self.passes.device),
            report: dry_run.report(),
            parameters: named.into_iter().enumerate().map(footprint).collect(),
            copy_bytes: copies.iter().map(Parameter::bytes).sum(),
        })
    }

    fn run_probe(
        &mut self,
        share: &Batch,
        purpose: Purpose,
        is_sharded: bool,
        updates: usize,
    ) -> Result<()> {
        // An evaluation frees its buckets before the first pass, so they do not add to its peak.
        let gathers = self.passes.cuts[purpose as usize].is_some();
        let group =
            self.parallel.group.as_ref().filter(|_| purpose == Purpose::Training || gathers);
        let endpoint = group.map(|group| group.dry_run_endpoint(self.index));
        // A custom schedule may be undefined past the end of the run, so every probe is the next update.
        self.optimizer.counters.updates = updates;
        let (passes, optimizer, endpoint) =
            (&*self.passes, &mut *self.optimizer, endpoint.as_ref());
        let step = WorkerStep { passes, optimizer, share, endpoint, is_sharded };
        match purpose {
            Purpose::Training => step.train(0).map(drop),
            Purpose::Evaluating => step.evaluate(0).map(drop),
            Purpose::Predicting => passes.predict(share, |_, _| Ok(())),
        }
    }
}
