//! Finds the fastest plan that fits.
//!
//! Each way to run a pass is rehearsed, and then sends as little down each device's ladder as
//! makes it fit. Ways that are too slow even before that are passed over.

use tealight_core::{Device, Result, internal::Tier};

use super::{
    Budget, Choices, Rehearsed, SearchSpace, offload_order, refusal,
    shapes::{RecomputePolicy, choices},
};

/// Plans that are this near to the fastest count as equally fast.
const NEARLY: f64 = 1.03;

pub(crate) struct Search<'a> {
    pub rehearse: &'a mut dyn FnMut(&Choices) -> Result<Rehearsed>,
    pub freedom: SearchSpace,
    /// The host's is the last, since what leaves a card goes there.
    pub budgets: Vec<Budget>,
}

/// The least that a device would have had to offer.
pub(super) struct Shortfall {
    pub device: Device,
    pub leanest: Box<Rehearsed>,
}

impl Search<'_> {
    /// `plain` is the rehearsal of no choices at all.
    pub fn run(mut self, plain: Rehearsed) -> Result<Rehearsed> {
        let has_cards = self.budgets.len() > 1;
        let below = if has_cards { &[Tier::Host, Tier::Disk][..] } else { &[Tier::Disk] };
        let mut families = self.freedom.families(&plain.notes.calls, below);
        let mut fitting = if plain.fits(&self.budgets) {
            families.truncate(1);
            vec![plain.clone()]
        } else {
            let leanest = self.leanest(&families);
            match self.fit_any(&leanest, &plain)? {
                Ok(fitting) => fitting,
                Err(shortfall) => {
                    return Err(refusal::explain(&mut self, &leanest, &plain, shortfall)?);
                }
            }
        };

        for family in &families {
            for limit in self.freedom.token_limits() {
                let fastest = fitting.iter().map(|plan| plan.seconds).fold(f64::INFINITY, f64::min);
                // A way that the model refuses, as it may groups, is merely no way.
                let Ok(start) = self.rehearse_unless_plain(&choices(family, limit), &plain) else {
                    break;
                };
                if start.seconds > fastest * NEARLY {
                    break;
                }
                fitting.extend(self.fit(start, fastest * NEARLY)?.ok());
            }
        }
        Ok(best(fitting))
    }

    fn rehearse_unless_plain(&mut self, choices: &Choices, plain: &Rehearsed) -> Result<Rehearsed> {
        if *choices == plain.choices { Ok(plain.clone()) } else { (self.rehearse)(choices) }
    }

    /// The ways of which one needs least memory. Recomputation does not always pay.
    fn leanest(&self, families: &[RecomputePolicy]) -> Vec<Choices> {
        let limit = self.freedom.token_limits().pop().flatten();
        let is_grouped = |family: &&RecomputePolicy| {
            family.values().any(|block| block.examples_at_a_time.is_some())
        };
        let ungrouped = families.iter().rfind(|family| !is_grouped(family));
        let grouped = families.last().filter(|_| limit.is_none());
        let mut ways = Vec::from_iter([families.first(), ungrouped, grouped].into_iter().flatten());
        ways.dedup();
        ways.into_iter().map(|family| choices(family, limit)).collect()
    }

    /// Those of the ways that fit, or else the smallest shortfall of those that got furthest.
    pub(super) fn fit_any(
        &mut self,
        ways: &[Choices],
        plain: &Rehearsed,
    ) -> Result<Result<Vec<Rehearsed>, Shortfall>> {
        let (mut fitting, mut shortfalls) = (Vec::new(), Vec::new());
        for way in ways {
            let start = self.rehearse_unless_plain(way, plain).unwrap_or_else(|_| plain.clone());
            match self.fit(start, f64::INFINITY)? {
                Ok(plan) => fitting.push(plan),
                Err(shortfall) => shortfalls.push(shortfall),
            }
        }
        let place = |device| self.budgets.iter().rev().position(|budget| budget.device == device);
        let smallest = shortfalls
            .into_iter()
            .min_by_key(|short| (place(short.device), short.leanest.needs(short.device)));
        Ok(smallest.filter(|_| fitting.is_empty()).map_or(Ok(fitting), Err))
    }

    /// Gives up, with a shortfall that means nothing, once a step would take longer than `patience`.
    fn fit(&mut self, mut plan: Rehearsed, patience: f64) -> Result<Result<Rehearsed, Shortfall>> {
        for budget in self.budgets.clone() {
            let (device, start) = (budget.device, plan.clone());
            let rungs = offload_order::rungs(device, &start);
            let (mut rest, mut stride) = (rungs.iter(), 1);
            while let missing @ 1.. = plan.needs(device).saturating_sub(budget.room()) {
                let is_hopeless = patience.is_finite()
                    && (plan.seconds > patience
                        || rest.clone().map(|rung| rung.bytes).sum::<usize>() < missing);
                if rest.len() == 0 || is_hopeless {
                    let leanest =
                        if start.needs(device) < plan.needs(device) { start } else { plan };
                    return Ok(Err(Shortfall { device, leanest: Box::new(leanest) }));
                }
                let (mut choices, mut freed) = (plan.choices, 0);
                for (taken, rung) in (1..).zip(rest.by_ref()) {
                    rung.take(&mut choices);
                    freed += rung.bytes;
                    if freed >= missing && taken >= stride / 4 {
                        break;
                    }
                }
                // Rungs that free less than they promise are soon taken many at a time.
                (plan, stride) = ((self.rehearse)(&choices)?, 2 * stride);
            }
        }
        Ok(Ok(plan))
    }
}

/// Of the plans that are nearly the fastest, the smallest. A trifle is not worth another plan, and
/// none is worth more on disk.
fn best(mut plans: Vec<Rehearsed>) -> Rehearsed {
    const TRIFLE_BYTES: usize = 4 << 20;
    plans.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let bytes = |plan: &Rehearsed| {
        plan.footprints.values().map(|footprint| footprint.needed_bytes).sum::<usize>()
    };
    let (patience, spilled) = (plans[0].seconds * NEARLY, plans[0].notes.peak_spilled_bytes);
    plans.retain(|plan| plan.seconds <= patience && plan.notes.peak_spilled_bytes <= spilled);
    let smallest = plans.iter().map(bytes).min().unwrap_or(0);
    let is_small = |plan: &Rehearsed| bytes(plan) <= smallest + TRIFLE_BYTES.max(smallest / 32);
    plans.swap_remove(plans.iter().position(is_small).unwrap_or(0))
}
