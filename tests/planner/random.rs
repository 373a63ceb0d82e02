use std::env;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::prelude::*;

use crate::cases::{Case, STEPS};
use crate::process::{is_alone, output_alone};
use crate::support::{MIB, peak_resident_bytes, suggestion};

const SCALE: usize = 16;

fn train_within(seed: u64, budget: usize) -> Result<()> {
    let case = Case::new(seed, SCALE)?;
    let mut trainer = case.trainer().memory(budget.to_string());
    let history = match suggestion(trainer.fit_steps(&case.data, STEPS))? {
        Ok(history) => history,
        Err(smallest) => {
            println!("\nrefused: {smallest}");
            return Ok(());
        }
    };
    let (peak, plan) = (peak_resident_bytes(), trainer.current_plan().unwrap());
    let predicted = plan.peak_bytes(Device::cpu()).unwrap();
    assert!(
        peak <= predicted && predicted <= budget,
        "case {seed} took {peak} of {budget}\n{plan}"
    );
    println!("\ntrained: {}", plan.measures().join("; "));
    drop(trainer);
    Case::assert_same_result(seed, SCALE, &history)
}

#[test]
fn random_models_stay_inside_random_budgets_or_suggest_one_that_works() -> Result<()> {
    if is_alone() {
        let [seed, budget] =
            ["CASE", "BUDGET"].map(|name| env::var(name).unwrap().parse().unwrap());
        return train_within(seed as u64, budget);
    }
    let run = |seed: u64, budget: usize| {
        output_alone(&[("CASE", &seed.to_string()), ("BUDGET", &budget.to_string())])
    };
    let suggested =
        |output: &str| output.lines().find_map(|line| line.strip_prefix("refused: ")?.parse().ok());
    let bare: usize = suggested(&run(0, MIB)).unwrap();

    let (mut random, mut said) = (StdRng::seed_from_u64(0), String::new());
    for seed in 0..200 {
        said += &run(seed, random.random_range(bare - 4 * MIB..bare + 20 * MIB));
        if let Some(smallest) = said.rsplit("running 1 test").next().and_then(suggested) {
            let again = run(seed, smallest);
            assert!(again.contains("trained: "), "case {seed}: {again}");
            said += &again;
        }
    }
    for measure in ["refused", "in each pass", "recomputed", "optimizer state on disk", "streamed"]
    {
        assert!(said.contains(measure), "no case was {measure}");
    }
    Ok(())
}
