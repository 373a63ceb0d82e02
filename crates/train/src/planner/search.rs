//! Finds the fastest plan that fits.
//!
//! Each combination of micro-batch size and recomputation gets a dry run, and then offloads as little
//! from each device as makes it fit. One that is too slow even before offloading is skipped, and
//! so is every one that does all that it does.

use std::iter::{repeat, zip};

use tealight_core::internal::{Mixing, Tier};
use tealight_core::{Device, MemoryKind, Result};

use super::budget::Budget;
use super::choices::Candidate;
use super::offload_order::{OffloadMove, offload_order};
use super::search_space::{
    RecomputePolicy, SearchSpace, choices, does_all_of, is_grouped, policy, worth_recomputing,
};
use super::{Choices, refusal};

/// Plans that are this near to the fastest count as equally fast.
const SPEED_TOLERANCE: f64 = 1.03;
/// From so many examples on, dry runs of a cut batch in its smallest parts take too long.
const LARGE_BATCH_EXAMPLES: usize = 64;
/// Two bring the number of recomputed blocks within a twelfth of the least.
const BISECTIONS: usize = 2;

pub(super) struct Search<'a> {
    pub dry_run: &'a mut dyn FnMut(&Choices) -> Result<Candidate>,
    pub space: SearchSpace,
    /// The dry run with whole batches and nothing offloaded.
    pub baseline: &'a Candidate,
    /// The host's is the last, since what leaves a card goes there.
    pub budgets: Vec<Budget>,
}

/// A device whose budget is too small, and the candidate that needs least on it.
pub(super) struct Shortfall {
    pub device: Device,
    pub leanest: Box<Candidate>,
}

/// What fits, or else the shortfall. The outer error is that of a dry run.
type Fitted<T> = Result<Result<T, Shortfall>>;

/// What the search has found so far.
struct Findings {
    /// Every start adds its micro-batch size and its recomputation to these choices.
    floor: Candidate,
    fitting: Vec<Candidate>,
    /// Starts that failed, or that were too slow even before offloading.
    ruled_out: Vec<Choices>,
}

impl Findings {
    fn fastest(&self) -> f64 {
        self.fitting.iter().map(|plan| plan.seconds).fold(f64::INFINITY, f64::min)
    }
}

