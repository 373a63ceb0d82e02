//! Checking that a block gives the same result on groups of examples.

use std::any::TypeId;
use std::collections::HashMap;
use std::ops::Range;

use parking_lot::Mutex;

use super::{Mixing, Origin, Provenance, Source, Tracer};
use crate::autograd::recompute::{remove_heads, run_on_examples};
use crate::context::dry_run;
use crate::context::scope::{Scope, ScopeSnapshot};
use crate::{DryRun, Error, Pass, Result, Rows, Tensor};

/// A block's closure, and how many of its layers have been set to take the whole batch's statistics.
type Computation = (TypeId, usize);

/// Caches the check's result for each of a block's computations, in training and in inference.
#[derive(Default)]
pub struct GroupCheck(Mutex<HashMap<(Computation, bool), Option<Mixing>>>);

impl GroupCheck {
    /// Why groups of `examples` would give a different result than all of `inputs`, if they would.
    /// The first call traces `forward` on two examples, and compares that with each one alone.
    pub fn mixing(
        &self,
        computation: Computation,
        examples: usize,
        inputs: &[Tensor],
        forward: &dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Option<Mixing>> {
        let all_rows = Vec::from_iter(inputs.iter().filter_map(Tensor::rows));
        let count = all_rows.first().map_or(0, |rows| rows.example_count());
        let is_split = (1..count).contains(&examples)
            && all_rows.iter().all(|rows| rows.example_count() == count);
        if !is_split {
            return Ok(None);
        }
        let key = (computation, Pass::is_training());
        let known = self.0.lock().get(&key).cloned();
        // A dry run always counts the check's memory, so that a plan does not depend on what ran before.
        if let Some(known) = known.filter(|known| known.is_some() || !dry_run::is_running()) {
            return Ok(known);
        }
        let has_rows =
            |example: usize| all_rows.iter().any(|rows| !rows.rows_of(example).is_empty());
        let Some(first) = (0..count - 1).find(|&first| has_rows(first) && has_rows(first + 1))
        else {
            return Ok(None);
        };
        let found = DryRun::without_arithmetic(|| compare(first, inputs, forward))?;
        // A dry run's values are all zeros, so only the ops have been checked.
        if found.is_some() || !dry_run::is_running() {
            self.0.lock().insert(key, found.clone());
        }
        Ok(found)
    }
}

fn compare(
    first: usize,
    inputs: &[Tensor],
    forward: &dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Option<Mixing>> {
    let (tracer, start) = (Tracer::default(), ScopeSnapshot::now());
    let traced = |inputs: &[Tensor]| {
        // Mixing before the block does not matter: every grouping gives the block the same rows.
        let reset_source = |input: &Tensor| match input.rows() {
            Some(_) => input.clone().traced_to_rows(),
            None => input.clone().with_source(Source::Constant(None)),
        };
        Ok(remove_heads(forward(&Vec::from_iter(inputs.iter().map(reset_source)))?).0)
    };
    let run = |examples: Range<usize>| {
        start.clone().replay(|| {
            let _unrecorded = Scope::change(|scope| scope.records = false);
            tracer.run(|| run_on_examples(examples, inputs, traced))
        })
    };
    let together = run(first..first + 2)?;
    if let Some(mixing) = tracer.side_effect().or_else(|| together.iter().find_map(mixing_in)) {
        return Ok(Some(mixing));
    }
    for example in 0..2 {
        let differs = |alone: Vec<Tensor>| {
            for (both, alone) in together.iter().zip(alone) {
                let Some(rows) = both.rows().map(|rows| rows.rows_of(example)) else { continue };
                if super::results_differ(&both.slice(0, rows)?, &alone)? {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        match run(first + example..first + example + 1).and_then(differs) {
            Ok(false) => {}
            Err(error @ Error::OutOfMemory(_)) => return Err(error),
            Ok(true) | Err(_) => {
                let effect = "gives an example another result alone than beside another";
                return Ok(Some(Origin::here("forward").mixing(effect)));
            }
        }
    }
    Ok(None)
}

fn mixing_in(output: &Tensor) -> Option<Mixing> {
    let own = output.provenance("forward").mapped();
    let claim = |rows: &Rows| Provenance::of_rows(rows, output.shape(), own.origin.clone());
    match output.rows().map(claim).into_iter().fold(own, Provenance::merged).source {
        Source::Mixed(mixing) => Some(mixing),
        _ => None,
    }
}
