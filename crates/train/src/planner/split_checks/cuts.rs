//! Finding and testing the [`Cut`] at which a batch whose examples mix is joined.

use std::sync::Arc;

use tealight_core::internal::{
    Cut, DryRun, Mixing, Tracer, probing_pass, results_differ, unrecorded_pass,
};
use tealight_core::{Error, Pass, Result};
use tealight_data::Batch;
use tealight_nn::Module;

use super::{Finding, PURPOSES};
use crate::planner::Planner;
use crate::step::{Passes, Purpose};

const OTHER_VALUES: &str = "examples have other values at the cut together than one by one";

impl<M: Module> Planner<'_, '_, M> {
    /// Looks for cuts in all purposes that mix. It is put off until memory is short.
    pub(in crate::planner) fn find_cuts(&mut self) {
        PURPOSES.into_iter().for_each(|purpose| self.find_cut(purpose));
    }

    pub(super) fn find_cut(&mut self, purpose: Purpose) {
        let check = self.state.split_checks.by_purpose[purpose as usize].as_mut();
        let mixes = self.passes.mixing[purpose as usize].is_some();
        if let Some(check) = check.filter(|check| mixes && check.cuts.is_none()) {
            check.cuts = Some(self.passes.search_cuts(&check.sample, purpose));
            self.take_next_cut(purpose);
        }
    }

    /// Replaces the cut by the latest one that is left and that a dry run gets through.
    pub(super) fn take_next_cut(&mut self, purpose: Purpose) {
        let Some(check) = &mut self.state.split_checks.by_purpose[purpose as usize] else { return };
        let (passes, pass) = (&*self.passes, probing_pass(self.passes.pass_for(purpose)));
        // Where batch norm comes early, every worker would still run nearly all of the whole batch.
        let must_pay = passes.mixing[purpose as usize].as_ref().is_some_and(Mixing::is_batch_norm);
        let works = |cut: &Cut| {
            let dry_run = DryRun::begin();
            let take_flop = || -> f64 {
                dry_run.take_cost().work.values().map(|work| work.flop + work.half_flop).sum()
            };
            [1, 2].into_iter().all(|examples| {
                let trial = passes.trial(cut, &check.sample, purpose, examples);
                let (boundary, flop_before) = (trial.boundary(&pass), take_flop());
                boundary.and_then(|mut own| trial.results(&pass, &mut own)).is_ok()
                    && !(must_pay && take_flop() >= flop_before)
            })
        };
        let cut = std::iter::from_fn(|| check.cuts.as_mut()?.pop()).find(works);
        (check.is_compared, self.passes.cuts[purpose as usize]) = (false, cut.map(Arc::new));
    }
}

impl<M> Passes<'_, M> {
    fn search_cuts(&self, sample: &Batch, purpose: Purpose) -> Vec<Cut> {
        let (_dry_run, pass) = (DryRun::begin(), probing_pass(self.pass_for(purpose)));
        let traced = || Tracer::keeping_precision().run(|| self.results(&pass, sample, purpose));
        Cut::search(traced).unwrap_or_default()
    }

    /// Compares what crosses the cut, together and one by one, and the results with and without the cut.
    pub(super) fn compare_at_cut(&self, cut: &Cut, together: &Batch, purpose: Purpose) -> Finding {
        let pass = unrecorded_pass(self.pass_for(purpose));
        Tracer::default().run(|| {
            let expected = self.results(&pass, together, purpose)?;
            let differs = || {
                let trial = self.trial(cut, together, purpose, together.len());
                let mut boundary = trial.boundary(&pass)?;
                if boundary.differs_from(&self.trial(cut, together, purpose, 1).boundary(&pass)?)? {
                    return Ok(true);
                }
                let found = trial.results(&pass, &mut boundary)?;
                let mut pairs = expected.iter().zip(&found);
                pairs.try_fold(false, |differs, (one, other)| {
                    Ok(differs || results_differ(one, other)?)
                })
            };
            match differs() {
                Ok(false) => Ok(None),
                Err(error @ Error::OutOfMemory(_)) => Err(error),
                Ok(true) | Err(_) => Ok(Some(Mixing::unnamed(OTHER_VALUES))),
            }
        })
    }

    /// Adds the gradients of these examples, run one by one up to the cut.
    pub(super) fn backward_through(&self, cut: &Cut, pass: &Pass, together: &Batch) -> Result<()> {
        Tracer::default().run(|| {
            let trial = self.trial(cut, together, Purpose::Training, 1);
            let mut boundary = trial.boundary(pass)?;
            trial.results(pass, &mut boundary)?[0].backward_scaled(1.0)?;
            trial.backward_parts(pass, &boundary, |loss, _| loss.backward())
        })
    }
}