impl Search<'_> {
    pub fn run(mut self) -> Result<Candidate> {
        let (baseline, limits) = (self.baseline, self.space.token_limits());
        let has_cards = self.budgets.len() > 1;
        // Each further pass repeats every call, which on a fast card costs more than nominal speeds say.
        if has_cards && baseline.fits(&self.budgets) {
            return Ok(baseline.clone());
        }
        let below = if has_cards { &[Tier::Host, Tier::Disk][..] } else { &[Tier::Disk] };
        let mut all = self.space.policies(&baseline.report.calls, below);
        if !baseline.fits(&self.budgets) && self.groups_are_useless(&all) {
            all.retain(|policy| !is_grouped(policy));
        }
        let ungrouped = Vec::from_iter(all.iter().filter(|policy| !is_grouped(policy)).cloned());
        let mut found = Findings { floor: baseline.clone(), fitting: vec![], ruled_out: vec![] };

        if baseline.fits(&self.budgets) {
            self.sweep(&mut found, &all[..1], &limits)?;
        } else if let Some(cut) = self.coarsest_cut_that_fits() {
            found.fitting.push(cut);
            // Groups would cost the same second forward pass, and their dry runs are slow.
            self.sweep(&mut found, &ungrouped, &limits)?;
        } else if self.finds_offloaded_cut(&mut found, &ungrouped)? {
            // The leanest plans would take too long to dry-run.
        } else if baseline.parameters.iter().any(|held| held.is_in_file && held.is_worth_streaming)
        {
            // Each further pass reads the files again, so the largest passes come first, and the slow
            // dry runs of small ones are seldom reached. Groups read as often, and save less.
            let policies = if limits.len() == 1 || self.space.may_cut { &all } else { &ungrouped };
            found.floor = self.without_surplus_of_files()?;
            for limit in limits {
                self.sweep(&mut found, policies, &[limit])?;
                self.start_with_leanest(&mut found, &all)?;
            }
        } else {
            self.start_with_leanest(&mut found, &all)?;
            match least_streamed(&found.fitting) {
                None => self.sweep(&mut found, &all, &limits)?,
                // As with files. Whole batches have no floor, since a gradient in factors takes less.
                Some(floor) => {
                    self.sweep(&mut found, &all, &limits[..1])?;
                    found.floor = floor;
                    for &limit in &limits[1..] {
                        self.sweep(&mut found, &all, &[limit])?;
                    }
                }
            }
        }
        self.recompute_fewer(&mut found, &all)?;
        Ok(best(found.fitting))
    }

    /// A block that mixes examples ignores its groups, and with batch norm all blocks may.
    fn groups_are_useless(&mut self, policies: &[RecomputePolicy]) -> bool {
        let has_batch_norm = self.space.mixing.as_ref().is_some_and(Mixing::is_batch_norm);
        let grouped = policies.last().filter(|own| is_grouped(own)).filter(|_| has_batch_norm);
        let Some(grouped) = grouped else { return false };
        let mut whole = grouped.clone();
        whole.values_mut().for_each(|block| block.examples_at_a_time = None);
        let [grouped, whole] = [grouped, &whole].map(|policy| {
            let plan = (self.dry_run)(&choices(policy, None)).ok()?;
            Some(plan.footprints.values().map(|own| own.needed_bytes).sum::<usize>())
        });
        grouped.is_none() || grouped >= whole
    }

    /// Tries each policy with each limit, and keeps the plans that fit and are nearly the fastest.
    fn sweep(
        &mut self,
        found: &mut Findings,
        policies: &[RecomputePolicy],
        limits: &[Option<usize>],
    ) -> Result<()> {
        for (policy, &limit) in policies.iter().flat_map(|own| zip(repeat(own), limits)) {
            let mut choices = Choices { micro_batch_tokens: limit, ..found.floor.choices.clone() };
            choices.arrangement.blocks = policy.clone();
            if found.ruled_out.iter().any(|other| does_all_of(&choices, other)) {
                continue;
            }
            let most_seconds = (found.fastest() * SPEED_TOLERANCE).min(f64::MAX);
            // A dry run fails if, say, a block cannot be split into groups.
            match self.dry_run_unless_known(&found.floor, &choices) {
                Ok(start) if start.seconds <= most_seconds => {
                    found.fitting.extend(self.fit(start, most_seconds)?.ok());
                }
                _ => found.ruled_out.push(choices),
            }
        }
        Ok(())
    }

    /// Policies recompute a third of the blocks, two thirds or all. This bisects between the best
    /// plan's number and the next lower one.
    fn recompute_fewer(&mut self, found: &mut Findings, tried: &[RecomputePolicy]) -> Result<()> {
        let Choices { micro_batch_tokens: limit, arrangement, .. } =
            best(found.fitting.clone()).choices;
        let Some(&handling) = arrangement.blocks.values().find(|own| own.is_recomputed) else {
            return Ok(());
        };
        let (blocks, mut enough) =
            (worth_recomputing(&self.baseline.report.calls), arrangement.blocks.len());
        let alike = tried.iter().filter(|policy| policy.values().all(|own| *own == handling));
        let counts = alike.map(RecomputePolicy::len).filter(|&count| count < enough);
        let mut too_few = counts.max().unwrap_or(0);
        for _ in 0..BISECTIONS {
            let (count, before) = (too_few.midpoint(enough), found.fastest());
            if count == too_few {
                break;
            }
            self.sweep(found, &[policy(&blocks[..count], handling)], &[limit])?;
            *if found.fastest() < before { &mut enough } else { &mut too_few } = count;
        }
        Ok(())
    }

    /// The baseline without the weights from files that no plan has room for, even without activations.
    fn without_surplus_of_files(&mut self) -> Result<Candidate> {
        let mut plan = self.baseline.clone();
        for budget in &self.budgets {
            let bytes = plan.footprint(budget.device).bytes_by_kind;
            let kept = bytes[MemoryKind::Weights as usize] + bytes[MemoryKind::Optimizer as usize];
            let (mut surplus, mut choices) =
                (kept.saturating_sub(budget.room()), plan.choices.clone());
            let mut moves = offload_order(budget.device, &plan);
            moves.truncate(moves.iter().rposition(OffloadMove::is_of_file).map_or(0, |at| at + 1));
            for offload in &moves {
                if surplus > 0 {
                    offload.apply(&mut choices);
                    surplus = surplus.saturating_sub(offload.bytes);
                }
            }
            if choices != plan.choices {
                plan = (self.dry_run)(&choices)?;
            }
        }
        Ok(plan)
    }

    /// If nothing fits so far, adds the leanest plans or refuses.
    fn start_with_leanest(
        &mut self,
        found: &mut Findings,
        policies: &[RecomputePolicy],
    ) -> Result<()> {
        if found.fitting.is_empty() {
            let leanest = self.leanest(policies);
            found.fitting = (self.fit_any(&leanest)?)
                .or_else(|short| Err(refusal::explain(self, &leanest, short)?))?;
        }
        Ok(())
    }

    /// Batches that mix tend to be large, so this spares the dry runs of one example at a time.
    fn coarsest_cut_that_fits(&mut self) -> Option<Candidate> {
        let mut least_bytes = usize::MAX;
        for limit in self.space.token_limits().into_iter().flatten().filter(|_| self.space.may_cut)
        {
            let plan = (self.dry_run)(&choices(&RecomputePolicy::new(), Some(limit))).ok()?;
            let bytes = plan.footprints.values().map(|footprint| footprint.needed_bytes).sum();
            if plan.fits(&self.budgets) {
                return Some(plan);
            }
            // Smaller parts would not help.
            let is_over = |budget: &Budget| {
                let bytes = plan.footprint(budget.device).bytes_by_kind;
                let kinds = [MemoryKind::Weights, MemoryKind::Gradients, MemoryKind::Optimizer];
                kinds.iter().map(|&kind| bytes[kind as usize]).sum::<usize>() > budget.room()
            };
            if self.budgets.iter().any(is_over) {
                break;
            }
            // The peak is after the cut.
            if bytes >= std::mem::replace(&mut least_bytes, bytes) {
                break;
            }
        }
        None
    }

    /// For a large batch that needs both a cut and offloading. Each part loads the offloaded weights
    /// again, so it starts from the largest parts, and stops once smaller ones are no faster.
    fn finds_offloaded_cut(
        &mut self,
        found: &mut Findings,
        policies: &[RecomputePolicy],
    ) -> Result<bool> {
        if !self.space.may_cut || self.space.typical_lengths.len() < LARGE_BATCH_EXAMPLES {
            return Ok(false);
        }
        let (others, leanest) = policies.split_at(policies.len() - 1);
        for limit in self.space.token_limits() {
            let before = found.fastest();
            self.sweep(found, leanest, &[limit])?;
            // The other policies keep more.
            if !found.fitting.is_empty() {
                self.sweep(found, others, &[limit])?;
            }
            if found.fastest() * SPEED_TOLERANCE > before {
                break;
            }
        }
        Ok(!found.fitting.is_empty())
    }

    fn dry_run_unless_known(&mut self, known: &Candidate, choices: &Choices) -> Result<Candidate> {
        if *choices == known.choices { Ok(known.clone()) } else { (self.dry_run)(choices) }
    }

    /// The choices that may need least memory. There are several, as recomputation does not always save any.
    fn leanest(&self, policies: &[RecomputePolicy]) -> Vec<Choices> {
        let limit = self.space.token_limits().pop().flatten();
        let ungrouped = policies.iter().rfind(|policy| !is_grouped(policy));
        let grouped = policies.last().filter(|_| limit.is_none() || self.space.may_cut);
        let mut starts =
            Vec::from_iter([policies.first(), ungrouped, grouped].into_iter().flatten());
        starts.dedup();
        // What crosses a cut may take more memory than the cut saves.
        let limits = [Some(limit), limit.filter(|_| self.space.may_cut).map(|_| None)];
        let with_limit = |limit| starts.iter().map(move |policy| choices(policy, limit));
        limits.into_iter().flatten().flat_map(with_limit).collect()
    }

    /// The candidates that fit. If none does, the smallest shortfall on the last device that any reached.
    pub(super) fn fit_any(&mut self, starts: &[Choices]) -> Fitted<Vec<Candidate>> {
        let (baseline, mut fitting, mut shortfalls) = (self.baseline, Vec::new(), Vec::new());
        for start in starts {
            let start =
                self.dry_run_unless_known(baseline, start).unwrap_or_else(|_| baseline.clone());
            match self.fit(start, f64::INFINITY)? {
                Ok(plan) => fitting.push(plan),
                Err(shortfall) => shortfalls.push(shortfall),
            }
        }
        let place = |device| self.budgets.iter().rev().position(|budget| budget.device == device);
        let size = |short: &Shortfall| (place(short.device), short.leanest.needs(short.device));
        let smallest = shortfalls.into_iter().min_by_key(size);
        Ok(smallest.filter(|_| fitting.is_empty()).map_or(Ok(fitting), Err))
    }

    /// Offloads until `plan` fits. Once a step would take over `most_seconds`, it gives up with a
    /// shortfall whose size means nothing.
    fn fit(&mut self, mut plan: Candidate, most_seconds: f64) -> Fitted<Candidate> {
        for budget in self.budgets.clone() {
            let (device, start) = (budget.device, plan.clone());
            let moves = offload_order(device, &start);
            let (mut rest, mut stride) = (moves.iter(), 1);
            while let missing @ 1.. = plan.needs(device).saturating_sub(budget.room()) {
                let is_hopeless = most_seconds.is_finite()
                    && (plan.seconds > most_seconds
                        || rest.clone().map(|offload| offload.bytes).sum::<usize>() < missing);
                if rest.len() == 0 || is_hopeless {
                    let leanest =
                        if start.needs(device) < plan.needs(device) { start } else { plan };
                    return Ok(Err(Shortfall { device, leanest: Box::new(leanest) }));
                }
                let (mut choices, mut freed) = (plan.choices, 0);
                for (taken, offload) in (1..).zip(rest.by_ref()) {
                    offload.apply(&mut choices);
                    freed += offload.bytes;
                    if freed >= missing && taken >= stride / 4 {
                        break;
                    }
                }
                // Moves may free less than their size, so take ever more of them between dry runs.
                (plan, stride) = ((self.dry_run)(&choices)?, 2 * stride);
            }
        }
        Ok(Ok(plan))
    }
}

