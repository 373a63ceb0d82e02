//! The ledger compared with the driver's counters, and freeing memory.

use tealight::MemoryKind;
use tealight::prelude::*;

use crate::emulator::{Counters, assert_counters, emulated, with_and_without_counters};
use crate::process::alone;
use crate::support::{MIB, Words, assert_only_state_is_held, card};

/// Larger than one of the steps by which the driver's pool grows.
const LARGE: Words = Words { vocabulary: 8_000, batch_size: 16, ..Words::SYNTHETIC };

with_and_without_counters!(
    an_embedding_on_the_cpu_keeps_its_weights_and_optimizer_state_off_the_card
);
fn an_embedding_on_the_cpu_keeps_its_weights_and_optimizer_state_off_the_card() -> Result<()> {
    alone(&[], || {
        let card = card()?;
        let held_and_peak = |embedding_device| -> Result<[usize; 2]> {
            card.reset_peak();
            let model = LARGE.model(embedding_device);
            let mut trainer = LARGE.trainer(&model, card);
            trainer.fit_steps(&LARGE.data(), 2)?;
            let usage = card.memory();
            assert_counters(&[(
                "bytes",
                usage.used_bytes + usage.idle_bytes + usage.workspace_bytes,
            )]);
            Ok([usage.used_bytes, usage.peak_bytes])
        };
        let with_adam_state = 3 * LARGE.vocabulary * LARGE.embedding_width * size_of::<f32>();

        let (split, whole) = (held_and_peak(Device::cpu())?, held_and_peak(card)?);

        assert_eq!(whole[0] - split[0], with_adam_state);
        assert!(whole[1] - split[1] >= with_adam_state, "peaks of {whole:?} and {split:?}");
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn the_peak_of_the_ledger_is_within_a_tenth_of_that_of_the_driver() -> Result<()> {
    emulated(&[], || {
        let model = LARGE.model(card()?);
        LARGE
            .trainer(&model, card()?)
            .precision(Precision::MixedF16)
            .fit_steps(&LARGE.data(), 3)?;

        let (usage, counters) = (card()?.memory(), Counters::now());
        let (ledger, driver) =
            (usage.peak_bytes + usage.workspace_bytes, counters.get(0, "peak_bytes"));
        assert!(ledger.abs_diff(driver) <= driver / 10, "{ledger} against {driver}");
        assert_eq!(counters.get(0, "peak_reserved_bytes"), driver.next_multiple_of(32 * MIB));
        Ok(())
    })
}

#[test]
fn loops_of_ever_new_lengths_leave_few_buffers_behind() -> Result<()> {
    alone(&[], || {
        let (card, layer) = (card()?, Lstm::new(2, 2));
        layer.prepare(card, 0);
        let run = |length| {
            let input = Tensor::full(1.0, [length, 2], card)?;
            layer.forward(&input.with_rows(Rows::sequences([length])?)?).map(drop)
        };
        run(60)?;
        let peak = card.memory().peak_bytes;

        (4..60).try_for_each(run)?;

        assert!((1..=3 * peak).contains(&card.memory().idle_bytes), "{:?}", card.memory());
        Ok(())
    })
}

with_and_without_counters!(twenty_rounds_of_building_training_and_dropping_leave_nothing);
fn twenty_rounds_of_building_training_and_dropping_leave_nothing() -> Result<()> {
    alone(&[], || {
        let card = card()?;
        let mut losses = Vec::new();
        for embedding_device in [Device::cpu(), card].repeat(10) {
            let devices = [embedding_device, card];
            losses.push(Words::SMALL.losses(devices, Precision::fastest_on(card), 2)?);

            assert_eq!([card.memory().used_bytes, Device::cpu().memory().used_bytes], [0, 0]);
            assert_counters(&[("bytes", 0), ("reserved_bytes", 0), ("contexts", 1)]);
        }
        assert_eq!(losses[18..], losses[..2]);
        Ok(())
    })
}

with_and_without_counters!(release_returns_idle_memory_and_training_goes_on);
fn release_returns_idle_memory_and_training_goes_on() -> Result<()> {
    alone(&[], || {
        let (card, words) = (card()?, Words::SMALL);
        let model = words.model(Device::cpu());
        let mut trainer = words.trainer(&model, card);
        trainer.fit_steps(&words.data(), 2)?;
        drop(Tensor::full(0.0, [8 * MIB], card)?);
        assert_counters(&[("reserved_bytes", 64 * MIB)]);

        card.release()?;

        assert_counters(&[("reserved_bytes", 32 * MIB)]);
        let undisturbed = words.losses([Device::cpu(), card], Precision::F32, 4)?;
        assert_eq!(trainer.fit_steps(&words.data(), 2)?.losses(), undisturbed);
        Ok(())
    })
}

#[test]
fn dropping_the_trainer_keeps_only_the_weights() -> Result<()> {
    alone(&[], || {
        let (card, words) = (card()?, Words::SMALL);
        let model = words.model(card);

        words.trainer(&model, card).fit_steps(&words.data(), 2)?;

        assert_only_state_is_held(card);
        assert_eq!(card.memory().bytes_of(MemoryKind::Optimizer), 0);
        assert_eq!(card.memory().used_bytes, model.parameter_count() * size_of::<f32>());
        Ok(())
    })
}

with_and_without_counters!(building_a_model_and_its_summary_opens_no_card);
fn building_a_model_and_its_summary_opens_no_card() -> Result<()> {
    alone(&[], || {
        let (card, model) = (card()?, LARGE.model(card()?));

        let summary = LARGE.trainer(&model, card).summary();

        assert_eq!(summary.devices(), [card]);
        assert_eq!((card.memory().peak_bytes, card.context_bytes()), (0, None));
        assert_counters(&[("contexts", 0)]);
        Ok(())
    })
}
