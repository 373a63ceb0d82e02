//! Data parallel training on the cards of one machine.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::MemoryKind;
use tealight::prelude::*;
use tealight::train::TrainError;

use crate::cases::{Case, STEPS};
use crate::emulator::{
    Counters, assert_counters, emulated, fail_allocation, set_busy, with_and_without_counters,
};
use crate::process::{alone, is_alone, output_alone};
use crate::support::{MIB, NO_POOL, Words, assert_close, assert_says};

const FOUR_CARDS: (&str, &str) = ("CUDA_EMU_DEVICES", "256,256,256,256");

fn cards(names: &str) -> Result<Vec<Device>> {
    Device::parse_list(&format!("cuda:{names}"))
}

/// Uses card 0 only on a machine with fewer than four cards.
fn assert_same_losses_on_one_two_and_three_cards() -> Result<()> {
    let all = Vec::from_iter((1..=3).chain([0]).filter_map(|ordinal| Device::cuda(ordinal).ok()));
    assert!(all.len() >= 2, "this test needs 2 cards");
    for seed in 0..6 {
        for count in 1..=all.len().min(3) {
            let case = Case::new(seed, 3)?;
            let trainer = case.trainer().devices(&all[..count]);
            let mut trainer = if seed % 2 == 0 { trainer } else { trainer.sharded_optimizer() };
            Case::assert_same_result(seed, 3, &trainer.fit_steps(&case.data, STEPS)?)?;
        }
    }
    assert_counters(&[("contexts", 0)]);
    Ok(())
}

with_and_without_counters!(
    cards_1_2_and_3_give_the_losses_of_one_and_leave_card_0_alone,
    "needs 2 cards"
);
fn cards_1_2_and_3_give_the_losses_of_one_and_leave_card_0_alone() -> Result<()> {
    alone(&[FOUR_CARDS], assert_same_losses_on_one_two_and_three_cards)
}

with_and_without_counters!(
    without_nccl_gradients_go_through_the_host_and_the_run_says_so,
    "needs 2 cards"
);
fn without_nccl_gradients_go_through_the_host_and_the_run_says_so() -> Result<()> {
    if is_alone() {
        return assert_same_losses_on_one_two_and_three_cards();
    }
    let said = output_alone(&[FOUR_CARDS, ("TEALIGHT_NCCL", "/nowhere/libnccl.so")]);
    assert_says(said, &["through the host", "/nowhere/libnccl.so"]);
    Ok(())
}

