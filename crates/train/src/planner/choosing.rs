//! Choosing a plan: the saved one if it still fits, or else the result of a search.

use tealight_core::{DType, Error, ErrorKind, Result};
use tealight_nn::{BatchStatistics, Module};
use tealight_sys::{notice, warn};

use super::budget::Budget;
use super::choices::Candidate;
use super::search::Search;
use super::search_space::SearchSpace;
use super::{Choices, Plan, Planner, Probes, SavedPlan};
use crate::step::Purpose;

impl<M: Module> Planner<'_, '_, M> {
    /// Makes sure that a plan is active, if the planner is on, and that no split changes the result.
    pub fn ensure_plan(&mut self) -> Result<()> {
        let mut is_new = false;
        loop {
            if let (None, Some(probes)) = (&self.state.active, &self.state.probes) {
                self.make_plan(&probes.clone())?;
                is_new = true;
            }
            // Either check drops a plan whose micro-batches would change the result.
            self.trace_samples()?;
            self.compare_samples()?;
            if self.state.active.is_some() || self.state.probes.is_none() {
                break;
            }
        }
        let shown = self.state.plan().filter(|_| is_new && self.is_verbose);
        if let Some(measures @ [_, ..]) = shown.map(Plan::measures) {
            let (rank, device) = (self.parallel.rank(self.index), self.passes.device);
            let whose =
                (self.parallel.count() > 1).then(|| format!(" of worker {rank}, on {device}"));
            notice(format_args!("plan{}: {}", whose.unwrap_or_default(), measures.join("; ")));
            if let Some(suggestion) = shown.and_then(Plan::suggestion).filter(|_| rank == 0) {
                notice(format_args!("{suggestion}"));
            }
        }
        Ok(())
    }

    fn make_plan(&mut self, probes: &Probes) -> Result<()> {
        let mut budgets = self.measure_budgets(probes.batch_bytes())?;
        self.expect_room_anywhere(&budgets, probes.is_training())?;
        self.trace_samples()?;
        let baseline = match self.dry_run(probes, &Choices::default(), 1) {
            // The user's code may fail on a dry run's zeros. If the fault is real, the step fails too.
            Err(error @ (Error::Other(_) | Error::Wrapped { .. } | Error::Candle { .. }))
                if error.kind() != ErrorKind::Bug =>
            {
                return self.go_without_plan(error);
            }
            // In an evaluation there is no dropout between two layers whose shapes do not match, so
            // its error names both.
            Err(error) if probes.is_training() && !matches!(error, Error::InexactSplit { .. }) => {
                let probes = Probes { purpose: Purpose::Evaluating, ..probes.clone() };
                return Err(self.dry_run(&probes, &Choices::default(), 1).err().unwrap_or(error));
            }
            baseline => baseline?,
        };
        if let Some(layer) = &baseline.report.untrained_layer {
            return Err(ErrorKind::Model.error(format!(
                "{layer} uses a trainable parameter that the model did not have when the trainer was \
                 made, so it would be neither trained nor saved. Make it a field of the model, or freeze it"
            )));
        }
        let memory_limited = budgets
            .iter()
            .filter(|budget| !budget.is_stated && baseline.needs(budget.device) > budget.room())
            .map(|budget| (budget.device.to_string(), budget.total_bytes))
            .collect();
        let is_short = !baseline.fits(&budgets);
        if is_short
            || self.state.saved.iter().any(|saved| saved.choices.micro_batch_tokens.is_some())
        {
            self.find_cuts();
        }
        let is_cut = self.passes.cuts[probes.purpose as usize].is_some();
        let space = SearchSpace {
            may_cut: is_cut && is_short,
            typical_lengths: probes.typical.lengths().collect(),
            most_tokens: probes.most_tokens(),
            most_examples: probes.most_examples(),
            group: self.passes.micro_batching_for(probes.purpose).group.unwrap_or(1),
            may_split: self.passes.micro_batching.is_left_to_planner(),
            mixing: self.passes.mixing[probes.purpose as usize].clone(),
            is_training: probes.is_training(),
        };
        if let Some(saved) = self.saved_plan_if_it_fits(probes, &space, &mut budgets) {
            let narrowed = self.with_narrowed_weights(probes, &saved.choices, &budgets);
            return self.activate(&narrowed.unwrap_or(saved), &budgets);
        }

        let dry_run = &mut |choices: &Choices| self.dry_run(probes, choices, 1);
        let search = Search { dry_run, space, baseline: &baseline, budgets: budgets.clone() };
        let choices = search.run()?.choices;
        let narrowed = self.with_narrowed_weights(probes, &choices, &budgets);
        let chosen = narrowed.map_or_else(|| self.dry_run(probes, &choices, 2), Ok)?;
        self.activate(&chosen, &budgets)?;
        if probes.is_training() {
            let (settings, choices) =
                (self.settings(), Choices { narrows_weights: false, ..chosen.choices });
            self.state.saved = Some(SavedPlan { settings, choices, memory_limited });
        }
        Ok(())
    }

    /// The same plan with the weights' 16-bit copies kept through a step, if a card has room for that.
    fn with_narrowed_weights(
        &mut self,
        probes: &Probes,
        choices: &Choices,
        budgets: &[Budget],
    ) -> Option<Candidate> {
        let has_copies =
            !self.passes.device.is_cpu() && self.passes.precision.dtype() != DType::F32;
        let choices = Choices { narrows_weights: true, ..choices.clone() };
        let narrowed =
            (has_copies && probes.is_training()).then(|| self.dry_run(probes, &choices, 2));
        narrowed?.ok().filter(|plan| plan.fits(budgets))
    }

    /// The process's size varies a little between runs. If only that stands in the way, `budgets`
    /// become those of a slightly smaller process.
    fn saved_plan_if_it_fits(
        &mut self,
        probes: &Probes,
        space: &SearchSpace,
        budgets: &mut Vec<Budget>,
    ) -> Option<Candidate> {
        let SavedPlan { settings, choices, .. } = self.state.saved.clone()?;
        let is_cut = self.passes.cuts[probes.purpose as usize].is_some();
        let is_exact = space.mixing.is_none() || is_cut || choices.micro_batch_tokens.is_none();
        if !probes.is_training() || settings != self.settings() || !is_exact {
            return None;
        }
        let saved = self.dry_run(probes, &choices, 2).ok()?;
        let lenient = Vec::from_iter(budgets.iter().map(Budget::with_least_overhead));
        if !saved.fits(budgets) && saved.fits(&lenient) {
            *budgets = lenient;
        }
        if !saved.fits(budgets) && self.is_verbose {
            warn("the plan so far no longer fits. Another changes the result only by rounding");
        }
        saved.fits(budgets).then_some(saved)
    }

    /// The options that a plan depends on. Checkpoints store this text and compare it.
    pub(super) fn settings(&self) -> String {
        let budgets = [&self.state.budgets.memory, &self.state.budgets.gpu_memory]
            .map(|budget| budget.as_deref().unwrap_or("free"));
        let mut norms = BatchStatistics::all_in(self.passes.model());
        norms.dedup_by_key(|(_, own)| *own);
        let norms =
            String::from_iter(norms.iter().map(|(path, own)| format!(", {own} from {path}")));
        format!(
            "{}, {}, {}, {}, {}, {} trained in {} bits{norms}",
            budgets.join(", "),
            self.passes.device,
            self.passes.precision,
            self.batches,
            self.passes.micro_batching,
            self.optimizer.parameters.iter().filter(|own| !own.is_frozen()).count(),
            if self.optimizer.has_8_bit_state { 8 } else { 32 }
        )
    }
}
