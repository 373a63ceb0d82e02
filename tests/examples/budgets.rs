//! A budget holds from the process's start, and scanning the data does not affect the plan.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::Sandbox;

/// Lines of eight words that hardly ever repeat, with a tab after the fourth.
fn random_words(lines: usize) -> String {
    let mut random = StdRng::seed_from_u64(1);
    let word = |place: usize| {
        let letters = (0..8).map(|_| random.random_range('a'..='z'));
        String::from_iter(letters.chain([b"   \t   \n"[place % 8] as char]))
    };
    (0..8 * lines).map(word).collect()
}

/// Trains in a budget twice: first scanning the data, and then with the scan cached.
fn assert_fits_and_repeats(example: &'static str, lines: usize, flags: &str, budget_mib: u64) {
    let sandbox = Sandbox::new(example);
    sandbox.write("data", random_words(lines));
    let [scanned, cached] = ["scanned", "cached"].map(|out| {
        let run = format!(
            "--memory {budget_mib}MiB --threads 2 --steps 1 --batch-size 8 --validation 0.001"
        );
        let report = sandbox.report(&format!("--data data {flags} {run} --out {out}"));
        assert!(report["peak_bytes"]["cpu"].as_u64().unwrap() <= budget_mib << 20, "{report}");
        (report["plan"].clone(), sandbox.read(&format!("{out}/model.safetensors")))
    });
    assert_eq!(scanned.0, cached.0);
    assert!(scanned.1 == cached.1);
}

#[test]
fn counting_words_stays_in_the_budget_and_changes_no_plan() {
    assert_fits_and_repeats("text_lstm", 60_000, "--vocab 1000", 48);
}

#[test]
fn learning_subwords_stays_in_the_budget_and_changes_no_plan() {
    assert_fits_and_repeats("transformer_mt", 15_000, "--vocab 600 --bleu-pairs 2", 56);
}

#[test]
fn what_trains_in_a_budget_answers_in_it() {
    let (sandbox, text) = (Sandbox::new("text_lstm"), random_words(1500));
    sandbox.write("data", &text);
    let answer = format!("--prompt {} --words 3 --threads 2", &text[..8]);
    // The weights alone are 43 MiB.
    sandbox.run(
        "--data data --validation 0 --steps 1 --batch-size 2 --threads 2 --memory 48MiB --out run",
    );

    let within = sandbox.run(&format!("--model run {answer} --memory 48MiB")).stdout;
    assert_eq!(within, sandbox.run(&format!("--model run {answer}")).stdout);
}

#[test]
fn a_budget_that_the_process_has_already_passed_is_refused() {
    let sandbox = Sandbox::new("text_lstm");
    sandbox.write("short", "one two three\n");
    sandbox.run("--data short --validation 0 --steps 1 --out run");
    // Reading the file takes its size for a moment, and nothing of that is kept.
    sandbox.write(
        "run/tokenizer.json",
        [sandbox.read("run/tokenizer.json"), vec![b' '; 64 << 20]].concat(),
    );
    for use_of_model in ["--data short --validation 0 --steps 1", "--prompt one"] {
        let flags = format!("--model run {use_of_model} --threads 2 --memory 60MiB");
        sandbox.assert_refused(&flags, &["too small", "from the process's start"]);
    }
}
