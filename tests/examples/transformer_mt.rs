use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::support::{Sandbox, head, utf16};

const BUILT_IN: &str = include_str!("../../examples/data/pairs.tsv");
const SOURCES: &str = "I see one red cup.\nWe want two boats!\n";
const TARGETS: &str = "Veo una taza roja.\n¡Queremos dos barcos!\n";
const PARALLEL: &str = "--data sources --targets targets";
const VALIDATED: &str = "--validation sources --validation-targets targets";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new("transformer_mt");
    sandbox.write("sources", SOURCES);
    sandbox.write("targets", TARGETS);
    sandbox.write("pairs.tsv", head(BUILT_IN, 40));
    sandbox
}

#[test]
fn a_saved_model_translates_line_for_line_and_is_scored() {
    let sandbox = sandbox();
    let recipe = "--steps 60 --batch-size 2 --warm-up 10 --dropout 0";
    // Repeated, so that each word becomes one subword.
    sandbox.write("many.en", SOURCES.repeat(60));
    sandbox.write("many.es", TARGETS.repeat(60));
    sandbox.run(&format!("--data many.en --targets many.es --validation 0 {recipe} --out run"));
    sandbox.write("asked.txt", utf16("We want two boats!\r\n\r\nI see one red cup."));

    for beam in [1, 4] {
        let flags = format!(
            "--model run --beam {beam} --translate asked.txt --translate We_want_two_boats!"
        );
        let expected = "¡Queremos dos barcos!\n\nVeo una taza roja.\n¡Queremos dos barcos!\n";
        assert_eq!(sandbox.run(&flags).stdout, expected);
    }
    let report = sandbox.report(&format!("--model run {VALIDATED} --steps 0"));
    assert_eq!(report["validation"]["bleu"].as_f64().map(f64::round), Some(100.0));
    assert_eq!(report["examples"], 2);

    sandbox.assert_refused("--model run --preset base --translate a", &["--preset"]);
    sandbox.assert_refused("--model run --data pairs.tsv --vocab 260", &["--vocab"]);
}

#[test]
fn perfect_chinese_scores_100() {
    let (sandbox, pairs) = (sandbox(), head(include_str!("../fixtures/cases/chinese-bleu.tsv"), 2));
    sandbox.write("chinese.tsv", &pairs);
    sandbox.write("many.tsv", pairs.repeat(60));
    let recipe = "--steps 60 --batch-size 2 --warm-up 10 --dropout 0";
    let report = sandbox.report(&format!("--data many.tsv --validation chinese.tsv {recipe}"));
    assert_eq!(report["validation"]["bleu"].as_f64().map(f64::round), Some(100.0));
}

#[test]
fn a_resumed_run_keeps_its_vocabulary_and_its_losses() {
    let sandbox = sandbox();
    let flags = "--data pairs.tsv --batch-tokens 128 --beam 1 --bleu-pairs 2";
    let whole = sandbox.report(&format!("{flags} --vocab 300 --epochs 2 --out whole --average 2"));
    sandbox.run(&format!("{flags} --vocab 300 --epochs 1 --out parts"));
    // A killed run has only its checkpoints. Learning again without --vocab would give other ids.
    fs::remove_file(sandbox.path("parts/tokenizer.json")).unwrap();
    let resumed = sandbox.report(&format!("{flags} --epochs 2 --out parts --resume --average 2"));

    assert_eq!(resumed["vocabulary"], 300);
    for part in ["losses", "epochs", "validation"] {
        assert_eq!(resumed[part], whole[part]);
    }
    for file in ["tokenizer.json", "model.safetensors", "log.csv"] {
        assert!(sandbox.read(&format!("parts/{file}")) == sandbox.read(&format!("whole/{file}")));
    }
    assert!(whole["epochs"][0]["validation"]["bleu"].is_number());
    assert_ne!(whole["validation"]["loss"], whole["epochs"][1]["validation"]["loss"]);
    let loaded = sandbox.report(&format!("{flags} --tokenizer whole/tokenizer.json --steps 1"));
    assert_eq!(loaded["losses"][0], whole["losses"][0]);
}

#[test]
fn while_translating_standard_output_has_only_the_translations() {
    let flags =
        format!("{PARALLEL} --validation 0 --steps 1 --beam 1 --translate a --translate Go.");
    let finished = sandbox().run(&flags);

    assert_eq!(finished.stdout.lines().count(), 2, "{}", finished.stdout);
    assert!(finished.stderr.contains("2 pairs from parallel files"), "{}", finished.stderr);
}

#[test]
fn bad_input_is_refused_before_training() {
    let sandbox = sandbox();
    sandbox.write("long.txt", format!("fine\n{}", "a b ".repeat(600)));
    for (flags, parts) in [
        ("--targets sources", &["pairs.tsv, line 3", "sources has ended"][..]),
        ("--translate long.txt", &["long.txt", "line 2", "1023"]),
        ("--translate lost.txt", &["no file lost.txt"]),
        ("--columns 1,3", &["line 1", "column 3"]),
        ("--tokenizer sources", &["sources", "not a tokenizer"]),
        ("--max-length 1", &["every pair is longer"]),
        ("--max-length 5000", &["--max-length", "1023"]),
        ("--vocab 100", &["100", "260"]),
        ("--beam 0", &["beam"]),
        ("--preset huge", &["tiny, small, base or big"]),
        ("--batch-tokens 9 --batch-size 9", &["--batch-size"]),
    ] {
        sandbox.assert_refused(&format!("--data pairs.tsv {flags}"), parts);
    }
}

#[test]
fn synthetic_pairs_have_32_tokens_a_side() {
    let (sandbox, flags) = (sandbox(), "--synthetic --preset tiny --vocab 50 --steps 2");
    let report = sandbox.report(&format!("{flags} --batch-tokens 96"));

    assert_eq!((&report["examples"], &report["vocabulary"]), (&6.into(), &50.into()));
    assert_eq!(report["losses"], Value::from(sandbox.losses(&format!("{flags} --batch-size 3"))));
}

#[test]
#[ignore = "needs a Python with sacrebleu, named in PYTHON"]
fn bleu_is_that_of_sacrebleu() {
    let sandbox = sandbox();
    let (sources, targets): (Vec<_>, Vec<_>) =
        BUILT_IN.lines().rev().take(100).filter_map(|line| line.split_once('\t')).unzip();
    sandbox.write("sources", sources.join("\n"));
    sandbox.write("targets", targets.join("\n"));
    let flags = format!("--samples 800 --epochs 2 {VALIDATED} --translate sources --report report");
    sandbox.write("translations", sandbox.run(&flags).stdout);
    let report: Value = serde_json::from_slice(&sandbox.read("report")).unwrap();
    let output = Command::new(env::var("PYTHON").expect("PYTHON names a Python"))
        .args("-m sacrebleu targets --input translations --score-only --width 4".split(' '))
        .current_dir(sandbox.path(""))
        .output()
        .unwrap();
    let expected: f64 = String::from_utf8_lossy(&output.stdout).trim().parse().unwrap();

    assert!((1.0..99.0).contains(&expected), "{expected} would prove little");
    assert!((report["validation"]["bleu"].as_f64().unwrap() - expected).abs() < 1e-3);
}
