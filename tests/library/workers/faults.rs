//! A failure in one worker ends the step for all, and never hangs.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tealight::prelude::*;

use super::{LENGTHS, cpus, trainer};
use crate::support::{assert_refused, language_model, lines, weights};

/// Classification that fails in the last worker's share of the second batch.
struct Faulty(fn(Score) -> Result<Score>);

impl Task<Sequential> for Faulty {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Task::<Sequential>::target_count(&Classification::new(), batch)
    }

    fn score(&self, model: &Sequential, batch: &Batch) -> Result<Score> {
        let score = Classification::new().score(model, batch)?;
        if batch.first_example() == 4 && batch.tokens() == LENGTHS[9] && Pass::is_training() {
            return self.0(score);
        }
        Ok(score)
    }
}

/// The outcome of the faulty step, after a check that it has changed no weight.
fn second_step(fault: Faulty) -> Result<History> {
    let (model, data) = (language_model(0.0), lines(&[3, 9, 2, 4, 5, 7, 2, 5, 6, 1]));
    let mut trainer = trainer(&model, 3).task(fault).shuffle(false);
    trainer.fit_steps(&data, 1)?;
    let before = weights(&model);
    let outcome = trainer.fit_steps(&data, 1);
    assert_eq!(weights(&model), before);
    outcome
}

#[test]
fn an_error_in_one_share_is_the_error_of_the_step() {
    assert_refused(
        second_step(Faulty(|_| Err(Error::other("a fault of mine")))),
        &["a fault of mine"],
    );
}

#[test]
fn a_loss_that_is_no_number_in_one_share_changes_no_weight() {
    let outcome = second_step(Faulty(|score| Ok(Score::new(score.loss().scale(f32::NAN)?))));
    assert_refused(outcome, &["step 2", "not a finite number"]);
}

#[test]
fn a_panic_in_one_worker_is_a_panic_and_no_hang() {
    let outcome = catch_unwind(AssertUnwindSafe(|| second_step(Faulty(|_| panic!("my own")))));
    assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"my own"));
}

#[test]
fn workers_that_lack_the_optimizer_state_are_refused() -> Result<()> {
    let (model, data) = (language_model(0.0), lines(&LENGTHS));
    let mut trainer = trainer(&model, 2).sharded_optimizer();
    trainer.fit_steps(&data, 1)?;

    let mut trainer = trainer.devices(cpus(1));
    assert_refused(trainer.fit_steps(&data, 1), &["other workers", "checkpoint"]);
    assert_refused(trainer.devices([]).evaluate(&data), &["list of devices"]);
    Ok(())
}
