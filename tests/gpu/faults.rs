//! Each allocation of a step fails in turn.

use tealight::prelude::*;

use crate::emulator::{Counters, assert_counters, emulated, fail_allocation};
use crate::support::{NO_POOL, Words, assert_only_state_is_held, card, out_of_memory, weights};

const WORDS: Words = Words { batch_size: 4, line_lengths: [1, 3], ..Words::SMALL };

/// Two micro-batches in f16, so that casts and accumulated gradients are among the allocations.
fn trainer(model: &Sequential) -> Result<Trainer<'_, Sequential>> {
    Ok(WORDS.trainer(model, card()?).precision(Precision::MixedF16).micro_batch(2).planned(false))
}

/// For each of three undisturbed steps, its number of allocations and the weights after it.
fn undisturbed(embedding_device: Device) -> Result<[(u64, Vec<f32>); 3]> {
    // Opening the card allocates too.
    card()?.to_candle()?;
    let model = WORDS.model(embedding_device);
    let mut trainer = trainer(&model)?;
    let allocations = || Counters::now().get(0, "allocations") as u64;
    let mut step = || -> Result<_> {
        let before = allocations();
        trainer.fit_steps(&WORDS.data(), 1)?;
        Ok((allocations() - before, weights(&model)?))
    };
    Ok([step()?, step()?, step()?])
}

fn fail_and_leak_nothing(trainer: &mut Trainer<'_, Sequential>, allocation: u64) -> Result<()> {
    fail_allocation(allocation);
    let refusal = out_of_memory(trainer.fit_steps(&WORDS.data(), 1));

    assert_eq!(refusal.device, card()?);
    assert_only_state_is_held(card()?);
    assert_only_state_is_held(Device::cpu());
    let usage = card()?.memory();
    assert_counters(&[("bytes", usage.used_bytes + usage.workspace_bytes)]);
    Ok(())
}

#[test]
#[ignore = "needs the emulator"]
fn no_failure_in_a_later_step_changes_the_run() -> Result<()> {
    emulated(&[NO_POOL], || {
        for embedding_device in [Device::cpu(), card()?] {
            let [(_, first), (allocations, _), (_, third)] = undisturbed(embedding_device)?;
            let model = WORDS.model(embedding_device);
            let mut trainer = trainer(&model)?;
            trainer.fit_steps(&WORDS.data(), 1)?;
            assert!(allocations > 100);

            for allocation in 1..=allocations {
                fail_and_leak_nothing(&mut trainer, allocation)?;
                assert!(weights(&model)? == first, "allocation {allocation} changed the weights");
            }

            // If a failure had changed the optimizer state, these steps would give other weights.
            trainer.fit_steps(&WORDS.data(), 2)?;
            assert_eq!(weights(&model)?, third);
        }
        Ok(())
    })
}

/// The first step also allocates the weights and optimizer state, so each failure gets a new model.
#[test]
#[ignore = "needs the emulator"]
fn no_failure_in_the_first_step_changes_the_run() -> Result<()> {
    emulated(&[NO_POOL], || {
        let [(allocations, first), ..] = undisturbed(Device::cpu())?;
        assert!(allocations > 100);

        for allocation in 1..=allocations {
            let model = WORDS.model(Device::cpu());
            let mut trainer = trainer(&model)?;
            fail_and_leak_nothing(&mut trainer, allocation)?;

            trainer.fit_steps(&WORDS.data(), 1)?;
            assert!(weights(&model)? == first, "allocation {allocation} changed the update");
        }
        assert_counters(&[("bytes", 0), ("reserved_bytes", 0)]);
        Ok(())
    })
}

/// If the ledger has idle buffers, it frees them and asks again.
#[test]
#[ignore = "needs the emulator"]
fn with_the_pool_a_failure_is_absorbed_or_changes_nothing() -> Result<()> {
    emulated(&[], || {
        let [(allocations, first), ..] = undisturbed(card()?)?;

        for allocation in (1..=allocations).step_by(3) {
            let model = WORDS.model(card()?);
            let mut trainer = trainer(&model)?;
            fail_allocation(allocation);
            if trainer.fit_steps(&WORDS.data(), 1).is_err() {
                assert_only_state_is_held(card()?);
                trainer.fit_steps(&WORDS.data(), 1)?;
            }
            assert!(weights(&model)? == first, "allocation {allocation} changed the update");
        }
        Ok(())
    })
}
