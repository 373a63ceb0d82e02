//! Budgets on a card, and other processes that take and free its memory.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::prelude::*;
use tealight::train::TrainError;

use crate::cases::{Case, STEPS};
use crate::emulator::{
    Counters, counters_to_check, emulated, fail_allocation, set_busy, with_and_without_counters,
};
use crate::process::alone;
use crate::support::{MIB, NO_POOL, Words, assert_close, assert_says, card};

/// Small enough for the emulator.
const SCALE: usize = 3;

fn suggested_budget(error: &Error) -> usize {
    match error.downcast_ref() {
        Some(&TrainError::DoesNotFit { gpu_memory_bytes: Some(bytes), .. }) => bytes,
        _ => panic!("expected a refusal, but: {error}"),
    }
}

#[test]
fn random_models_stay_inside_random_budgets_or_suggest_one_that_works() -> Result<()> {
    alone(&[], || {
        let (card, mut random, mut measures) = (card()?, StdRng::seed_from_u64(0), String::new());
        for seed in 0..200 {
            let case = Case::new(seed, SCALE)?;
            let unlimited = case.trainer().device(card).plan(&case.data)?.peak_bytes(card).unwrap();
            let mut budget = random.random_range(unlimited / 8..unlimited);
            let mut trainer = case.trainer().device(card).gpu_memory(budget.to_string());
            if let Err(refusal) = trainer.plan(&case.data) {
                budget = suggested_budget(&refusal);
                trainer = trainer.gpu_memory(budget.to_string());
                measures += "refused";
            }
            card.reset_peak();

            let history = trainer.fit_steps(&case.data, STEPS)?;

            let plan = trainer.current_plan().unwrap();
            assert!(card.memory().peak_bytes <= budget, "case {seed}\n{plan}");
            measures += &plan.measures().concat();
            Case::assert_same_result(seed, SCALE, &history)?;
        }
        for measure in [
            "refused",
            "in each pass",
            "recomputed",
            "on the CPU",
            "optimizer state on the host",
            "streamed",
        ] {
            assert!(measures.contains(measure), "no case was {measure}");
        }
        Ok(())
    })
}

with_and_without_counters!(neither_embedding_nor_head_has_to_fit_and_the_peak_is_as_predicted);
fn neither_embedding_nor_head_has_to_fit_and_the_peak_is_as_predicted() -> Result<()> {
    alone(&[], || {
        let words = Words {
            vocabulary: 120_000,
            embedding_width: 64,
            hidden: 32,
            batch_size: 2,
            ..Words::SYNTHETIC
        };
        let (card, budget) = (card()?, 16 * MIB);
        let model = Sequential::new()
            .add(Embedding::new(120_000, 64))
            .add(Lstm::new(64, 64).last())
            .add(SoftmaxHead::new(64, 120_000));
        let mut trainer = words.trainer(&model, card).gpu_memory(budget.to_string());

        trainer.fit_steps(&words.data(), 2)?;

        let predicted = trainer.current_plan().unwrap().peak_bytes(card).unwrap();
        assert!(
            predicted <= budget
                && (predicted * 100 / 115..=predicted).contains(&card.memory().peak_bytes)
        );
        if let Some(counters) = counters_to_check() {
            assert!(counters.get(0, "peak_bytes") <= budget + card.memory().workspace_bytes);
            assert_eq!(counters.get(0, "peak_reserved_bytes"), 32 * MIB, "the pool's least");
        }
        Ok(())
    })
}

/// Pairs of a step and the bytes that another process holds after that step.
struct OtherProcess(Vec<(usize, usize)>);

impl Callback for OtherProcess {
    fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
        let now = self.0.iter().filter(|(step, _)| *step == run.history().steps());
        now.for_each(|&(_, bytes)| set_busy(0, bytes));
        Ok(())
    }
}

/// A model that needs more than half of [`SMALL_CARD`].
const LARGE: Words = Words { vocabulary: 50, embedding_width: 64, ..Words::SYNTHETIC };
const SMALL_CARD: (&str, &str) = ("CUDA_EMU_DEVICES", "4");

#[test]
#[ignore = "needs the emulator"]
fn another_process_shrinks_the_plan_and_it_grows_back_with_the_same_losses() -> Result<()> {
    emulated(&[SMALL_CARD], || {
        let expected = LARGE.losses([Device::cpu(); 2], Precision::F32, 11)?;
        for arrival in [1, StdRng::seed_from_u64(0).random_range(2..7)] {
            let model = LARGE.model(Device::cpu());
            let mut trainer = LARGE
                .trainer(&model, card()?)
                .callback(OtherProcess(vec![(arrival, 2 * MIB), (8, 0)]));
            let mut peak_after = |steps| {
                trainer.fit_steps(&LARGE.data(), steps)?;
                Result::<_>::Ok((
                    trainer.current_plan().unwrap().peak_bytes(card()?).unwrap(),
                    trainer.history().recoveries(),
                ))
            };

            let (roomy, shrunk, regrown) =
                (peak_after(arrival)?, peak_after(8 - arrival)?, peak_after(3)?);

            assert!(roomy.0 > 2 * MIB && roomy.1 == 0, "{roomy:?}");
            assert!(shrunk.0 < 2 * MIB && shrunk.1 == 1, "{shrunk:?}");
            assert_eq!(regrown, (roomy.0, 1));
            assert_close(trainer.history().losses(), &expected, 1e-4);
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_run_left_without_memory_saves_says_so_and_resumes() -> Result<()> {
    emulated(&[SMALL_CARD, NO_POOL], || {
        let folder = tempfile::tempdir()?;
        let train = |other_process| {
            let (model, checkpoints) =
                (LARGE.model(Device::cpu()), Checkpoints::new(folder.path()).resume(true));
            LARGE
                .trainer(&model, card()?)
                .callback(other_process)
                .checkpoints(checkpoints)
                .fit_steps(&LARGE.data(), 4)
        };

        let refusal = train(OtherProcess(vec![(2, 4 * MIB - 4096)])).unwrap_err();
        set_busy(0, 0);

        assert_says(
            refusal,
            &["stopped after step 2", "step-0000000002.safetensors", "--resume", "cuda:0 has"],
        );
        let expected = LARGE.losses([Device::cpu(), card()?], Precision::F32, 4)?;
        assert_eq!(train(OtherProcess(Vec::new()))?.losses(), expected);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_transient_failure_anywhere_in_a_streamed_step_changes_no_bit() -> Result<()> {
    emulated(&[NO_POOL], || {
        let words = Words { batch_size: 2, line_lengths: [1, 2], ..Words::SMALL };
        let train = |fails: bool| {
            let model = words.model(card()?).streamed().recomputed();
            let mut trainer = words.trainer(&model, card()?).micro_batch(1);
            let allocations = || Counters::now().get(0, "allocations") as u64;
            trainer.fit_steps(&words.data(), 1)?;
            let before = allocations();
            trainer.fit_steps(&words.data(), 1)?;
            for allocation in (1..(allocations() - before) * 3 / 4).step_by(3) {
                fail_allocation(if fails { allocation } else { u64::MAX / 2 });
                trainer.fit_steps(&words.data(), 1)?;
            }
            Result::<_>::Ok(trainer.history().clone())
        };
        let (disturbed, undisturbed) = (train(true)?, train(false)?);
        assert!(disturbed.recoveries() > 20);
        assert_eq!(disturbed.losses(), undisturbed.losses());
        Ok(())
    })
}
