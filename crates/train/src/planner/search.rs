//! Finds the fastest plan that fits.
//!
//! Each combination of micro-batch size and recomputation gets a dry run, and then offloads as little
//! from each device as makes it fit. One that is too slow even before offloading is skipped.

use tealight_core::internal::Tier;
use tealight_core::{Device, MemoryKind, Result};

use super::budget::Budget;
use super::choices::Candidate;
use super::offload_order::{OffloadMove, offload_order};
use super::search_space::{RecomputePolicy, SearchSpace, choices, is_grouped};
use super::{Choices, refusal};

/// Plans that are this near to the fastest count as equally fast.
const SPEED_TOLERANCE: f64 = 1.03;
/// From so many examples on, dry runs of a cut batch in its smallest parts take too long.
const LARGE_BATCH_EXAMPLES: usize = 64;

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

impl Search<'_> {
    pub fn run(mut self) -> Result<Candidate> {
        let baseline = self.baseline;
        let has_cards = self.budgets.len() > 1;
        let below = if has_cards { &[Tier::Host, Tier::Disk][..] } else { &[Tier::Disk] };
        let mut policies = self.space.policies(&baseline.report.calls, below);
        let mut fitting = if baseline.fits(&self.budgets) {
            policies.truncate(1);
            vec![baseline.clone()]
        } else if let Some(cut) = self.coarsest_cut_that_fits() {
            // Groups would cost the same second forward pass, and their dry runs are slow.
            policies.retain(|policy| !is_grouped(policy));
            vec![cut]
        } else if let Some(plan) = self.fastest_offloaded_cut(&policies)? {
            return Ok(plan);
        } else if baseline.parameters.iter().any(|held| held.is_in_file && held.is_worth_streaming)
        {
            return self.run_with_files(policies);
        } else {
            self.leanest_or_refusal(&policies)?
        };

        for policy in &policies {
            for limit in self.space.token_limits() {
                let fastest = fitting.iter().map(|plan| plan.seconds).fold(f64::INFINITY, f64::min);
                // Skip a candidate whose dry run fails, as when a block cannot be split into groups.
                let Ok(start) = self.dry_run_unless_baseline(&choices(policy, limit)) else {
                    break;
                };
                if start.seconds > fastest * SPEED_TOLERANCE {
                    break;
                }
                fitting.extend(self.fit(start, fastest * SPEED_TOLERANCE)?.ok());
            }
        }
        Ok(best(fitting))
    }

    /// The search where frozen weights may be read from their files. Each further pass then reads
    /// them again, so it tries the largest passes first, and seldom gets to the slow dry runs of small ones.
    fn run_with_files(mut self, all_policies: Vec<RecomputePolicy>) -> Result<Candidate> {
        let (floor, limits) = (self.without_surplus_of_files()?, self.space.token_limits());
        let (mut policies, mut fitting) = (all_policies.clone(), Vec::<Candidate>::new());
        // Groups read the weights as often as micro-batches do, and save less.
        policies.retain(|policy| !is_grouped(policy) || limits.len() == 1 || self.space.may_cut);
        for limit in limits {
            let mut fast_enough = Vec::new();
            for policy in policies {
                let fastest = fitting.iter().map(|plan| plan.seconds).fold(f64::INFINITY, f64::min);
                let most_seconds = (fastest * SPEED_TOLERANCE).min(f64::MAX);
                let mut choices = Choices { micro_batch_tokens: limit, ..floor.choices.clone() };
                choices.arrangement.blocks = policy.clone();
                let is_floor = choices == floor.choices;
                let start = if is_floor { Ok(floor.clone()) } else { (self.dry_run)(&choices) };
                let Ok(start) = start else { continue };
                // Later policies recompute more.
                if start.seconds > most_seconds {
                    break;
                }
                fitting.extend(self.fit(start, most_seconds)?.ok());
                fast_enough.push(policy);
            }
            policies = fast_enough;
            if fitting.is_empty() {
                fitting = self.leanest_or_refusal(&all_policies)?;
            }
        }
        Ok(best(fitting))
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

    fn leanest_or_refusal(&mut self, policies: &[RecomputePolicy]) -> Result<Vec<Candidate>> {
        let leanest = self.leanest(policies);
        self.fit_any(&leanest)?.or_else(|short| Err(refusal::explain(self, &leanest, short)?))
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
    fn fastest_offloaded_cut(&mut self, policies: &[RecomputePolicy]) -> Result<Option<Candidate>> {
        if !self.space.may_cut || self.space.typical_lengths.len() < LARGE_BATCH_EXAMPLES {
            return Ok(None);
        }
        let fastest =
            |plans: &[Candidate]| plans.iter().map(|own| own.seconds).fold(f64::MAX, f64::min);
        let mut fitting = Vec::new();
        for limit in self.space.token_limits() {
            let before = fastest(&fitting);
            for policy in policies.iter().rev().filter(|policy| !is_grouped(policy)) {
                if let Ok(start) = self.dry_run_unless_baseline(&choices(policy, limit)) {
                    fitting.extend(self.fit(start, fastest(&fitting))?.ok());
                }
                // The other policies keep more.
                if fitting.is_empty() {
                    break;
                }
            }
            if !fitting.is_empty() && fastest(&fitting) * SPEED_TOLERANCE > before {
                break;
            }
        }
        Ok((!fitting.is_empty()).then(|| best(fitting)))
    }

    fn dry_run_unless_baseline(&mut self, choices: &Choices) -> Result<Candidate> {
        let baseline = self.baseline;
        if *choices == baseline.choices { Ok(baseline.clone()) } else { (self.dry_run)(choices) }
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
        let (mut fitting, mut shortfalls) = (Vec::new(), Vec::new());
        for start in starts {
            let start =
                self.dry_run_unless_baseline(start).unwrap_or_else(|_| self.baseline.clone());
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