/// If even the `leanest` micro-batches need weights to be streamed, the plan that streams fewest.
/// Larger micro-batches need at least its offloads.
fn least_streamed(leanest: &[Candidate]) -> Option<Candidate> {
    let streamed_bytes = |plan: &&Candidate| -> usize {
        let streamed = plan.parameters.iter().filter(|held| held.residence.weights != Tier::Device);
        streamed.map(|held| held.weight_bytes).sum()
    };
    let least = leanest.iter().min_by_key(streamed_bytes)?;
    (least.choices.micro_batch_tokens.is_some() && streamed_bytes(&least) > 0)
        .then(|| least.clone())
}

/// The smallest of the plans that are nearly the fastest. A faster plan wins over one that saves
/// only a little memory, or that puts more on disk.
fn best(mut plans: Vec<Candidate>) -> Candidate {
    const NEGLIGIBLE_BYTES: usize = 4 << 20;
    plans.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let bytes = |plan: &Candidate| {
        plan.footprints.values().map(|footprint| footprint.needed_bytes).sum::<usize>()
    };
    let (most_seconds, spilled) =
        (plans[0].seconds * SPEED_TOLERANCE, plans[0].report.peak_spilled_bytes);
    plans.retain(|plan| plan.seconds <= most_seconds && plan.report.peak_spilled_bytes <= spilled);
    let smallest = plans.iter().map(bytes).min().unwrap_or(0);
    let is_small = |plan: &Candidate| bytes(plan) <= smallest + NEGLIGIBLE_BYTES.max(smallest / 32);
    plans.swap_remove(plans.iter().position(is_small).unwrap_or(0))
}
