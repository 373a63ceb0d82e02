//! The memory that the driver's pool, cuBLAS and NCCL take, and the planner's idea of a card.

use std::sync::atomic::{AtomicUsize, Ordering};

use tealight::prelude::*;
use tealight::train::TrainError;
use tealight_core::internal::DryRun;

use crate::emulator::{Counters, emulated, set_busy};
use crate::process::{alone, is_alone, output_alone};
use crate::support::{MIB, TWO_CARDS, Words, assert_close, assert_says, card, out_of_memory};

const LOADS_CODE: (&str, &str) = ("CUDA_EMU_LIBRARY_MIB", "4");

/// 16 MiB of weights, and four times that with their gradients and Adam's state.
fn wide_model() -> Sequential {
    Sequential::new()
        .add(Embedding::new(37, 512))
        .add(Dense::new(512, 4096))
        .add(Dense::new(4096, 512))
        .add(SoftmaxHead::new(512, 37))
}

const FEW_WORDS: Words = Words { batch_size: 1, line_lengths: [2, 2], ..Words::SMALL };

#[test]
#[ignore = "needs the emulator"]
fn a_budget_holds_for_all_that_the_drivers_pool_reserves() -> Result<()> {
    emulated(&[], || {
        let (card, model) = (card()?, wide_model());
        // The tensors alone would fit, and would take a third step of the pool.
        let mut trainer = FEW_WORDS.trainer(&model, card).gpu_memory("90MiB");

        let history = trainer.fit_steps(&FEW_WORDS.data(), 1)?;

        assert_eq!(Counters::now().get(0, "peak_reserved_bytes"), 64 * MIB);
        assert_eq!((history.recoveries(), card.memory().workspace_bytes), (0, 2 * MIB));
        assert_says(
            trainer.current_plan().unwrap(),
            &["cuBLAS's workspace", "2.0 MiB", "90.0 MiB"],
        );
        let refusal =
            out_of_memory(Tensor::full(0.0, [(63 * MIB - card.memory().used_bytes) / 4], card));
        assert_says(refusal, &["90.0 MiB limit", "steps of 32 MiB", "2.0 MiB for cuBLAS"]);
        Ok(())
    })
}

#[test]
fn the_suggested_budget_is_whole_steps_of_the_pool_and_one_less_is_refused() -> Result<()> {
    let model = wide_model().on(card()?);
    let plan = |bytes: usize| {
        FEW_WORDS.trainer(&model, card()?).gpu_memory(bytes.to_string()).plan(&FEW_WORDS.data())
    };
    alone(&[], || {
        let refusal = plan(MIB).unwrap_err();
        let Some(&TrainError::DoesNotFit { gpu_memory_bytes: Some(bytes), .. }) =
            refusal.downcast_ref()
        else {
            panic!("{refusal}");
        };
        assert_eq!(bytes, 96 * MIB);
        assert!(plan(bytes).is_ok() && plan(bytes - 1).is_err());
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn dropping_a_model_releases_the_card_a_few_times_and_not_for_each_tensor() -> Result<()> {
    emulated(&[], || {
        let (card, model) =
            (card()?, (0..100).fold(Sequential::new(), |all, _| all.add(Dense::new(2, 2))));
        model.prepare(card, 0);
        model.forward(&Tensor::full(1.0, [1, 2], card)?)?;
        let before = Counters::now().get(0, "pool_trims");

        drop(model);

        let after = Counters::now();
        assert_eq!([after.get(0, "pool_trims") - before, after.get(0, "reserved_bytes")], [2, 0]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn nccl_has_all_its_memory_before_the_plan_is_made() -> Result<()> {
    emulated(&[TWO_CARDS, LOADS_CODE], || {
        let (cards, model) = ([card()?, Device::cuda(1)?], Words::SMALL.model(Device::cpu()));
        let trainer = Words::SMALL.trainer(&model, cards[0]).batch_size(2);
        let mut trainer = trainer.devices(&cards[..]).sharded_optimizer();
        trainer.plan(&FEW_WORDS.data())?;
        let planned = cards.map(Device::context_bytes);

        trainer.fit_steps(&FEW_WORDS.data(), 1)?;

        assert_eq!(cards.map(Device::context_bytes), planned);
        // cuBLAS's handle and its three types, and NCCL's four algorithms.
        assert_eq!(planned, [Some(8 * 4 * MIB); 2]);
        Ok(())
    })
}

/// Multiplies in batches, for which the emulated cuBLAS loads more code. Another process takes
/// nearly all of the card during the first real call, and leaves at the next.
#[derive(Module)]
struct Crowded {
    inner: Sequential,
    #[module(skip)]
    calls: AtomicUsize,
}

impl Layer for Crowded {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let (logits, matrices) = (self.inner.forward(ids)?, Tensor::full(1.0, [2, 2, 2], card()?)?);
        if !DryRun::is_running() && Pass::current_step() == 1 {
            let is_first = self.calls.fetch_add(1, Ordering::Relaxed) == 0;
            set_busy(0, if is_first { 45 * MIB } else { 0 });
            let outcome = matrices.matmul(&matrices);
            set_busy(0, 0);
            outcome?;
        }
        Ok(logits)
    }
}

#[test]
#[ignore = "needs the emulator"]
fn a_step_in_which_cublas_finds_the_card_full_is_planned_and_run_again() -> Result<()> {
    emulated(&[("CUDA_EMU_DEVICES", "64"), LOADS_CODE], || {
        let words = Words { batch_size: 1, ..Words::SMALL };
        let model = Crowded { inner: words.model(card()?), calls: 0.into() };

        let history = words.trainer(&model, card()?).fit_steps(&words.data(), 3)?;

        assert_eq!(history.recoveries(), 1);
        let calm = Crowded { inner: words.model(card()?), calls: 1.into() };
        assert_close(
            history.losses(),
            words.trainer(&calm, card()?).fit_steps(&words.data(), 3)?.losses(),
            0.0,
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn nominal_speeds_follow_the_cards_generation_multiprocessors_and_memory_bus() -> Result<()> {
    if is_alone() {
        let words = Words { batch_size: 4096, line_lengths: [20, 20], ..Words::SMALL };
        let model = Sequential::new().add(Embedding::new(37, 256)).add(Dense::new(256, 256));
        let mut trainer =
            words.trainer(&model, card()?).precision(Precision::MixedF16).micro_batch(4096);
        println!("<{}>", trainer.plan(&words.data())?.seconds_per_step());
        return Ok(());
    }
    Counters::now();
    let seconds = |capability, multiprocessors, bus_bits| -> f64 {
        let output = output_alone(&[
            ("CUDA_EMU_CAPABILITY", capability),
            ("CUDA_EMU_MULTIPROCESSORS", multiprocessors),
            ("CUDA_EMU_BUS_BITS", bus_bits),
        ]);
        output.split(['<', '>']).nth(1).unwrap().parse().unwrap()
    };

    // An RTX 3060, the same with more multiprocessors, an RTX 3090, and an H100.
    let all =
        [("86", "28", "192"), ("86", "82", "192"), ("86", "82", "384"), ("90", "132", "5120")];
    let all =
        all.map(|(capability, multiprocessors, bits)| seconds(capability, multiprocessors, bits));

    assert!(all.is_sorted_by(|slower, faster| slower > faster) && all[0] > 5.0 * all[3], "{all:?}");
    Ok(())
}