#[test]
#[ignore = "needs the emulator"]
fn with_nccl_no_gradient_comes_to_the_host_and_each_card_waits_once() -> Result<()> {
    emulated(&[FOUR_CARDS], || {
        let (words, cards) = (Words { hidden: 96, ..Words::SMALL }, cards("1,2")?);
        let model = Sequential::new()
            .add(Embedding::new(37, 10))
            .add(Lstm::new(10, 96))
            .add(SoftmaxHead::new(96, 37));
        let mut trainer = words.trainer(&model, cards[0]).devices(cards).sharded_optimizer();
        let mut counters_after =
            |steps| trainer.fit_steps(&words.data(), steps).map(|_| Counters::now());

        let [first, second, third] = [counters_after(2)?, counters_after(1)?, counters_after(3)?];

        // The fixed cost of a call to `fit` cancels out.
        let each_step = |card, name| {
            (third.get(card, name) + first.get(card, name) - 2 * second.get(card, name)) / 2
        };
        for card in [1, 2] {
            assert_eq!(each_step(card, "waits"), 1);
            assert!(each_step(card, "bytes_to_host") < model.parameter_count() / 10);
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_layer_pinned_to_the_cpu_exists_once_and_the_cards_memory_comes_back() -> Result<()> {
    emulated(&[FOUR_CARDS], || {
        let (words, cards) = (Words::SMALL, cards("1,2,3")?);
        let expected = words.losses([Device::cpu(); 2], Precision::F32, 4)?;
        let model = words.model(Device::cpu());
        let mut trainer = words.trainer(&model, cards[0]).devices(&cards[..]);

        assert_close(trainer.fit_steps(&words.data(), 4)?.losses(), &expected, 1e-4);

        let (host, table) = (Device::cpu().memory(), 4 * words.vocabulary * words.embedding_width);
        assert_eq!(
            [MemoryKind::Weights, MemoryKind::Optimizer].map(|kind| host.bytes_of(kind)),
            [table, 2 * table]
        );
        drop(trainer);
        assert_eq!([cards[1].memory().used_bytes, cards[2].memory().used_bytes], [0, 0]);
        Ok(())
    })
}

/// 1.4 MiB of weights, of which no tensor is more than a tenth.
fn deep_model() -> Sequential {
    let layers = (0..10).map(|_| Dense::new(192, 192).activation(Activation::Tanh));
    layers
        .fold(Sequential::new().add(Embedding::new(37, 192)), Sequential::add)
        .add(SoftmaxHead::new(192, 37))
}

#[test]
#[ignore = "needs the emulator"]
fn the_planner_shards_the_optimizer_before_it_offloads() -> Result<()> {
    emulated(&[FOUR_CARDS], || {
        let (model, cards, words) = (deep_model(), cards("1,2,3")?, Words::SMALL);
        let expected = words.trainer(&deep_model(), Device::cpu()).fit_steps(&words.data(), 3)?;
        let (weight_bytes, trainer) =
            (4 * model.parameter_count(), words.trainer(&model, cards[0]));
        let mut trainer =
            trainer.devices(&cards[..]).gpu_memory((weight_bytes * 7 / 2).to_string());

        assert_close(trainer.fit_steps(&words.data(), 3)?.losses(), expected.losses(), 1e-4);

        let plan = trainer.current_plan().unwrap();
        assert_eq!(plan.measures(), ["optimizer state sharded over the workers"]);
        let moments =
            Vec::from_iter(cards.iter().map(|card| card.memory().bytes_of(MemoryKind::Optimizer)));
        assert_eq!(moments.iter().sum::<usize>(), 2 * weight_bytes);
        assert!(moments.iter().all(|&bytes| bytes < weight_bytes), "{moments:?}");
        assert!(
            cards.iter().all(|&card| card.memory().peak_bytes <= plan.peak_bytes(card).unwrap())
        );
        Ok(())
    })
}

/// Leaves card 2 only 1.5 MiB, after the second step.
struct OtherProcess;

impl Callback for OtherProcess {
    fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
        if run.history().steps() == 2 {
            // It leaves 1.5 MiB beside cuBLAS's workspace.
            set_busy(2, 255 * MIB - 3 * MIB / 2);
        }
        Ok(())
    }
}

#[test]
#[ignore = "needs the emulator"]
fn a_card_that_another_process_fills_gets_a_plan_of_its_own_and_the_run_resumes_exactly()
-> Result<()> {
    emulated(&[FOUR_CARDS], || {
        let (cards, words, folder) = (cards("1,2")?, Words::SMALL, tempfile::tempdir().unwrap());
        let expected = words.trainer(&deep_model(), Device::cpu()).fit_steps(&words.data(), 6)?;
        let run = |steps| {
            let (model, checkpoints) =
                (deep_model(), Checkpoints::new(folder.path()).resume(true).every(1));
            let trainer =
                words.trainer(&model, cards[0]).devices(&cards[..]).callback(OtherProcess);
            let mut trainer = trainer.checkpoints(checkpoints);
            Result::<_>::Ok((
                trainer.fit_steps(&words.data(), steps)?,
                trainer.current_plan().unwrap(),
            ))
        };

        let (unbroken, plan) = run(6)?;
        assert_close(unbroken.losses(), expected.losses(), 1e-4);
        assert!(unbroken.recoveries() > 0);
        assert!(plan.measures().iter().all(|measure| measure.starts_with("cuda:2: ")), "{plan}");
        assert_says(&plan, &["streamed"]);

        for step in [5, 6] {
            std::fs::remove_file(
                folder.path().join(format!("checkpoints/step-{step:010}.safetensors")),
            )?;
        }
        assert_eq!(run(6)?.0.losses(), unbroken.losses());
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn an_allocation_that_fails_anywhere_in_a_step_changes_no_loss() -> Result<()> {
    emulated(&[FOUR_CARDS, NO_POOL], || {
        let (words, cards) = (Words::SMALL, cards("1,2")?);
        let build = || {
            Sequential::new()
                .add(Embedding::new(37, 10))
                .add(Dense::new(10, 20))
                .add(SoftmaxHead::new(20, 37))
        };
        let allocations =
            || (1..=2).map(|card| Counters::now().get(card, "allocations")).sum::<usize>();
        let run = |failing: Option<usize>| {
            let (model, before) = (build(), allocations());
            let mut trainer =
                words.trainer(&model, cards[0]).devices(&cards[..]).sharded_optimizer();
            failing.into_iter().for_each(|nth| fail_allocation(nth as u64));
            let history = trainer.fit_steps(&words.data(), 2)?;
            Result::<_>::Ok((history, allocations() - before))
        };
        // Opening a card allocates too.
        cards.iter().try_for_each(|card| card.to_candle().map(drop))?;
        let (expected, count) = run(None)?;

        for nth in (1..count).step_by(3) {
            let (history, _) = run(Some(nth))?;
            // The first two are for connecting the cards, whose gradients then go through the host.
            let recoveries = usize::from(nth > 2);
            assert_eq!(
                (history.losses(), history.recoveries()),
                (expected.losses(), recoveries),
                "allocation {nth}"
            );
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn random_models_stay_inside_random_budgets_on_two_cards() -> Result<()> {
    emulated(&[FOUR_CARDS], || {
        let (cards, mut random) = (cards("1,2")?, StdRng::seed_from_u64(0));
        for seed in 0..25 {
            let case = Case::new(seed, 3)?;
            let unlimited =
                case.trainer().devices(&cards[..]).plan(&case.data)?.peak_bytes(cards[0]).unwrap();
            let mut budget = random.random_range(unlimited / 4..unlimited);
            let mut trainer = case.trainer().devices(&cards[..]).gpu_memory(budget.to_string());
            if let Err(refusal) = trainer.plan(&case.data) {
                let Some(&TrainError::DoesNotFit { gpu_memory_bytes: Some(enough), .. }) =
                    refusal.downcast_ref()
                else {
                    panic!("{refusal}")
                };
                (budget, trainer) = (enough, trainer.gpu_memory(enough.to_string()));
            }
            cards.iter().for_each(|card| card.reset_peak());

            let history =
                trainer.fit_steps(&case.data, STEPS).inspect_err(|_| eprintln!("case {seed}"))?;

            assert!(cards.iter().all(|card| card.memory().peak_bytes <= budget), "case {seed}");
            Case::assert_same_result(seed, 3, &history)?;
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn the_host_budget_that_a_refusal_suggests_is_enough_for_all_cards() -> Result<()> {
    emulated(&[FOUR_CARDS], || {
        let (words, cards) = (Words { vocabulary: 20_000, ..Words::SYNTHETIC }, cards("1,2,3")?);
        let model = words.model(Device::cpu());
        let mut trainer = words.trainer(&model, cards[0]).devices(cards).memory("1KiB");

        let refusal = trainer.plan(&words.data()).unwrap_err();

        let Some(&TrainError::DoesNotFit { memory_bytes: Some(enough), .. }) =
            refusal.downcast_ref()
        else {
            panic!("{refusal}")
        };
        trainer.memory(enough.to_string()).plan(&words.data()).map(drop)
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_card_named_twice_a_mix_with_the_cpu_and_a_pin_to_one_card_are_refused() -> Result<()> {
    emulated(&[FOUR_CARDS], || {
        let (words, [one, two]) = (Words::SMALL, [Device::cuda(1)?, Device::cuda(2)?]);
        let refusal = |embedding, devices: [Device; 2]| {
            words
                .trainer(&words.model(embedding), one)
                .devices(devices)
                .fit_steps(&words.data(), 1)
                .unwrap_err()
        };
        assert_says(refusal(Device::cpu(), [one, one]), &["cuda:1 only once"]);
        assert_says(refusal(Device::cpu(), [one, Device::cpu()]), &["either cards or the CPU"]);
        assert_says(refusal(two, [one, two]), &["pinned to cuda:2", "CPU"]);
        Ok(())
    })
}
