//! Caps on a card's memory, and running out of it with the planner turned off.

use tealight::prelude::*;
use tealight::{Bytes, MemoryKind, MemoryLimit};

use crate::emulator::{counters_to_check, emulated, set_busy, with_and_without_counters};
use crate::process::alone;
use crate::support::{
    MIB, Words, assert_close, assert_only_state_is_held, assert_says, card, out_of_memory, weights,
};

/// A model whose activations are larger than its weights.
const WORDS: Words = Words { vocabulary: 50, embedding_width: 32, ..Words::SYNTHETIC };

#[test]
fn a_cap_in_bytes_admits_the_last_byte_and_no_more() -> Result<()> {
    alone(&[], || {
        let card = card()?;
        card.limit_memory(Some(MemoryLimit::bytes(4096)))?;

        let all = Tensor::full(1.0, [1024], card)?;
        let refusal = out_of_memory(Tensor::full(1.0, [1], card));

        assert!(refusal.hit_limit);
        assert_eq!((refusal.request.bytes, refusal.usage.used_bytes), (4, 4096));
        drop(all);
        assert_eq!(Tensor::full(1.0, [1], card)?.to_vec()?, [1.0]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn idle_buffers_are_freed_on_a_full_card() -> Result<()> {
    emulated(&[("CUDA_EMU_DEVICES", "8")], || {
        let (card, model) = (card()?, WORDS.model(Device::cpu()));
        let mut trainer = WORDS.trainer(&model, card).planned(false);
        trainer.fit_steps(&WORDS.data(), 1)?;
        let usage = card.memory();
        assert!(usage.idle_bytes > MIB, "{usage:?}");

        let free_bytes = 8 * MIB - usage.used_bytes - usage.workspace_bytes;
        let _all = Tensor::full(0.0, [free_bytes / size_of::<f32>()], card)?;

        assert_eq!(card.memory().idle_bytes, 0);
        Ok(())
    })
}

#[test]
fn a_fraction_is_of_the_whole_card_and_lasts_as_long_as_its_trainer() -> Result<()> {
    alone(&[("CUDA_EMU_BUSY", "3000")], || {
        let (card, model) = (card()?, Words::SMALL.model(Device::cpu()));
        let quarter = card.card().unwrap().total_bytes / 4;
        let mut trainer = Words::SMALL.trainer(&model, card).gpu_memory("25%");

        trainer.fit_steps(&Words::SMALL.data(), 1)?;

        assert_eq!(card.memory().limit_bytes, Some(quarter));
        assert_eq!(Device::cpu().memory().limit_bytes, None);
        assert!(out_of_memory(Tensor::full(0.0, [quarter / size_of::<f32>()], card)).hit_limit);
        drop(trainer);
        assert_eq!(card.memory().limit_bytes, None);
        Ok(())
    })
}

#[test]
fn running_out_names_the_layer_the_request_the_holders_and_the_remedies() -> Result<()> {
    alone(&[], || {
        let (card, model) = (card()?, WORDS.model(Device::cpu()));

        let outcome = WORDS
            .trainer(&model, card)
            .planned(false)
            .gpu_memory("1MiB")
            .fit_steps(&WORDS.data(), 1);

        let refusal = out_of_memory(outcome);
        let (request, largest) = (&refusal.request, &refusal.usage.holders[0]);
        assert_eq!((refusal.device, refusal.hit_limit), (card, true));
        assert_eq!((request.layer.path(), request.kind), ("3", MemoryKind::Activations));
        assert_eq!((largest.layer.path(), largest.kind), ("1", MemoryKind::Activations));
        assert!(refusal.usage.used_bytes <= MIB && refusal.usage.used_bytes + request.bytes > MIB);
        let asked = format!("layer `3` (Lstm) asked for {} of activations", Bytes(request.bytes));
        let holder = format!("{}  activations of layer `1` (Lstm)", Bytes(largest.bytes));
        let advice = "What would help: a smaller micro-batch";
        assert_says(&refusal, &["cuda:0", &asked, "1.0 MiB limit", &holder, advice]);
        Ok(())
    })
}

with_and_without_counters!(the_advised_micro_batch_fits_in_the_same_process_with_the_same_result);
fn the_advised_micro_batch_fits_in_the_same_process_with_the_same_result() -> Result<()> {
    alone(&[], || {
        let (card, model) = (card()?, WORDS.model(Device::cpu()));
        let mut trainer = WORDS.trainer(&model, card).planned(false).gpu_memory("1MiB");
        out_of_memory(trainer.fit_steps(&WORDS.data(), 3));
        assert_only_state_is_held(card);

        let history = trainer.micro_batch(8).fit_steps(&WORDS.data(), 3)?;

        assert!(card.memory().peak_bytes <= MIB);
        if let Some(counters) = counters_to_check() {
            assert!(counters.get(0, "peak_bytes") <= MIB + card.memory().workspace_bytes);
        }
        assert_close(history.losses(), &WORDS.losses([Device::cpu(); 2], Precision::F32, 3)?, 1e-4);
        Ok(())
    })
}

#[test]
fn a_table_too_large_for_the_cap_is_advised_to_move_to_the_cpu() -> Result<()> {
    alone(&[], || {
        let words = Words { vocabulary: 2_000, embedding_width: 256, ..Words::SMALL };
        let train = |embedding_device| {
            let model = words.model(embedding_device);
            words
                .trainer(&model, card()?)
                .planned(false)
                .gpu_memory("4MiB")
                .fit_steps(&words.data(), 1)
        };

        let refusal = out_of_memory(train(card()?));

        assert_says(refusal, &["What would help: pinning layer `0` (Embedding) to the CPU"]);
        assert_eq!(train(Device::cpu())?.steps(), 1);
        Ok(())
    })
}

#[test]
fn a_request_beyond_the_card_is_an_error_without_any_cap() -> Result<()> {
    let card = card()?;
    let len = card.card().unwrap().total_bytes / size_of::<f32>() + 1;

    let refusal = out_of_memory(Tensor::full(0.0, [len], card));

    assert!(!refusal.hit_limit);
    assert_eq!(Tensor::full(2.0, [2], card)?.sum_all()?.to_scalar()?, 4.0);
    Ok(())
}

#[test]
#[ignore = "needs the emulator"]
fn training_continues_exactly_after_other_processes_free_the_card() -> Result<()> {
    emulated(&[("CUDA_EMU_DEVICES", "64")], || {
        let (card, words) = (card()?, Words::SMALL);
        let model = words.model(Device::cpu());
        let mut trainer = words.trainer(&model, card).planned(false);
        trainer.fit_steps(&words.data(), 2)?;
        let before = weights(&model)?;

        set_busy(0, 64 * MIB - card.memory().used_bytes - card.memory().workspace_bytes - 8192);
        let refusal = out_of_memory(trainer.fit_steps(&words.data(), 2));
        set_busy(0, 0);

        assert_says(refusal, &["the device has no room", "a card with more free memory"]);
        assert_eq!(weights(&model)?, before);
        let undisturbed = words.losses([Device::cpu(), card], Precision::F32, 4)?;
        assert_eq!(trainer.fit_steps(&words.data(), 2)?.losses(), undisturbed);
        Ok(())
    })
}
